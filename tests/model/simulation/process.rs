//! One run of reip: its real commands, with a console that says yes and takes notes.

use std::cell::{OnceCell, RefCell};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use reip::clients::Computer;
use reip::clients::talos::Talosconfig;
use reip::engine::Progress;
use reip::mapping::Mapping;
use reip::model::{
    Advice, Cluster, Consent, Invocation, Loss, NodeName, Outcome, Status, Stop, View,
};
use reip::output::{StatusReport, progress_line};
use reip::state::{self, Halted, Store};
use reip::talos_move::commands::{Console, Context, Wanted};
use reip::talos_move::inspect::Seeds;
use reip::talos_move::plan::{Finding, Options, Order, Plan, USUAL_BOOT};
use reip::talos_move::runbook::{Runbook, Task};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::consent;
use super::network::Network;
use crate::scenario::Scenario;

/// Twice the longest period of grace.
const TIMEOUT: Duration = Duration::from_secs(90);
pub const STATE: &str = "reip-state.json";
/// The mapping that an operator writes on reip's advice.
pub const PAIRS: &str = "pairs.yaml";

/// What follows `reip`, as far as the simulation uses it.
#[derive(Clone, Debug, Parser)]
#[command(no_binary_name = true)]
pub struct Line {
    pub verb: String,
    mapping: Option<String>,
    #[arg(long)]
    pub fenced: Vec<NodeName>,
    #[arg(long)]
    pub data_from: Option<NodeName>,
    #[arg(long)]
    snapshot: Option<PathBuf>,
    #[arg(short, value_delimiter = ',')]
    nodes: Vec<String>,
    #[arg(long)]
    fallback: Option<String>,
    #[arg(long)]
    pub allow_wipe: bool,
    #[arg(long)]
    pub dry_run: bool,
    #[arg(long)]
    rebuild: bool,
    #[arg(long)]
    take_over: bool,
    #[arg(long)]
    from_another_cluster: bool,
}

/// What the operator has read by the end.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub exit: u8,
    pub reason: String,
    pub next: String,
    /// The plan's fixes for what the run leaves open.
    pub fixes: Vec<String>,
    pub tasks: Vec<Task>,
    pub status: String,
}

/// What the operator has read before a yes.
#[derive(Debug, Default)]
pub struct Shown {
    pub losses: Vec<Loss>,
    pub lines: Vec<String>,
    fixes: Vec<String>,
}

pub struct Process {
    pub line: Line,
    pub folder: PathBuf,
    pub scenario: Scenario,
    pub network: Network,
    pub interrupt: CancellationToken,
    pub began: Instant,
    pub shown: RefCell<Shown>,
    report: RefCell<Report>,
}

impl Process {
    pub fn new(line: Line, folder: PathBuf, scenario: Scenario, network: Network) -> Self {
        let (interrupt, shown, report) = Default::default();
        Self { line, folder, scenario, network, interrupt, began: Instant::now(), shown, report }
    }

    /// What a cluster takes from now on is owed again.
    pub fn end_consent(&self) {
        self.network.site.now().ledger.abandoned.remove(&self.network.process);
    }

    pub async fn run(&self) -> Report {
        let outcome = self.command().await;
        let mut report = Report { fixes: self.shown.borrow().fixes.clone(), ..self.report.take() };
        match outcome {
            Ok(exit) => report.exit = (0..4).find(|code| exit == ExitCode::from(*code)).unwrap(),
            Err(stop) => {
                report.exit = stop.status as u8;
                let cause = format!("{:#} ", stop.cause);
                report.reason.insert_str(0, &cause);
                report.next = stop.next.map_or(report.next, |next| next.text);
                report.tasks.clear();
            }
        }
        // The folder has a random name, which the story must not.
        let root = self.folder.parent().unwrap().to_str().unwrap();
        Report { reason: report.reason.replace(root, "").replace('\n', " "), ..report }
    }

    async fn command(&self) -> Outcome {
        let (line, state_file) = (&self.line, &self.folder.join(STATE));
        let talosconfig = Talosconfig::load(Some(&self.folder.join("talosconfig")), None).unwrap();
        let (endpoints, nodes) = (talosconfig.endpoints.clone(), talosconfig.nodes.clone());
        let mut seeds = Seeds { endpoints, nodes, subnets: Vec::new() };
        if !line.nodes.is_empty() {
            seeds.nodes.clear();
            seeds.subnets = line.nodes.iter().map(|subnet| subnet.parse().unwrap()).collect();
        }
        let fenced = line.fenced.iter().cloned().collect();
        let searched = (!line.nodes.is_empty()).then(|| vec!["-n".into(), line.nodes.join(",")]);
        let context = Context {
            console: self,
            state_file,
            talosconfig,
            computer: Computer(Arc::new(self.network.clone())),
            kubeconfigs: Vec::new(),
            seeds,
            consent: Consent { wipe: line.allow_wipe, fenced, ..Consent::default() },
            timeout: TIMEOUT,
            connection: searched.into_iter().collect(),
            store: OnceCell::new(),
        };
        let outcome = self.carry_out(&context).await;
        let invocation = Invocation { connection: context.connection, ..Invocation::default() };
        outcome.map_err(|stop| invocation.complete_stop(stop))
    }

    async fn carry_out(&self, context: &Context<'_>) -> Outcome {
        let Line { snapshot, from_another_cluster, data_from, rebuild, take_over, .. } =
            self.line.clone();
        let (line, state_file) = (&self.line, context.state_file);
        let written = |file| Mapping::parse(file, &fs::read(self.folder.join(file)).ok()?).ok();
        let mapped = |file: &String| Wanted {
            mapping: written(PAIRS)
                .filter(|_| file == PAIRS)
                .unwrap_or_else(|| self.scenario.mapping()),
            file: Some(file.clone()),
            ..Wanted::default()
        };
        let (wanted, mut options) = (line.mapping.as_ref().map(mapped), Options::choosing(None));
        options.take_over = take_over;
        let order = match line.verb.as_str() {
            "apply" => {
                // Whoever takes over knows whether the machines are yet to be carried.
                let carry = self.network.site.now().world.awaits_carry;
                options =
                    if take_over { Options { carry, ..options } } else { self.scenario.options };
                Order::Apply
            }
            "resume" => Order::Resume,
            "rollback" => Order::Rollback,
            "restore" => Order::Restore { snapshot, from_another_cluster },
            "rescue" => Order::Rescue { data_from, rebuild },
            "status" => {
                let (state, folder) = state::peek(state_file).map_err(Stop::refused)?;
                let view = context.status(&state).await?.view;
                self.report.borrow_mut().status =
                    StatusReport::new(&state, &folder, &view).to_string();
                return Ok(ExitCode::SUCCESS);
            }
            other => panic!("the simulation cannot run `reip {other}`"),
        };
        let ending = if order == Order::Resume {
            context.resume(wanted, options).await?
        } else {
            let input = context.gather(order, wanted.unwrap_or_default(), options).await?;
            if line.dry_run {
                let plan = input.plan().await;
                self.show(&input.inspection.inventory.cluster, &plan)?;
                return context.verdict(&input, &plan).map(|_| ExitCode::SUCCESS);
            }
            context.run(input, USUAL_BOOT).await?
        };
        if line.fallback.is_some() { context.fall_back(ending).await } else { Ok(ending.exit) }
    }
}

impl Console for Process {
    fn say(&self, line: &str) {
        self.shown.borrow_mut().lines.push(line.into());
    }

    fn searching(&self, _: &str, _: usize, _: usize) {}

    fn show(&self, _: &Cluster, plan: &Plan<'_>) -> Result<(), Stop> {
        let mut report = self.report.borrow_mut();
        for finding in &plan.findings {
            if let Finding::Drops { loss, .. } = finding {
                self.shown.borrow_mut().losses.push(loss.clone());
            }
        }
        let open = plan.findings.iter().filter(|finding| finding.is_left_open());
        self.shown.borrow_mut().fixes = open.map(|finding| plan.fix(finding).text).collect();
        if let Some(blocker) = plan.findings.first().filter(|_| plan.blockers() > 0) {
            (report.reason, report.next) = (format!("({blocker})"), plan.fix(blocker).text);
        }
        Ok(())
    }

    fn nothing_to_do(&self, _: &str) -> Outcome {
        Ok(ExitCode::SUCCESS)
    }

    fn confirm(&self, _: &str) -> Result<bool, Stop> {
        let site = &mut self.network.site.now();
        let abandoned = consent::at_the_yes(site, &self.line, &self.shown.borrow());
        site.ledger.abandoned.insert(self.network.process, abandoned);
        Ok(true)
    }

    fn interrupt(&self) -> Result<CancellationToken, Stop> {
        Ok(self.interrupt.clone())
    }

    fn begin(&self, _: &Path) {}

    fn progress(&self, progress: Progress) {
        if super::is_verbose()
            && !matches!(progress, Progress::Voters { .. })
            && let Some(line) = progress_line(&progress)
        {
            self.network
                .site
                .now()
                .tell(format_args!("      | {}", anstream::adapter::strip_str(&line)));
        }
    }

    fn end(
        &self,
        outcome: Result<(), (Advice, Halted<Runbook>)>,
        store: &Store<Runbook>,
        view: &View,
    ) -> Outcome {
        let status = StatusReport::new(&store.state(), &store.folder(), view).to_string();
        let Err((advice, halt)) = outcome else {
            self.report.replace(Report { status, ..Report::default() });
            return Ok(ExitCode::SUCCESS);
        };
        let tasks = halt.obstacle().map(|obstacle| obstacle.tasks()).unwrap_or_default();
        let (reason, next) = (halt.to_string(), advice.text);
        self.report.replace(Report { reason, next, tasks, status, ..Report::default() });
        Ok(if halt.is_operators_turn() { Status::Waiting } else { Status::Failed }.into())
    }
}
