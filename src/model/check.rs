//! What reip has to say about a cluster: before a run, and when it verifies one.

use derive_more::Display;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum Severity {
    /// The plan is refused.
    Blocker,
    Warning,
    Note,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Check {
    pub claim: &'static str,
    pub outcome: Outcome,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Passed,
    /// reip lacked the means to check.
    Unproven,
    Failed,
}

pub type Judgement = (Outcome, String);

impl From<(&'static str, Judgement)> for Check {
    fn from((claim, (outcome, detail)): (&'static str, Judgement)) -> Self {
        Self { claim, outcome, detail }
    }
}

/// Passes with `proof` unless there are objections.
pub fn unless(objections: impl IntoIterator<Item = String>, proof: String) -> Judgement {
    let objections: Vec<_> = objections.into_iter().collect();
    if objections.is_empty() {
        (Outcome::Passed, proof)
    } else {
        (Outcome::Failed, objections.join("; "))
    }
}
