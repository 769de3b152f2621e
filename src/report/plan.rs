//! A plan that a colleague can approve. The text and the JSON show the same data.

use std::collections::BTreeMap;
use std::fmt;

use ipnet::IpNet;
use serde::{Serialize, Serializer};

use super::table::table;
use super::{BAD, BOLD, DIM, DOUBTFUL};
use crate::cluster::{Cluster, NodeId, NodeName};
use crate::config::{self, Change, Diff};
use crate::job::Job;
use crate::plan::recovery::Symptom;
use crate::plan::{Choice, Finding, Outlook, Pin, Plan, Severity, Strategy, Target};
use crate::runbook::{Purpose, Runbook, Step};
use crate::text::{count, list};

#[derive(Debug, Serialize)]
pub struct PlanReport<'a> {
    cluster: &'a Cluster,
    purpose: Purpose,
    strategy: Strategy,
    carry: bool,
    /// Nothing blocks it.
    ready: bool,
    nodes: Vec<NodeRow<'a>>,
    steps: Vec<StepRow<'a>>,
    outlook: Option<Outlook>,
    /// What is left to the operator.
    manual: Vec<String>,
    strategies: Vec<ChoiceRow>,
    diagnosis: Vec<SymptomRow<'a>>,
    findings: Vec<FindingRow<'a>>,
}

#[derive(Debug, Serialize)]
struct NodeRow<'a> {
    name: &'a NodeName,
    id: &'a NodeId,
    control_plane: bool,
    from: Vec<IpNet>,
    to: &'a [IpNet],
    etcd: Option<&'static str>,
    reboots: usize,
    changes: &'a [Change],
    pins: &'a [Pin],
    #[serde(serialize_with = "plain")]
    diff: Diff,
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
    mend: String,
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
    let tasks = book.steps().zip(1..).flat_map(|(step, number)| match step {
        Step::Operator { tasks } => {
            tasks.iter().map(|task| format!("at step {number}, {task}")).collect()
        }
        _ => Vec::new(),
    });
    let afterwards = "afterwards, update the files that these configs come from (`reip scan`, `reip rewrite`), and any \
        DNS records and kubeconfigs that name the old addresses";
    tasks.chain((!book.moved.is_empty()).then(|| afterwards.into())).collect()
}

fn plain<S: Serializer>(diff: &Diff, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&diff.plain())
}

impl<'a> PlanReport<'a> {
    pub fn new(cluster: &'a Cluster, plan: &'a Plan<'a>) -> Self {
        let book = plan.work.as_ref().map(|work| &work.runbook);
        let phases = book.into_iter().flat_map(Runbook::phases);
        let steps = phases
            .flat_map(|phase| phase.steps.iter().map(|step| (phase.title.as_str(), step)))
            .zip(1..);
        let steps: Vec<_> = steps
            .map(|((phase, step), number)| StepRow { number, phase, title: step.to_string(), step })
            .collect();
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
            mend: finding.mend(),
        };
        Self {
            cluster,
            strategy: plan.options.strategy,
            carry: plan.options.carry,
            ready: plan.blockers() == 0,
            nodes: plan.targets.iter().map(node).collect(),
            purpose: plan.purpose,
            outlook: book.map(|book| {
                Outlook::of(&book.phases, &book.survivor, book.control_planes().count())
            }),
            manual: book.map(manual_work).unwrap_or_default(),
            strategies: plan.choices.iter().map(ChoiceRow::from).collect(),
            diagnosis: plan
                .symptoms
                .iter()
                .map(|symptom| SymptomRow { symptom, text: symptom.to_string() })
                .collect(),
            findings: plan.findings.iter().map(finding).collect(),
            steps,
        }
    }

    fn write_nodes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |node: &NodeRow<'_>| {
            let role = if node.control_plane { "control plane" } else { "worker" };
            let to = if node.from == node.to { "unchanged".into() } else { list(node.to) };
            let etcd = node.etcd.unwrap_or("-");
            [
                node.name.to_string(),
                role.into(),
                list(&node.from),
                to,
                etcd.into(),
                node.reboots.to_string(),
            ]
        };
        writeln!(f)?;
        table(f, ["NODE", "ROLE", "FROM", "TO", "ETCD", "REBOOTS"], self.nodes.iter().map(row))?;
        for node in self.nodes.iter().filter(|node| !node.diff.is_empty()) {
            writeln!(f, "\n{BOLD}Config of {}{BOLD:#}", node.name)?;
            node.pins
                .iter()
                .try_for_each(|pin| writeln!(f, "  {DIM}Besides the pairs, {pin}.{DIM:#}"))?;
            write!(f, "{}", node.diff)?;
        }
        Ok(())
    }

    fn write_assumed(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut assumed: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for node in &self.nodes {
            for change in node.changes.iter().filter(|change| change.assumed) {
                let nodes = assumed.entry((&change.old, &change.new, change.role)).or_default();
                if nodes.last() != Some(&node.name) {
                    nodes.push(node.name);
                }
            }
        }
        if !assumed.is_empty() {
            writeln!(
                f,
                "\n{BOLD}Assumed to move{BOLD:#} (add `ADDRESS: keep` to the mapping for one that does not)"
            )?;
        }
        assumed.iter().try_for_each(|((old, new, role), nodes)| {
            writeln!(f, "  {old} -> {new}: {role} on {}", list(nodes))
        })
    }

    fn write_steps(&self, f: &mut fmt::Formatter<'_>, outlook: &Outlook) -> fmt::Result {
        writeln!(f, "\n{BOLD}Steps{BOLD:#}")?;
        for phase in self.steps.chunk_by(|a, b| a.phase == b.phase) {
            phase.first().map_or(Ok(()), |first| writeln!(f, "  {}", first.phase))?;
            phase.iter().try_for_each(|row| writeln!(f, "  {:>4}. {}", row.number, row.title))?;
        }
        writeln!(f, "\n{BOLD}What to expect{BOLD:#}")?;
        let mut line = |label: &str, text: &dyn fmt::Display| writeln!(f, "  {label:8} {text}");
        let workloads =
            if outlook.reboots > 0 { "; pods on a node stop while it reboots" } else { "" };
        line("Reboots", &format_args!("{}{workloads}", outlook.reboots))?;
        if matches!(self.purpose, Purpose::Move | Purpose::Rollback) {
            line("Outage", &format_args!("of etcd and the Kubernetes API: {}", outlook.outage))?;
            line(
                "Data",
                &format_args!(
                    "never on fewer than {}, and in a snapshot",
                    count(outlook.fewest_copies, "member")
                ),
            )?;
        }
        if self.purpose == Purpose::Move {
            let limit = outlook.first_reboot.map(|step| {
                format!("; from step {step} on, a node that does not come back needs a console")
            });
            line(
                "Undo",
                &format_args!("`reip rollback` works at any point{}", limit.unwrap_or_default()),
            )?;
        }
        self.manual.iter().try_for_each(|task| line("By hand", task))
    }

    fn write_strategies(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |choice: &ChoiceRow| {
            let marks = [
                (choice.strategy == self.strategy, " (chosen)"),
                (choice.recommended, " (recommended)"),
            ];
            let name = marks
                .iter()
                .filter(|(applies, _)| *applies)
                .fold(choice.strategy.to_string(), |name, (_, mark)| name + mark);
            let cell =
                |text: fn(&Outlook) -> String| choice.outlook.as_ref().map_or("-".into(), text);
            let (outage, reboots) = (
                cell(|outlook| outlook.outage.to_string()),
                cell(|outlook| outlook.reboots.to_string()),
            );
            [
                name,
                outage,
                reboots,
                cell(|outlook| outlook.fewest_copies.to_string()),
                choice.needs.clone(),
            ]
        };
        writeln!(f)?;
        table(
            f,
            ["STRATEGY", "OUTAGE", "REBOOTS", "FEWEST COPIES", "NEEDS"],
            self.strategies.iter().map(row),
        )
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
            etcd: target.node.is_control_plane().then_some(if rejoins {
                "rejoins"
            } else {
                "stays"
            }),
            reboots: steps.iter().filter(|step| step.reboots()).count(),
            changes: &target.changes,
            pins: &target.pins,
            diff: config::diff(&target.node.config, &target.config),
        }
    }
}

impl fmt::Display for PlanReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{BOLD}Plan for the {} of cluster {}{BOLD:#}", self.purpose, self.cluster.name)?;
        if !self.strategies.is_empty() {
            write!(f, ", strategy {}", self.strategy)?;
        }
        writeln!(f, "{}", if self.carry { ", with the machines carried by hand" } else { "" })?;
        if !self.diagnosis.is_empty() {
            writeln!(f, "\n{BOLD}What happened{BOLD:#}")?;
        }
        self.diagnosis.iter().try_for_each(|row| writeln!(f, "  {}.", row.text))?;
        if !self.nodes.is_empty() {
            self.write_nodes(f)?;
        }
        self.write_assumed(f)?;
        if let Some(outlook) =
            self.outlook.as_ref().filter(|_| self.ready || self.purpose != Purpose::Move)
        {
            self.write_steps(f, outlook)?;
        }
        if !self.strategies.is_empty() {
            self.write_strategies(f)?;
        }
        // Last, where the eye is when the question comes.
        if !self.findings.is_empty() {
            writeln!(f, "\n{BOLD}{}{BOLD:#}", count(self.findings.len(), "finding"))?;
        }
        for row in &self.findings {
            let (style, word) = match row.severity {
                Severity::Blocker => (BAD, "blocker"),
                Severity::Warning => (DOUBTFUL, "warning"),
                Severity::Note => (BOLD, "note"),
            };
            writeln!(f, "  {style}{word:8}{style:#} {}\n  {:8} {}", row.reason, "", row.mend)?;
        }
        Ok(())
    }
}
