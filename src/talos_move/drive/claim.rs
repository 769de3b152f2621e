//! Keeps a cluster to one run at a time, by a mark on its control planes.
//!
//! No clock decides. A reip that finds a run marked as running asks it through the mark; a live one
//! answers within seconds. One that was only asleep reads the mark again before each call that changes
//! something.

use std::cell::RefCell;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{join_all, select_ok};
use tokio::time::sleep;

use crate::clients::Computer;
use crate::clients::talos::{Client, Error};
use crate::model::{Activity, Mark, Position};
use crate::talos_move::inspect::{ControlPlanes, mark};

/// The claim's times are multiples of this, so that a time scale keeps their order.
const BEAT: Duration = Duration::from_secs(1);
/// How often a run looks whether it has been asked.
const WATCH: u32 = 2;
/// How long a mark that was read shows that the run has the cluster.
const LEASE: u32 = 6;
/// How long another reip waits for an answer.
const QUESTION: u32 = 8;
const _: () = assert!(WATCH < LEASE && LEASE < QUESTION, "none may take over during a lease");
/// Longer than it takes another reip from reading the marks to writing its own.
const RACE: Duration = Duration::from_millis(300);

#[derive(Debug)]
pub struct Claim {
    nodes: ControlPlanes,
    own: RefCell<Mark>,
    /// The mark of whoever has taken the cluster since.
    rival: RefCell<Option<Mark>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(
        "another reip is at work on this cluster: {0}. Wait for it to end; nothing was changed"
    )]
    Alive(Box<Mark>),
    #[error(
        "another reip has been at work on this cluster meanwhile: {0}. Nothing was changed. Run this \
         command again to see where the cluster stands now"
    )]
    Overtaken(Box<Mark>),
    #[error(
        "reip cannot mark the cluster as in use, so nothing would keep a second run out: {0}. Nothing was changed"
    )]
    Unmarked(Unmarked),
}

#[derive(Debug, thiserror::Error)]
pub enum Unmarked {
    #[error(
        "the META keys 0x0c to 0x0e are all in use. Free one on a control plane with `talosctl meta delete`"
    )]
    NoRoom,
    #[error(transparent)]
    Talos(#[from] Error),
    #[error("no control plane shows in time that this run still has the cluster")]
    Silent,
}

fn beat(computer: &Computer) -> Duration {
    computer.time_scale().shorten(BEAT, 2)
}

async fn post(client: &Client, mark: &Mark) -> Result<(), Unmarked> {
    let has_room = mark::read(client).await?.write(client, mark).await?;
    has_room.then_some(()).ok_or(Unmarked::NoRoom)
}

impl Claim {
    /// `seen` is the mark on which the decision to run rests. With `has_lock`, this process holds the
    /// state file that `own` names, so no other can be running from there.
    pub async fn take(
        nodes: ControlPlanes,
        mut own: Mark,
        seen: Option<&Mark>,
        has_lock: bool,
    ) -> Result<Self, Refusal> {
        let clients = nodes.reachable().await;
        if let Some(found) = mark::newest(&clients).await {
            let is_same_file =
                (&found.computer, &found.state_file) == (&own.computer, &own.state_file);
            if found.activity == Activity::Running && !(has_lock && is_same_file) {
                ask(&clients, &found, beat(&nodes.computer)).await?;
            }
            let is_known = (found.begun == own.begun && found.position <= own.position)
                || seen.is_some_and(|seen| {
                    (found.rank(), found.position) <= (seen.rank(), seen.position)
                });
            if !is_known {
                return Err(Refusal::Overtaken(found.into()));
            }
            own.turn = own.turn.max(found.turn);
        }
        own.turn = own.turn.saturating_add(1);
        // With every machine off there is nowhere to put it yet, and the first change waits for that.
        let posts = join_all(clients.iter().map(|client| post(client, &own))).await;
        posts.into_iter().reduce(Result::or).unwrap_or(Ok(())).map_err(Refusal::Unmarked)?;
        sleep(RACE).await;
        if let Some(winner) = mark::newest(&clients)
            .await
            .filter(|found| found.rank() >= (own.turn, 0) && found.holder != own.holder)
        {
            return Err(Refusal::Alive(winner.into()));
        }
        Ok(Self { nodes, own: own.into(), rival: None.into() })
    }

    pub fn turn(&self) -> u64 {
        self.own.borrow().turn
    }

    pub fn rival(&self) -> Option<Mark> {
        self.rival.borrow().clone()
    }

    /// Before each change. It succeeds only if some control plane has shown a moment ago that it has
    /// this run's mark. Those of `clients` are all asked, and any other only if none of them has.
    pub async fn confirm(&self, clients: &[Client], position: Position) -> Result<(), Unmarked> {
        self.own.borrow_mut().position = position;
        let renew = async |client: &Client| {
            let began = self.nodes.computer.now();
            self.keep(client, |found, own| found.position != own.position).await.map(|()| began)
        };
        let mut outcome = Err(Unmarked::Silent);
        for client in clients {
            outcome = renew(client).await;
        }
        if outcome.is_err() && !self.nodes.machines.is_empty() {
            let renew_on =
                async |node| renew(&self.nodes.dial(node).await.or(Err(Unmarked::Silent))?).await;
            let any =
                select_ok(self.nodes.machines.iter().map(|node| renew_on(node).boxed_local()));
            outcome = any.await.map(|(began, _)| began);
        }
        let age = outcome.map(|began| self.nodes.computer.now().duration_since(began))?;
        (age.unsigned_abs() < LEASE * beat(&self.nodes.computer))
            .then_some(())
            .ok_or(Unmarked::Silent)
    }

    /// Runs beside the steps, and never ends.
    pub async fn watch<Never>(&self) -> Never {
        let watch = async |node| {
            let mut client = None;
            while self.rival().is_none() {
                sleep(WATCH * beat(&self.nodes.computer)).await;
                if client.is_none() {
                    client = self.nodes.dial(node).await.ok();
                }
                if let Some(open) = &client
                    && self.keep(open, |_, _| false).await.is_err()
                {
                    client = None;
                }
            }
        };
        join_all(self.nodes.machines.iter().map(watch)).await;
        std::future::pending().await
    }

    pub async fn release(&self, position: Position, activity: Activity) {
        self.own.replace_with(|own| Mark { position, activity, ..own.clone() });
        let clients = self.nodes.reachable().await;
        join_all(clients.iter().map(|client| self.keep(client, |_, _| true))).await;
    }

    /// Writes only where it must, since each write rewrites the whole partition.
    async fn keep(
        &self,
        client: &Client,
        is_due: fn(&Mark, &Mark) -> bool,
    ) -> Result<(), Unmarked> {
        let slot = mark::read(client).await?;
        let own = Mark { updated: self.nodes.computer.now(), ..self.own.borrow().clone() };
        match &slot.mark {
            Some(found) if found.overtakes(&own) => drop(self.rival.replace(Some(found.clone()))),
            Some(found)
                if found.holder == own.holder && !found.is_asked && !is_due(found, &own) => {}
            _ if self.rival().is_some() => {}
            _ => return slot.write(client, &own).await?.then_some(()).ok_or(Unmarked::NoRoom),
        }
        Ok(())
    }
}

/// Fails if the mark's holder answers.
async fn ask(clients: &[Client], mark: &Mark, beat: Duration) -> Result<(), Refusal> {
    let mut asked = Vec::new();
    for client in clients {
        let question = post(client, &Mark { is_asked: true, ..mark.clone() }).await;
        asked.extend(question.is_ok().then_some(client));
    }
    for _ in 0..QUESTION {
        sleep(beat).await;
        let slots = join_all(asked.iter().map(|client| mark::read(client))).await;
        if let Some(answer) =
            slots.into_iter().flatten().filter_map(|slot| slot.mark).find(|found| !found.is_asked)
        {
            return Err(Refusal::Alive(answer.into()));
        }
    }
    Ok(())
}
