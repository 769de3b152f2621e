//! Proves that Kubernetes works at the new addresses.

mod checks;
mod evidence;

use super::apply::Connection;
use crate::clients::kube;
use crate::model::Check;

impl Connection<'_> {
    pub async fn verify(&self) -> Result<Vec<Check>, kube::Error> {
        Ok(checks::all(&self.addresses, self.desired, &evidence::gather(self).await?))
    }
}
