//! Renames etcd's data on a node, so that the node can join again and nothing is erased.

use anyhow::anyhow;

use super::TalosDriver;
use super::container::{Container, Script, remove_pod};
use super::permits::OnNode;
use crate::engine::{Cause, Failure, Job, Progress};
use crate::model::script::{Move, Proof};
use crate::model::{Advice, BootId, NodeName, advice, fences};
use crate::state::{SetAside, stamp};
use crate::talos_move::inspect::Session;
use crate::talos_move::runbook::{Purpose, Step};

impl TalosDriver<'_> {
    /// Succeeds once it has tried all that it can. The next look shows whether the data is gone.
    pub(super) async fn set_aside(&self, node: &NodeName, boot: &BootId) -> Result<(), Failure> {
        let session = self.fleet.session(node).await?;
        self.forget_attempts(node, &session).await?;
        let script = Move::new(boot, &stamp(self.computer.now())).map_err(Failure::fatal)?;
        // The guard lets nothing else be set aside.
        let is_held = self.consent.losses.iter().all(|loss| loss.node() != node);
        let record = SetAside { node: node.clone(), folder: script.folder(), is_held };
        // Written first, so that no kill leaves data in a place that nobody knows of.
        self.store.update(|state| state.set_aside.push(record.clone())).map_err(Failure::fatal)?;
        let moved = self.run_script(node, &session, Script::Move(&script)).await;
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

    /// Fails unless the node has shown that it can, or its data may be erased instead.
    pub(super) async fn prove_set_aside(&self, node: &NodeName) -> Result<(), Failure> {
        let session = self.fleet.session(node).await?;
        let (boot, now) = (session.client.boot_id().await?, stamp(self.computer.now()));
        let script = Proof::new(&boot, &now).map_err(Failure::fatal)?;
        let Some(why) = self.run_script(node, &session, Script::Proof(&script)).await? else {
            return Ok(());
        };
        if !self.consent.wipe {
            let failure = Failure::fatal(anyhow!(why)).advising(self.without_proof());
            return Err(Failure { question: Some(Cause::Other), ..failure });
        }
        let text = format!(
            "{node} cannot set its etcd data aside: {why}. If it fails again, reip erases the volume that holds the \
             data, as --allow-wipe allows"
        );
        (self.report)(Progress::Note { text });
        Ok(())
    }

    fn without_proof(&self) -> Advice {
        let done = self.store.state().run.done();
        let mut steps = (1..).zip(self.book.steps());
        let has_begun = steps.any(|(number, step)| {
            done.contains(&number) && !matches!(step, Step::ProveSetAside { .. })
        });
        let so_far =
            if has_begun { "No etcd data was moved or erased" } else { "Nothing was changed" };
        // A cluster that still serves takes writes meanwhile, and only a new restore asks about those.
        let is_restore = self.book.purpose == Purpose::Restore;
        let verb = if is_restore { "restore" } else { "resume" };
        let fences = fences(self.consent.fenced.iter().filter(|_| is_restore));
        let image = self.consent.image.as_ref();
        let image = image.map_or(String::new(), |image| format!(" --set-aside-image {image}"));
        let advice = advice!(
            "{so_far}. Let the node reach a registry and run `reip {verb}{image}{fences}`. Or name another image with \
             `--set-aside-image IMAGE`: one that you trust, that has `sh`, `grep`, `mv` and `sync`, and that \
             `talosctl image list` shows on the node. As a last resort, copy off what you need from its /var \
             (hostPath and local volumes) and run `reip {verb}{image} --allow-wipe{fences}`, which erases all of that."
        );
        let give_up =
            advice!("To give up the restore and keep the newest data, run `reip rescue{fences}`.");
        if is_restore { advice.and(give_up) } else { advice }
    }

    pub(super) async fn undo_pod(&self, node: &NodeName) -> Result<(), Failure> {
        let session = self.fleet.session(node).await?;
        if session.configs().await?.temporary.is_none() {
            return Ok(());
        }
        remove_pod(&session, &OnNode(self, node)).await
    }

    async fn run_script(
        &self,
        node: &NodeName,
        session: &Session,
        script: Script<'_>,
    ) -> Result<Option<String>, Failure> {
        let (guard, image) = (&OnNode(self, node), self.consent.image.as_ref());
        Container { session, guard, image, timeout: self.timeout }.run(script).await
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
