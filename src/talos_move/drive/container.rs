//! Runs one of reip's scripts on a node.
//!
//! Talos has no call that renames a folder, but a container can do it: a debug container from Talos
//! 1.13, and otherwise a static pod, which needs neither an API server nor a CNI. Both are privileged,
//! so the image is always one that the operator or the node's config names.

use std::time::Duration;

use anyhow::anyhow;
use tokio::time::{Instant, sleep};

use super::parse;
use super::permits::Permits;
use crate::clients::talos::{ApplyMode, Client, Error, TRY_TIMEOUT};
use crate::config::{ConfigError, MachineConfig};
use crate::engine::Failure;
use crate::guard::call;
use crate::model::script::{Move, Proof};
use crate::model::{Image, Version};
use crate::proto::machine::ImageNamespace;
use crate::talos_move::inspect::Session;

/// The kubelet must start, notice the pod, and perhaps pull an image.
const PATIENCE: [Duration; 2] = [Duration::from_secs(20), Duration::from_secs(5 * 60)];
const POLL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug)]
pub enum Script<'a> {
    Move(&'a Move),
    Proof(&'a Proof),
}

impl Script<'_> {
    async fn has_worked(self, client: &Client) -> Result<bool, Error> {
        let look = async {
            match self {
                Self::Move(_) => Ok(!client.has_etcd_data().await?),
                Self::Proof(proof) => {
                    let (folder, name) = proof.receipt();
                    Ok(client.entries(&folder).await?.contains(&name))
                }
            }
        };
        client.while_present(look).await
    }

    fn as_pod(self, config: &MachineConfig, image: &Image) -> Result<MachineConfig, ConfigError> {
        match self {
            Self::Move(script) => config.setting_data_aside(image, script),
            Self::Proof(script) => config.proving_set_aside(image, script),
        }
    }
}

#[derive(Debug)]
pub struct Container<'a, P> {
    pub session: &'a Session,
    pub guard: &'a P,
    /// The operator's choice, in place of the kubelet's image.
    pub image: Option<&'a Image>,
    pub timeout: Duration,
}

impl<P: Permits> Container<'_, P> {
    /// Says why, if the script has not had its effect.
    pub async fn run(&self, script: Script<'_>) -> Result<Option<String>, Failure> {
        let client = &self.session.client;
        let (system, of_pods, configs) = tokio::try_join!(
            client.images(ImageNamespace::System),
            client.images(ImageNamespace::Cri),
            self.session.configs()
        )?;
        let named = self.image.cloned().or(parse(configs.running)?.kubelet_image());
        let Some(image) = named.as_ref().or(Image::default_kubelet(&system)) else {
            return Ok(Some("its config names no image for the kubelet, and it has none".into()));
        };
        let stores = [(ImageNamespace::System, &system), (ImageNamespace::Cri, &of_pods)];
        let present = stores.into_iter().find_map(|(namespace, images)| {
            Some((namespace, images.iter().find(|own| own.is(image))?))
        });
        let mut why = String::new();
        if let Some(present) =
            present.filter(|_| self.session.build.release.line >= Version::v1(13))
        {
            why = self.in_debug_container(present, script).await?;
            if script.has_worked(client).await? {
                return Ok(None);
            }
        }
        Ok(self.in_pod(image, script).await?.map(|failure| why + &failure))
    }

    /// Gives what to say if it has not worked.
    async fn in_debug_container(
        &self,
        image: (ImageNamespace, &Image),
        script: Script<'_>,
    ) -> Result<String, Failure> {
        let Self { session: Session { client, .. }, guard, .. } = self;
        let outcome = match script {
            Script::Move(script) => {
                client.set_data_aside(guard.permit(call::SetAside).await?, image, script).await
            }
            Script::Proof(script) => {
                client
                    .prove_set_aside(guard.permit(call::Prove(script.clone())).await?, image)
                    .await
            }
        };
        match outcome {
            Ok(output) => Ok(format!("a debug container says {:?}; ", output.unwrap_or_default())),
            Err(error) if error.is_answer() => Ok(format!("{error}; ")),
            Err(error) => Err(error.into()),
        }
    }

    /// A pod cannot use Talos's own copy of the kubelet's image, and has to pull it again.
    async fn in_pod(&self, image: &Image, script: Script<'_>) -> Result<Option<String>, Failure> {
        let Self { session, guard, .. } = *self;
        let (client, config) = (&session.client, self.config_without_a_try().await?);
        let patience = self.timeout.clamp(PATIENCE[0], PATIENCE[1]);
        let with_pod = script.as_pod(&config, image).map_err(Failure::fatal)?;
        // Only tried and never saved, so that no later boot has the pod.
        let mode = ApplyMode::Try(patience + TRY_TIMEOUT);
        match client.apply(guard.permit(call::Apply(with_pod)).await?, mode).await {
            Err(error) if !error.is_transient() => return Ok(Some(error.to_string())),
            applied => applied?,
        }
        let end = Instant::now() + patience;
        while !script.has_worked(client).await? && Instant::now() < end {
            sleep(POLL).await;
        }
        remove_pod(session, guard).await?;
        Ok((!script.has_worked(client).await?).then(|| {
            format!(
                "a pod with the image {image} did not manage it in {}s. The image may be out of reach or lack \
                 `sh`, `grep`, `mv` or `sync`, or SELinux may forbid it",
                patience.as_secs()
            )
        }))
    }

    /// The pod's own try would make a pending one permanent. Talos does not show whether one is pending,
    /// so a config that was changed and not saved gets the time to revert.
    async fn config_without_a_try(&self) -> Result<MachineConfig, Failure> {
        let first = self.session.configs().await?;
        if first.changed_since_boot && first.saved.as_ref() != Some(&first.running) {
            let end = Instant::now() + TRY_TIMEOUT;
            while Instant::now() < end {
                sleep(4 * POLL).await;
                if self.session.configs().await?.running != first.running {
                    return Err(Failure::transient(anyhow!("a try of its config has just ended")));
                }
            }
        }
        parse(first.running)
    }
}

/// Only a config that is saved ends a try, so whatever the node had staged is staged again.
pub(super) async fn remove_pod(session: &Session, guard: &impl Permits) -> Result<(), Failure> {
    let configs = session.configs().await?;
    let staged = configs.saved.filter(|saved| *saved != configs.running);
    let staged = staged.map(|staged| (staged, ApplyMode::Staged));
    for (config, mode) in [(configs.running, ApplyMode::Live)].into_iter().chain(staged) {
        session.client.apply(guard.permit(call::Apply(parse(config)?)).await?, mode).await?;
    }
    Ok(())
}
