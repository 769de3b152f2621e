//! A plan that a colleague can approve. `PlanReport` is its JSON, from which all else is made.

mod changes;
mod findings;
pub(super) mod read;
mod sections;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use derive_more::Display;
use ipnet::IpNet;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize, Serializer};

use super::document::Terminal;
use crate::config::{self, Change, Diff};
use crate::engine::{Job, Phase};
use crate::kubernetes::edits::{Edit, Manager};
use crate::kubernetes::products::Turn;
use crate::model::{Cluster, Command, Host, Id, NodeId, NodeName, Severity, Vlan, count};
use crate::talos_move::plan::{
    Choice, Finding, Outlook, Pin, Plan, Strategy, Symptom, Target, duration,
};
use crate::talos_move::runbook::{Purpose, Runbook, Step};

#[derive(Debug, Serialize)]
pub struct PlanReport<'a> {
    cluster: &'a Cluster,
    purpose: Purpose,
    /// What it is called: the purpose, or a change of DNS or NTP servers.
    subject: String,
    digest: Option<&'a str>,
    strategy: Strategy,
    carry: bool,
    /// Nothing blocks it.
    ready: bool,
    nodes: Vec<NodeRow<'a>>,
    objects: Vec<ObjectRow<'a>>,
    steps: Vec<StepRow<'a>>,
    outlook: Option<Outlook>,
    estimate: Option<Estimate>,
    /// What is left to the operator.
    manual: Vec<String>,
    strategies: Vec<ChoiceRow>,
    diagnosis: Vec<SymptomRow<'a>>,
    findings: Vec<FindingRow<'a>>,
    #[serde(skip)]
    pub extent: Extent,
}

/// How much of a plan the terminal shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Extent {
    #[default]
    Summary,
    /// With every diff and step.
    Full,
}

impl fmt::Display for PlanReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plan = read::Plan::deserialize(serde_json::json!(self)).map_err(|_| fmt::Error)?;
        Terminal(&plan.on_a_screen(self.extent)).fmt(f)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, Display)]
#[display(
    "About {}, with {:#} for a reboot (--boot-time), plus any wait for pods or for you.",
    count(seconds.div_ceil(60), "minute"),
    SignedDuration::from_secs(*boot_seconds as i64)
)]
pub struct Estimate {
    seconds: u64,
    boot_seconds: u64,
}

#[derive(Debug, Serialize)]
struct NodeRow<'a> {
    name: &'a NodeName,
    id: &'a NodeId,
    control_plane: bool,
    from: Vec<IpNet>,
    to: &'a [IpNet],
    /// The one that it goes to, if it goes to another.
    vlan: Option<Vlan>,
    /// Old and new, where they change.
    dns: Option<[&'a [IpAddr]; 2]>,
    ntp: Option<[&'a [Host]; 2]>,
    etcd: Option<&'static str>,
    reboots: usize,
    changes: &'a [Change],
    pins: &'a [Pin],
    #[serde(serialize_with = "plain")]
    diff: Diff,
}

#[derive(Debug, Serialize)]
struct ObjectRow<'a> {
    #[serde(flatten)]
    object: &'a Id,
    manager: Option<&'a Manager>,
    by_hand: bool,
    #[serde(serialize_with = "plain")]
    diff: Diff,
}

impl<'a> From<&'a Edit> for ObjectRow<'a> {
    fn from(edit: &'a Edit) -> Self {
        let line = |field, value| format!("{field}: {value}").replace(char::is_control, " ") + "\n";
        let (old, new): (String, String) = edit
            .differences()
            .map(|(field, old, new)| (line(field, old), line(field, new)))
            .unzip();
        let (object, manager) = (&edit.object, edit.manager.as_ref());
        Self {
            object,
            manager,
            by_hand: edit.turn == Turn::ByHand,
            diff: Diff::of_lines(&old, &new),
        }
    }
}

#[derive(Debug, Serialize)]
struct StepRow<'a> {
    number: usize,
    phase: &'a str,
    title: String,
    #[serde(flatten)]
    step: &'a Step,
}

#[derive(Debug, Serialize)]
struct FindingRow<'a> {
    severity: Severity,
    #[serde(flatten)]
    finding: &'a Finding,
    reason: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    details: Vec<String>,
    #[serde(rename = "mend")]
    fix: String,
    commands: Vec<Command>,
}

#[derive(Debug, Serialize)]
struct SymptomRow<'a> {
    #[serde(flatten)]
    symptom: &'a Symptom,
    text: String,
}

#[derive(Debug, Serialize)]
struct ChoiceRow {
    strategy: Strategy,
    recommended: bool,
    outlook: Option<Outlook>,
    /// What it needs, or why it cannot be used.
    needs: String,
}

impl From<&Choice> for ChoiceRow {
    fn from(Choice { strategy, outlook, is_recommended }: &Choice) -> Self {
        let needs = outlook.as_ref().map_or_else(ToString::to_string, |_| strategy.needs().into());
        Self {
            strategy: *strategy,
            recommended: *is_recommended,
            outlook: outlook.clone().ok(),
            needs,
        }
    }
}

fn manual_work(book: &Runbook) -> Vec<String> {
    let tasks = book.steps().zip(1..).flat_map(|(step, number)| {
        step.tasks().iter().map(move |task| format!("at step {number}, {task}"))
    });
    let afterwards =
        "afterwards, update your repository (`reip rewrite`), DNS records and other kubeconfigs";
    tasks.chain((!book.moved.is_empty()).then(|| afterwards.into())).collect()
}

/// A config need not name the servers that are in use.
fn changed<'a, T: PartialEq>(
    in_use: &'a [T],
    before: &[T],
    after: &'a [T],
) -> Option<[&'a [T]; 2]> {
    (before != after && in_use != after).then_some([in_use, after])
}

fn subject(purpose: Purpose, nodes: &[NodeRow<'_>]) -> String {
    let any = |has: fn(&NodeRow<'_>) -> bool| nodes.iter().any(has);
    match (any(|own| own.dns.is_some()), any(|own| own.ntp.is_some())) {
        _ if purpose != Purpose::Move || any(|own| own.from != own.to) => purpose.to_string(),
        (true, true) => "DNS and NTP change".into(),
        (true, false) => "DNS change".into(),
        (false, true) => "NTP change".into(),
        (false, false) => purpose.to_string(),
    }
}

fn plain<S: Serializer>(diff: &Diff, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&diff.plain())
}

impl<'a> PlanReport<'a> {
    pub fn new(cluster: &'a Cluster, plan: &'a Plan<'a>) -> Self {
        let book = plan.work.as_ref().map(|work| &work.runbook);
        let steps = book.map(StepRow::all).unwrap_or_default();
        let mut by_node: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for row in &steps {
            by_node.entry(row.step.node()).or_default().push(row.step);
        }
        let node = |target: &'a Target<'a>| {
            NodeRow::new(target, by_node.get(&Some(target.name())).map_or(&[], Vec::as_slice))
        };
        let finding = |finding: &'a Finding| FindingRow {
            severity: finding.severity(),
            finding,
            reason: finding.to_string(),
            details: finding.details(),
            fix: plan.fix(finding).text,
            commands: plan.fix(finding).commands(),
        };
        let nodes = Vec::from_iter(plan.targets.iter().map(node));
        let estimate = |book: &Runbook| Estimate {
            seconds: duration(&book.phases, plan.boot_time).as_secs(),
            boot_seconds: plan.boot_time.as_secs(),
        };
        Self {
            cluster,
            subject: subject(plan.purpose, &nodes),
            digest: plan.digest.as_deref(),
            estimate: book.map(estimate),
            strategy: plan.options.strategy,
            carry: plan.options.carry,
            ready: plan.blockers() == 0,
            nodes,
            objects: book
                .iter()
                .flat_map(|book| &book.kubernetes)
                .flat_map(|own| &own.edits)
                .map(ObjectRow::from)
                .collect(),
            purpose: plan.purpose,
            outlook: book.map(|book| Outlook::of(&book.phases, &plan.targets)),
            manual: book.map(manual_work).unwrap_or_default(),
            strategies: plan.choices.iter().map(ChoiceRow::from).collect(),
            diagnosis: plan
                .symptoms
                .iter()
                .map(|symptom| SymptomRow { symptom, text: symptom.to_string() })
                .collect(),
            findings: plan.findings.iter().map(finding).collect(),
            steps,
            extent: Extent::default(),
        }
    }
}

impl<'a> StepRow<'a> {
    fn all(book: &'a Runbook) -> Vec<Self> {
        let steps =
            book.phases.iter().flat_map(|phase| phase.steps.iter().map(move |own| (phase, own)));
        let title = book.titles();
        let row = |((phase, step), number): ((&'a Phase<Step>, &'a Step), _)| Self {
            number,
            phase: &phase.title,
            title: title(step),
            step,
        };
        steps.zip(1..).map(row).collect()
    }
}

impl<'a> NodeRow<'a> {
    fn new(target: &'a Target<'a>, steps: &[&Step]) -> Self {
        let mut from: Vec<_> = target.node.addresses.iter().map(|own| own.net).collect();
        from.sort_by_key(IpNet::addr);
        let rejoins = steps.iter().any(|step| matches!(step, Step::Join { .. }));
        Self {
            name: target.name(),
            id: &target.node.id,
            control_plane: target.node.is_control_plane(),
            from,
            to: &target.addresses,
            vlan: target.vlan(),
            dns: changed(
                &target.node.resolvers.value,
                &target.before().nameservers,
                &target.after().nameservers,
            ),
            ntp: changed(
                &target.node.time_servers.value,
                &target.before().ntp,
                &target.after().ntp,
            ),
            etcd: target.node.is_control_plane().then_some(if rejoins {
                "rejoins"
            } else {
                "stays"
            }),
            reboots: crate::talos_move::plan::boots(steps.iter().copied()),
            changes: &target.changes,
            pins: &target.pins,
            diff: config::diff(&target.node.config.without_note(), &target.config),
        }
    }
}
