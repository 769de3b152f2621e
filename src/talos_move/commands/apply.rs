//! Planning a move, and beginning it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use futures::StreamExt;

use super::{Context, Ending};
use crate::engine::Job;
use crate::kubernetes::apply::dry_run;
use crate::kubernetes::facts::NoKubernetes;
use crate::kubernetes::scan;
use crate::mapping::Mapping;
use crate::model::{Digest, Mark, Stop, refuse};
use crate::state::{self, MappingRecord, State, Store, StoreError};
use crate::talos_move::inspect::{Inspection, answering, connect_to_kubernetes};
use crate::talos_move::inventory::Node;
use crate::talos_move::plan::{self, Finding, Options, Plan, Request, Saved};
use crate::talos_move::runbook::{ConfigStage, Purpose, Runbook, Step};

pub const AS_MAPPED: &str = "the cluster is as the mapping says";

/// A mapping, and the text of its patches by node.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub mapping: Mapping,
    pub patches: BTreeMap<String, String>,
    /// The plan that they come from, and that the run must equal.
    pub saved: Option<Saved>,
}

impl Wanted {
    pub fn options(&self, given: Options) -> Result<Options, Stop> {
        let Some(saved) = self.saved.as_ref().map(Saved::options) else { return Ok(given) };
        let has_no_flags = given == Options { may_choose_strategy: true, ..Options::default() };
        let strategy = if given.may_choose_strategy { saved.strategy } else { given.strategy };
        if !has_no_flags && saved != (Options { strategy, may_choose_strategy: false, ..given }) {
            refuse!(
                "a saved plan runs with the flags that it was made with. Leave out --strategy and the like, or save a new plan"
            );
        }
        Ok(saved)
    }

    pub(super) fn record(&self) -> MappingRecord {
        MappingRecord {
            sha256: Digest::of(format!("{}{:?}", self.mapping.canonical(), self.patches)),
            pairs: self.mapping.pairs().iter().map(ToString::to_string).collect(),
        }
    }
}

/// Everything that a plan is made from.
#[derive(Debug)]
pub struct Input {
    pub inspection: Inspection,
    pub wanted: Wanted,
    /// Before the pairs that are done were taken out.
    given: Wanted,
    pub options: Options,
}

impl Input {
    pub async fn plan(&self) -> Plan<'_> {
        let (inventory, Wanted { mapping, patches, .. }) =
            (&self.inspection.inventory, &self.wanted);
        let mut plan = plan::plan(Request { inventory, mapping, patches, options: self.options });
        let (of_nodes, of_objects) = tokio::join!(
            dry_runs(&self.inspection, &plan),
            refused_objects(&self.inspection, &plan)
        );
        plan.add(of_nodes.into_iter().chain(of_objects.unwrap_or_default()));
        if let Some(saved) = &self.given.saved {
            plan.add(saved.differences(&self.to_save(&plan)));
            plan.digest = Some(saved.digest.clone());
        }
        plan
    }

    pub fn to_save(&self, plan: &Plan<'_>) -> Saved {
        let (inventory, Wanted { mapping, patches, .. }) =
            (&self.inspection.inventory, &self.given);
        Saved::of(Request { inventory, mapping, patches, options: plan.options }, plan)
    }
}

impl Context<'_> {
    /// Gives the state that it has written, unless there was nothing to do.
    pub async fn apply(
        &self,
        wanted: Wanted,
        options: Options,
        boot_time: Duration,
    ) -> Result<Option<(Store<Runbook>, Ending)>, Stop> {
        if let Some(node) = self.consent.fenced.first() {
            refuse!("--fenced {node}: a move begins only with every node present");
        }
        let input = self.gather(wanted, options).await?;
        let (plan, inventory) =
            (Plan { boot_time, ..input.plan().await }, &input.inspection.inventory);
        let cluster = &inventory.cluster;
        self.console.show(cluster, &plan)?;
        Stop::if_blocked(plan.blockers())?;
        let Some(work) = plan.work else {
            return self.console.nothing_to_do(AS_MAPPED).map(|_| None);
        };
        self.confirm(&format!("Move cluster {}?", cluster.name), &input.inspection).await?;

        let (record, book) = (input.given.record(), &work.runbook);
        let mut state = State::new(cluster.clone(), record, self.consent.clone(), book.clone());
        let claim = self.claim(&state, book, inventory.mark.as_ref()).await?;
        state.turn = Some(claim.turn());
        let store = Store::create(self.state_file, state, work.configs()).map_err(Stop::refused)?;
        let ending = self.execute(&store, claim).await?;
        Ok(Some((store, ending)))
    }

    /// Changes nothing.
    pub async fn gather(&self, mut wanted: Wanted, options: Options) -> Result<Input, Stop> {
        let options = wanted.options(options)?;
        let (record, given) = (wanted.record(), wanted.clone());
        let previous = finished_state(self.state_file, &record)?;
        let mut inspection = self.inspect(&self.seeds, Some(&wanted.mapping)).await?;
        if !options.without_kubernetes {
            self.wait_for_kubernetes(&mut inspection, &wanted.mapping).await?;
        }
        inspection
            .inventory
            .occupied
            .extend(answering(&self.computer, options.spare.into_iter().collect()).await);
        inspection.inventory.free_bytes = state::free_bytes(self.state_file);
        let mut for_objects = plan::rest_of(&wanted.mapping, &inspection.inventory);
        if let Some(previous) = previous {
            self.same_cluster(&previous.cluster, &inspection.inventory.cluster)?;
            // A swap would swap back, and a patch append again.
            if previous.mapping == record && has_arrived(&previous, &inspection) {
                wanted = Wanted::default();
                if previous.run.plan.kubernetes.is_some() {
                    for_objects = Mapping::default();
                }
            }
        }
        wanted.mapping = plan::rest_of(&wanted.mapping, &inspection.inventory);
        if !for_objects.pairs().is_empty() {
            search_kubernetes(&mut inspection, &for_objects).await;
        }
        given.saved.iter().for_each(|saved| saved.keep_order(&mut inspection.inventory));
        Ok(Input { inspection, wanted, given, options })
    }

    /// An API server restarts after most changes to a config, which on a busy node takes a minute.
    /// It takes connections before it serves every path, so only a whole look shows that it is back.
    async fn wait_for_kubernetes(
        &self,
        inspection: &mut Inspection,
        mapping: &Mapping,
    ) -> Result<(), Stop> {
        let silence = |Inspection { inventory, .. }: &Inspection| {
            let Err(NoKubernetes::Silent(error)) = &inventory.kubernetes else { return None };
            inventory.members().map(|_| error.to_string())
        };
        let Some(error) = silence(inspection) else { return Ok(()) };
        self.console.say(&format!("Waiting up to two minutes for Kubernetes ({error})."));
        let deadline = tokio::time::Instant::now() + Duration::from_secs(120);
        while silence(inspection).is_some() && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(Duration::from_secs(2)).await;
            if connect_to_kubernetes(inspection).await.is_ok() {
                *inspection = self.inspect(&self.seeds, Some(mapping)).await?;
            }
        }
        Ok(())
    }
}

pub(super) async fn search_kubernetes(inspection: &mut Inspection, mapping: &Mapping) {
    if inspection.inventory.kubernetes.is_err() {
        return;
    }
    match (connect_to_kubernetes(inspection).await, &mut inspection.inventory.kubernetes) {
        (Ok(client), Ok(found)) => found.leftovers = scan::leftovers(&client, mapping).await,
        (Err(error), found) => *found = Err(error.into()),
        (Ok(_), Err(_)) => {}
    }
}

/// No new plan is made over an unfinished run: its try may be pending, and a dry run would make
/// that permanent.
fn finished_state(path: &Path, mapping: &MappingRecord) -> Result<Option<State<Runbook>>, Stop> {
    let state = match state::peek::<Runbook>(path) {
        Ok((state, _)) => state,
        Err(StoreError::Absent(_)) => return Ok(None),
        Err(error) => return Err(Stop::refused(error)),
    };
    if state.run.is_finished() {
        return Ok(Some(state));
    }
    let (which, redirect) = match state.mapping.sha256 == mapping.sha256 {
        true => ("this mapping", ""),
        false => (
            "another mapping",
            " To take it to the addresses of this mapping, run `reip resume MAPPING`.",
        ),
    };
    refuse!(
        "{} holds an unfinished {} of cluster {}, for {which}. See `reip status`, then run `reip resume` or `reip \
         rollback`.{redirect} For another cluster, choose another file with --state",
        path.display(),
        state.run.plan.purpose,
        state.cluster.name,
    )
}

fn has_arrived(previous: &State<Runbook>, inspection: &Inspection) -> bool {
    let book = &previous.run.plan;
    let is_there = |node: &Node| {
        book.machines.get(&node.name).is_some_and(|machine| {
            node.holds(machine.to) && machine.is(node.live.running, &[ConfigStage::Final])
        })
    };
    book.purpose == Purpose::Move && inspection.inventory.nodes.iter().all(is_there)
}

async fn refused_objects(inspection: &Inspection, plan: &Plan<'_>) -> Option<Vec<Finding>> {
    let (book, kubernetes) =
        (&plan.work.as_ref()?.runbook, inspection.inventory.kubernetes.as_ref().ok()?);
    let steps = book
        .steps()
        .filter_map(|step| if let Step::Kubernetes(own) = step { Some(own) } else { None });
    let (client, steps) = (connect_to_kubernetes(inspection).await.ok()?, Vec::from_iter(steps));
    let refusals = dry_run::refusals(&client, kubernetes, book.kubernetes.as_ref()?, &steps).await;
    Some(refusals.into_iter().map(|(object, why)| Finding::ObjectRefused { object, why }).collect())
}

/// Has each node validate every config that it would be sent.
async fn dry_runs(inspection: &Inspection, plan: &Plan<'_>) -> Vec<Finding> {
    // A dry run would make the try of a run that is under way permanent.
    let is_taken =
        inspection.inventory.mark.as_ref().is_some_and(Mark::is_midway) && !plan.options.take_over;
    let Some(work) = plan.work.as_ref().filter(|_| !is_taken) else { return Vec::new() };
    let settled = inspection
        .inventory
        .nodes
        .iter()
        .filter(|node| !node.may_be_trying && !node.live.is_pending());
    let checks = futures::stream::iter(settled).map(|node| async move {
        let client = &inspection.sessions.get(&node.id)?.client;
        let mut seen = BTreeSet::from([node.config.text()]);
        for config in work.configs_of(&node.name).rev().filter(|config| seen.insert(config.text()))
        {
            match client.dry_run(config).await {
                Ok(()) => {}
                Err(error) if error.is_answer() => {
                    return Some(Finding::Rejected {
                        node: node.name.clone(),
                        error: error.to_string(),
                    });
                }
                Err(error) => {
                    return Some(Finding::Unreachable {
                        node: node.name.clone(),
                        error: error.to_string(),
                    });
                }
            }
        }
        None
    });
    checks.buffered(32).filter_map(std::future::ready).collect().await
}
