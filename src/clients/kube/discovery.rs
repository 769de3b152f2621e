//! Which kinds a server has.

use futures::future::{join_all, try_join_all};
use serde_json::Value;

use super::{Client, Error, Resource};

impl Client {
    /// Every kind of a group at every version, preferred versions first. A group's preferred
    /// version need not have all of its kinds.
    pub async fn resources(&self, group: &str) -> Result<Vec<Resource>, Error> {
        let group = match self.read(&format!("/apis/{group}"), &[]).await {
            Err(Error::NotFound(_)) => return Ok(Vec::new()),
            other => other?,
        };
        let kinds = versions(&group.0).map(|version| self.kinds(version));
        Ok(try_join_all(kinds).await?.concat())
    }

    /// Every kind that can be listed, once; and the API versions that would not say what they have.
    pub async fn listable(&self) -> Result<(Vec<Resource>, Vec<(String, Error)>), Error> {
        let groups = self.read("/apis", &[]).await?;
        let all = ["v1"].into_iter().chain(groups.items("/groups").iter().flat_map(versions));
        let answers = join_all(all.map(async |version| (version, self.kinds(version).await)));
        let (mut kinds, mut silent) = (Vec::<Resource>::new(), Vec::new());
        for (version, answer) in answers.await {
            let found = answer.unwrap_or_else(|error| {
                silent.push((version.to_owned(), error));
                Vec::new()
            });
            for kind in found {
                if !kinds.iter().any(|known| known.is_a_version_of(&kind)) {
                    kinds.push(kind);
                }
            }
        }
        Ok((kinds, silent))
    }

    async fn kinds(&self, api_version: &str) -> Result<Vec<Resource>, Error> {
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let list = self.read(&format!("/{root}/{api_version}"), &[]).await?;
        let resource = |entry: &Value| {
            entry["verbs"].as_array()?.iter().find(|verb| *verb == "list")?;
            Some(Resource {
                api_version: api_version.into(),
                kind: entry["kind"].as_str()?.into(),
                plural: entry["name"].as_str().filter(|name| !name.contains('/'))?.into(),
                namespaced: entry["namespaced"].as_bool()?,
            })
        };
        Ok(list.items("/resources").iter().filter_map(resource).collect())
    }
}

impl Resource {
    /// Empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.rsplit_once('/').map_or("", |(group, _)| group)
    }

    fn is_a_version_of(&self, other: &Self) -> bool {
        self.plural == other.plural && self.group() == other.group()
    }
}

fn versions(group: &Value) -> impl Iterator<Item = &str> {
    let versions = group["versions"].as_array().into_iter().flatten();
    versions.filter_map(|version| version["groupVersion"].as_str())
}
