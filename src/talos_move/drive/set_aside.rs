//! Renames etcd's data on a node, so that the node can join again and nothing is erased.
//!
//! Talos has no call for that, but a container can do it: a debug container from Talos 1.13, and
//! otherwise a static pod, which needs neither an API server nor a CNI.

use std::time::Duration;

use anyhow::anyhow;
use tokio::time::{Instant, sleep};

use super::permits::{OnNode, Permits};
use super::{TalosDriver, parse};
use crate::clients::talos::{ApplyMode, ETCD_FOLDER, TRY_TIMEOUT};
use crate::engine::{Failure, Progress};
use crate::guard::call;
use crate::model::{BootId, NodeName, Version};
use crate::proto::machine::ImageNamespace;
use crate::state::{SetAside, stamp};
use crate::talos_move::inspect::Session;

/// Images that are common in clusters and have `sh`, `grep` and `mv`, by the end of their names.
const WITH_A_SHELL: [&str; 8] = [
    "/kubelet",
    "/busybox",
    "/alpine",
    "/debian",
    "/ubuntu",
    "/flannel",
    "/cilium/cilium",
    "/calico/node",
];
/// The kubelet must start, notice the pod, and perhaps pull an image.
const PATIENCE: [Duration; 2] = [Duration::from_secs(20), Duration::from_secs(5 * 60)];

impl TalosDriver<'_> {
    /// Succeeds once it has tried all that it can. The next look shows whether the data is gone.
    pub(super) async fn set_aside(&self, node: &NodeName, boot: &BootId) -> Result<(), Failure> {
        let session = self.fleet.session(node).await?;
        self.forget_attempts(node, &session).await?;
        let folder = format!("{ETCD_FOLDER}-set-aside-{}", stamp(self.computer.now()));
        // The guard lets nothing else be set aside.
        let is_held = self.consent.losses.iter().all(|loss| loss.node() != node);
        let record = SetAside { node: node.clone(), folder, is_held };
        // Written first, so that no kill leaves data in a place that nobody knows of.
        self.store.update(|state| state.set_aside.push(record.clone())).map_err(Failure::fatal)?;
        let moved =
            move_data(&session, &OnNode(self, node), boot, &record.folder, self.timeout).await;
        if moved.is_err() {
            // A node that does not answer keeps its record until the next attempt.
            let _ = self.forget_attempts(node, &session).await;
        }
        let text = match moved? {
            None => record.to_string(),
            Some(why) => {
                self.forget_attempts(node, &session).await?;
                format!("the old etcd data of {node} could not be set aside: {why}")
            }
        };
        (self.report)(Progress::Note { text });
        Ok(())
    }

    /// Drops the records of folders that the node does not have.
    async fn forget_attempts(&self, node: &NodeName, session: &Session) -> Result<(), Failure> {
        let records = self.store.state().set_aside.clone();
        for record in records.iter().filter(|record| record.node == *node) {
            if session.client.entries(&record.folder).await?.is_empty() {
                self.store
                    .update(|state| state.set_aside.retain(|own| own != record))
                    .map_err(Failure::fatal)?;
            }
        }
        Ok(())
    }
}

/// Says why, if the data is still there.
pub async fn move_data(
    session: &Session,
    guard: &impl Permits,
    boot: &BootId,
    folder: &str,
    timeout: Duration,
) -> Result<Option<String>, Failure> {
    let (client, command) = (&session.client, &command(boot, folder)?);
    let (system, of_pods) = tokio::try_join!(
        client.images(ImageNamespace::System),
        client.images(ImageNamespace::Cri)
    )?;
    let (kubelet, mut why) = (with_a_shell(&system), String::new());
    if let Some(image) = kubelet.filter(|_| session.build.release.line >= Version::v1(13)) {
        match client.run_container(guard.permit(call::SetAside).await?, image, command).await {
            Ok(output) => {
                why = format!("a debug container says {:?}; ", output.unwrap_or_default())
            }
            Err(error) if error.is_answer() => why = format!("{error}; "),
            Err(error) => return Err(error.into()),
        }
        if !client.has_etcd_data().await? {
            return Ok(None);
        }
    }
    // A pod cannot use the system's copy of the kubelet's image, and has to pull it again.
    let Some(image) = with_a_shell(&of_pods).or(kubelet) else {
        return Ok(Some(why + "it has no image with a shell"));
    };
    let config = parse(session.configs().await?.running)?;
    let patience = timeout.clamp(PATIENCE[0], PATIENCE[1]);
    let with_pod = config.running_pod(image, command).map_err(Failure::fatal)?;
    // Only tried and never saved, so that no later boot has the pod.
    match client
        .apply(guard.permit(call::Apply(with_pod)).await?, ApplyMode::Try(patience + TRY_TIMEOUT))
        .await
    {
        Err(error) if !error.is_transient() => return Ok(Some(format!("{why}{error}"))),
        applied => applied?,
    }
    let (end, has_data) =
        (Instant::now() + patience, || client.while_present(client.has_etcd_data()));
    while has_data().await? && Instant::now() < end {
        sleep(Duration::from_millis(250)).await;
    }
    client.apply(guard.permit(call::Apply(config)).await?, ApplyMode::Live).await?;
    Ok(has_data().await?.then(|| {
            format!(
                "{why}a pod with the image {image} did not manage it in {}s. The image may be out of reach, or \
                 SELinux may forbid it",
                patience.as_secs()
            )
        }))
}

/// It does nothing in a later boot, where etcd may run, nor a second time, since `mv -T` replaces no
/// folder that has content.
fn command(boot: &BootId, folder: &str) -> Result<Vec<String>, Failure> {
    if boot.as_str().is_empty() || !boot.as_str().chars().all(|c| c.is_ascii_hexdigit() || c == '-')
    {
        return Err(Failure::fatal(anyhow!("its boot ID makes no sense")));
    }
    let script = format!(
        "grep -q {boot} /proc/sys/kernel/random/boot_id && mv -T /host{ETCD_FOLDER}/member /host{folder} && sync"
    );
    Ok(vec!["/bin/sh".into(), "-c".into(), script])
}

fn with_a_shell(images: &[String]) -> Option<&str> {
    let is = |image: &str, known: &str| {
        let name = image.split('@').next().unwrap_or_default();
        name.ends_with(known)
            || name.rsplit_once(':').is_some_and(|(name, _)| name.ends_with(known))
    };
    WITH_A_SHELL
        .iter()
        .find_map(|known| images.iter().find(|image| is(image, known)))
        .map(String::as_str)
}
