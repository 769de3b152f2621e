//! Passes the queries and changes of steps on to an API server.

use super::TalosDriver;
use crate::engine::{Failure, Progress};
use crate::kubernetes::apply::{Connection, kubeconfig};
use crate::kubernetes::desired::DesiredState;
use crate::kubernetes::steps::Change;
use crate::talos_move::runbook::Obstacle;

impl TalosDriver<'_> {
    fn desired(&self) -> Result<&DesiredState, Failure> {
        self.book.kubernetes.as_ref().ok_or(Failure::from(Obstacle::NoDesiredState))
    }

    pub(super) async fn kubernetes(&self) -> Result<Connection<'_>, Failure> {
        Ok(self.verifier().connect(self.desired()?).await?)
    }

    pub(super) async fn change(&self, change: &Change) -> Result<(), Failure> {
        let note = |text| (self.report)(Progress::Note { text });
        if *change == Change::Verify {
            let checks = self.verifier().kubernetes().await;
            return self.judge(&checks).map_err(Failure::transient);
        }
        // This needs only Talos, and so works while Kubernetes is down.
        if *change == Change::UpdateKubeconfig {
            let credentials = self.fleet.kubernetes.credentials().await?;
            let end = (self.desired()?, &self.book.addresses());
            let update =
                |path| kubeconfig::update(path, &credentials, end, &self.store.backup_path(path));
            self.kubeconfigs.iter().flat_map(|path| update(path)).for_each(note);
            return Ok(());
        }
        match async { self.kubernetes().await?.change(change).await }.await {
            // Without it one check is lost, which is no reason to stop.
            Err(Failure { error, .. }) if *change == Change::IssueToken => {
                note(format!("there will be no token to try afterwards: {error}"));
                Ok(())
            }
            outcome => outcome,
        }
    }
}
