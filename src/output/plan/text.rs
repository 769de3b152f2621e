//! The plan for a reader. What repeats from node to node is shown once; the JSON has it all.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Display, Formatter};
use std::hash::Hash;
use std::mem::discriminant;

use anstyle::Style;

use super::{NodeRow, PlanReport, StepRow};
use crate::mapping::{self, Value};
use crate::model::{NodeName, count, list};
use crate::output::table::table;
use crate::output::{BOLD, DIM, style_of};
use crate::talos_move::plan::{Outlook, Strategy};
use crate::talos_move::runbook::Purpose;

const WIDTH: usize = 100;
/// How many steps or findings of one kind are written out before the rest are counted.
const EXAMPLES: usize = 3;
const PLAIN: Style = Style::new();

impl Display for PlanReport<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{BOLD}Plan for the {} of cluster {}{BOLD:#}", self.subject, self.cluster.name)?;
        if let Some(digest) = self.digest {
            write!(f, ", digest {digest}")?;
        }
        if !self.strategies.is_empty() || self.strategy != Strategy::ScaleDown {
            write!(f, ", strategy {}", self.strategy)?;
        }
        writeln!(f, "{}", if self.carry { ", with the machines carried by hand" } else { "" })?;
        if !self.diagnosis.is_empty() {
            heading(f, "What happened")?;
        }
        for row in &self.diagnosis {
            paragraph(f, PLAIN, "-", &format!("{}.", row.text))?;
        }
        if !self.nodes.is_empty() {
            self.write_nodes(f)?;
        }
        self.write_configs(f)?;
        for row in &self.objects {
            heading(
                f,
                format_args!(
                    "{}{}",
                    row.object,
                    if row.by_hand { ", which you must replace" } else { "" }
                ),
            )?;
            write!(f, "{}", row.diff)?;
        }
        self.write_assumed(f)?;
        let outlook = self.outlook.as_ref().filter(|_| self.ready || self.purpose != Purpose::Move);
        if let Some(outlook) = outlook {
            self.write_steps(f)?;
            self.write_outlook(f, outlook)?;
        }
        // A refusal needs them only where another strategy is the way out.
        if self.ready || self.outlook.is_none() {
            self.write_strategies(f)?;
        }
        // Last, where the eye is when the question comes.
        self.write_findings(f)
    }
}

impl PlanReport<'_> {
    fn write_nodes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.subject != self.purpose.to_string() {
            let rows = self.nodes.iter().map(|node| {
                [
                    node.name.to_string(),
                    from_to(node.dns),
                    from_to(node.ntp),
                    node.reboots.to_string(),
                ]
            });
            writeln!(f)?;
            return table(f, ["NODE", "DNS", "NTP", "REBOOTS"], rows);
        }
        let row = |node: &NodeRow<'_>| {
            let role = if node.control_plane { "control plane" } else { "worker" };
            let to = if node.from == node.to { "unchanged".into() } else { list(node.to) };
            let (etcd, reboots) = (node.etcd.unwrap_or("-"), node.reboots.to_string());
            [node.name.to_string(), role.into(), list(&node.from), to, etcd.into(), reboots]
        };
        writeln!(f)?;
        table(f, ["NODE", "ROLE", "FROM", "TO", "ETCD", "REBOOTS"], self.nodes.iter().map(row))
    }

    fn write_configs(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let changed = self.nodes.iter().filter(|node| !node.diff.is_empty());
        let changed: Vec<_> = changed.map(|node| (node, node.changed_lines())).collect();
        // A line that several nodes have, such as the endpoint, is nobody's own.
        let mut owners: HashMap<&str, Option<&NodeName>> = HashMap::new();
        for (node, lines) in &changed {
            for line in lines {
                owners.entry(line).or_insert(Some(node.name)).take_if(|owner| *owner != node.name);
            }
        }
        let pattern = |(node, lines): &&(&NodeRow<'_>, Vec<String>)| {
            let line = |line: &String| match owners.get(line.as_str()) {
                Some(Some(_)) => node.anonymous(line),
                _ => line.clone(),
            };
            lines.iter().map(line).collect::<Vec<_>>()
        };
        for ((first, _), others) in grouped(&changed, pattern) {
            heading(f, format_args!("Config of {}", first.name))?;
            if !others.is_empty() {
                let others = list(others.iter().map(|(node, _)| node.name));
                let text =
                    format!("The same changes are made on {others}, each with its own addresses.");
                paragraph(f, PLAIN, "", &text)?;
            }
            for pin in first.pins {
                paragraph(
                    f,
                    PLAIN,
                    "-",
                    &format!("Besides the changes that the mapping asks for, {pin}."),
                )?;
            }
            write!(f, "{}", first.diff)?;
        }
        Ok(())
    }

    fn write_assumed(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut assumed: BTreeMap<_, Vec<&NodeName>> = BTreeMap::new();
        for node in &self.nodes {
            for change in node.changes.iter().filter(|change| change.assumed) {
                let nodes = assumed.entry((&change.old, &change.new, change.role)).or_default();
                if nodes.last() != Some(&node.name) {
                    nodes.push(node.name);
                }
            }
        }
        if !assumed.is_empty() {
            let hint = "if one of these stays where it is, add `ADDRESS: keep` to the mapping";
            writeln!(f, "\n{BOLD}Assumed to move{BOLD:#} ({hint})")?;
        }
        for ((old, new, role), nodes) in assumed {
            let is_all = nodes.len() == self.nodes.len();
            let nodes = if is_all { "every node".into() } else { list(nodes) };
            paragraph(f, PLAIN, "-", &format!("{old} -> {new}: {role} on {nodes}"))?;
        }
        Ok(())
    }

    fn write_steps(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let step = |f: &mut Formatter<'_>, row: &StepRow<'_>| {
            paragraph(f, PLAIN, &format!("{:>4}.", row.number), &row.title)
        };
        heading(f, "Steps")?;
        for phase in self.steps.chunk_by(|a, b| a.phase == b.phase) {
            phase.first().map_or(Ok(()), |first| writeln!(f, "  {}", first.phase))?;
            let are_alike = |a: &StepRow<'_>, b: &StepRow<'_>| {
                discriminant(a.step) == discriminant(b.step) && a.step.node().is_some()
            };
            for run in phase.chunk_by(are_alike) {
                match run.split_at_checked(EXAMPLES) {
                    Some((first, [between @ .., last])) if between.len() > 1 => {
                        first.iter().try_for_each(|row| step(f, row))?;
                        writeln!(f, "        {DIM}and so on for {} more{DIM:#}", between.len())?;
                        step(f, last)?;
                    }
                    _ => run.iter().try_for_each(|row| step(f, row))?,
                }
            }
        }
        Ok(())
    }

    fn write_outlook(&self, f: &mut Formatter<'_>, outlook: &Outlook) -> fmt::Result {
        heading(f, "What to expect")?;
        let mut line = |label: &str, text: &str| paragraph(f, PLAIN, &format!("{label:8}"), text);
        let pods =
            if outlook.reboots > 0 { ". The pods on a node stop while it reboots." } else { "" };
        line("Reboots", &format!("{}{pods}", outlook.reboots_in_words()))?;
        self.estimate.iter().try_for_each(|estimate| line("Duration", &estimate.to_string()))?;
        if matches!(self.purpose, Purpose::Move | Purpose::Rollback) {
            line("Outage", &format!("{}.", outlook.outage))?;
            line("Data", &format!("{}. reip saves a snapshot first.", outlook.copies()))?;
        }
        if self.purpose == Purpose::Move {
            line("Undo", &outlook.undo())?;
        }
        self.manual.iter().try_for_each(|task| line("By hand", task))
    }

    fn write_strategies(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.strategies.is_empty() {
            heading(f, "Strategies")?;
        }
        for choice in &self.strategies {
            let mark = match (choice.strategy == self.strategy, choice.recommended) {
                (true, true) => "(chosen, recommended) ",
                (true, false) => "(chosen) ",
                (false, true) => "(recommended) ",
                (false, false) => "",
            };
            let text = match &choice.outlook {
                Some(_) if choice.strategy == self.strategy => {
                    format!("{mark}It needs {}.", choice.needs)
                }
                Some(outlook @ Outlook { outage, .. }) => {
                    format!("{mark}{outage}. {}. It needs {}.", outlook.copies(), choice.needs)
                }
                None => format!("{mark}{}", choice.needs),
            };
            paragraph(f, PLAIN, &format!("{:11}", choice.strategy.to_string()), &text)?;
        }
        let better =
            self.strategies.iter().find(|own| own.recommended && own.strategy != self.strategy);
        let Some(better) = better else { return Ok(()) };
        let copies = |outlook: &Option<Outlook>| outlook.as_ref().map(|own| own.fewest_copies);
        let gain = match copies(&better.outlook) {
            Some(theirs) if Some(theirs) > copies(&self.outlook) => {
                format!("keeps etcd's data on at least {theirs} members")
            }
            Some(_) | None => "has a shorter outage".into(),
        };
        let why = match self.strategy {
            Strategy::ScaleDown if self.carry => {
                "--strategy or the saved plan names it, or together cannot work"
            }
            Strategy::ScaleDown => "it is the default, and works on any network",
            Strategy::Rolling | Strategy::Together => "--strategy names it",
        };
        let text = format!(
            "This plan uses {} because {why}. On this cluster, `--strategy {}` {gain}.",
            self.strategy, better.strategy
        );
        paragraph(f, PLAIN, "-", &text)
    }

    fn write_findings(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.findings.is_empty() {
            heading(f, count(self.findings.len(), "finding"))?;
        }
        // Those with the same fix stand together, and it is said once.
        let kinds = grouped(&self.findings, |row| (discriminant(row.finding), &row.fix));
        for (first, others) in kinds {
            let label = format!("{:8}", first.severity.to_string());
            let indent = " ".repeat(label.len());
            let shown = if others.len() > EXAMPLES { EXAMPLES - 1 } else { others.len() };
            for row in [&first].into_iter().chain(others.iter().take(shown)) {
                paragraph(f, style_of(first.severity), &label, &row.reason)?;
                row.details
                    .iter()
                    .try_for_each(|line| paragraph(f, PLAIN, &format!("{indent} -"), line))?;
            }
            if let more @ 1.. = others.len() - shown {
                paragraph(
                    f,
                    PLAIN,
                    &indent,
                    &format!("and {more} more of this kind, which --json lists"),
                )?;
            }
            paragraph(f, PLAIN, &indent, &first.fix)?;
        }
        Ok(())
    }
}

impl NodeRow<'_> {
    fn changed_lines(&self) -> Vec<String> {
        let diff = self.diff.plain();
        diff.lines().filter(|line| line.starts_with(['+', '-'])).map(Into::into).collect()
    }

    /// A line of the diff with the node's own addresses and name left out.
    fn anonymous(&self, line: &str) -> String {
        let own = if line.starts_with('-') { &self.from } else { self.to };
        let (mut rest, mut done) = (String::new(), 0);
        for found in mapping::text::addresses(line) {
            let (address, length) = match found.value {
                Value::Address(address) => (address, None),
                Value::Subnet(net) => (net.addr(), Some(net.prefix_len())),
                Value::Range(..) => continue,
            };
            if let Some(index) = own.iter().position(|net| net.addr() == address) {
                rest += line.get(done..found.span.start).unwrap_or_default();
                rest += &format!("<own {index} {length:?}>");
                done = found.span.end;
            }
        }
        rest += line.get(done..).unwrap_or_default();
        rest.replace(&format!("hostname: {}", self.name), "hostname: <own>")
    }
}

/// The first item of each key and the others that have it, in the order of the firsts.
fn grouped<T, K: Eq + Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(T, Vec<T>)> {
    let (mut groups, mut places) = (Vec::<(T, Vec<T>)>::new(), HashMap::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        match groups.get_mut(place) {
            Some((_, others)) => others.push(item),
            None => groups.push((item, Vec::new())),
        }
    }
    groups
}

pub fn from_to<T: Display>(servers: Option<[impl AsRef<[T]>; 2]>) -> String {
    servers.map_or("unchanged".into(), |both| both.map(|own| list(own.as_ref())).join(" -> "))
}

fn heading(f: &mut Formatter<'_>, title: impl Display) -> fmt::Result {
    writeln!(f, "\n{BOLD}{title}{BOLD:#}")
}

/// Wraps text beside a label. What stands in backticks is for pasting, and stays on one line.
fn paragraph(f: &mut Formatter<'_>, style: Style, label: &str, text: &str) -> fmt::Result {
    write!(f, "  {style}{label}{style:#}")?;
    let indent = 2 + label.len();
    let (mut column, mut is_quoted) = (indent, false);
    let is_break = |c: char| {
        is_quoted ^= c == '`';
        c == '\n' || (c == ' ' && !is_quoted)
    };
    for word in text.split(is_break) {
        let width = 1 + word.chars().count();
        if column > indent && column + width > WIDTH {
            write!(f, "\n{:indent$}", "")?;
            column = indent;
        }
        write!(f, " {word}")?;
        column += width;
    }
    writeln!(f)
}
