//! Which kinds a server has.

use std::collections::HashSet;

use futures::future::{join_all, try_join_all};

use super::client::with_deadline;
use super::{Client, Error, Resource};

impl Client {
    /// Every kind of a group at every version, preferred versions first. A group's preferred
    /// version need not have all of its kinds.
    pub async fn resources(&self, group: &str) -> Result<Vec<Resource>, Error> {
        let versions = self.versions(|name| name == group).await?;
        Ok(try_join_all(versions.iter().map(|version| self.kinds(version))).await?.concat())
    }

    /// Returns every kind that can be listed, once, and the API versions that did not answer.
    pub async fn listable(&self) -> Result<(Vec<Resource>, Vec<(String, Error)>), Error> {
        let versions = [vec!["v1".to_owned()], self.versions(|_| true).await?].concat();
        let answers = join_all(versions.iter().map(|version| self.kinds(version))).await;
        let (mut kinds, mut silent, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for (version, answer) in versions.into_iter().zip(answers) {
            match answer {
                Ok(found) => kinds.extend(found),
                Err(error) => silent.push((version, error)),
            }
        }
        kinds.retain(|kind| seen.insert((kind.group().to_owned(), kind.plural.clone())));
        Ok((kinds, silent))
    }

    async fn versions(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<String>, Error> {
        let groups = with_deadline(self.inner.list_api_groups()).await?.groups.into_iter();
        let versions = groups.filter(|group| is_wanted(&group.name)).flat_map(|it| it.versions);
        Ok(versions.map(|version| version.group_version).collect())
    }

    async fn kinds(&self, api_version: &str) -> Result<Vec<Resource>, Error> {
        let mut list = match api_version.contains('/') {
            true => with_deadline(self.inner.list_api_group_resources(api_version)).await?,
            false => with_deadline(self.inner.list_core_api_resources(api_version)).await?,
        };
        list.resources.retain(|it| !it.name.contains('/') && it.verbs.contains(&"list".into()));
        let kinds = list.resources.into_iter().map(|it| Resource {
            api_version: api_version.into(),
            kind: it.kind,
            plural: it.name,
            namespaced: it.namespaced,
        });
        Ok(kinds.collect())
    }
}
