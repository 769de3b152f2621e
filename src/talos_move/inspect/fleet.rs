//! Keeps track of the machines of a runbook, wherever they are just now.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use super::Session;
use super::api_servers::ApiServers;
use crate::clients::Computer;
use crate::clients::talos::{Client, Error};
use crate::model::{Live, NodeId, NodeName, Observation, View};
use crate::talos_move::runbook::{Machine, Runbook};

const REDIAL: Duration = Duration::from_millis(100);
const AT_ONCE: usize = 32;

#[derive(Debug)]
pub struct Fleet {
    computer: Computer,
    /// A machine of the plan is no stranger at another's address: they may be trading places.
    known: Vec<NodeId>,
    posts: BTreeMap<NodeName, Mutex<Post>>,
    control_planes: Vec<NodeName>,
    pub kubernetes: ApiServers,
}

/// The lookout for one machine.
#[derive(Debug)]
struct Post {
    id: NodeId,
    is_control_plane: bool,
    is_forwarded: bool,
    destination: IpAddr,
    lines: Vec<Line>,
    /// The connection behind the latest observation.
    seen_through: Option<Session>,
}

/// One of a machine's addresses. A dial outlives the look that began it, so that a silent address
/// never slows down looking through the other.
#[derive(Debug)]
struct Line {
    address: IpAddr,
    dialling: Option<JoinHandle<Result<Session, Error>>>,
    open: Option<Session>,
    has_stranger: bool,
}

impl Fleet {
    pub fn new(computer: &Computer, book: &Runbook) -> Self {
        let line = |address| Line { address, dialling: None, open: None, has_stranger: false };
        let posts = book.machines.iter().map(|(name, machine)| {
            let post = Post {
                id: machine.id.clone(),
                is_control_plane: machine.is_control_plane(),
                is_forwarded: machine.forwarded,
                destination: machine.to,
                lines: machine.addresses().into_iter().map(line).collect(),
                seen_through: None,
            };
            (name.clone(), Mutex::new(post))
        });
        let known = book.machines.values().map(|machine| machine.id.clone()).collect();
        Self {
            computer: computer.clone(),
            known,
            posts: posts.collect(),
            control_planes: book.control_planes().map(|(name, _)| name.clone()).collect(),
            kubernetes: ApiServers::new(computer, book),
        }
    }

    pub async fn look(&self, node: &NodeName) -> Observation {
        match self.posts.get(node) {
            Some(post) => post.lock().await.look(self).await,
            None => Observation::Silent("it is not in the plan".into()),
        }
    }

    pub async fn look_at_all(&self) -> View {
        let looks = futures::stream::iter(self.posts.keys())
            .map(|node| async { (node.clone(), self.look(node).await) });
        looks.buffer_unordered(AT_ONCE).collect().await
    }

    /// The very connection through which the node was last seen, and so the same boot.
    pub async fn client(&self, node: &NodeName) -> Result<Client, Error> {
        Ok(self.session(node).await?.client)
    }

    pub async fn session(&self, node: &NodeName) -> Result<Session, Error> {
        let post =
            self.posts.get(node).ok_or(Error::Unreachable("it is not in the plan".into()))?;
        post.lock()
            .await
            .seen_through
            .clone()
            .ok_or(Error::Unreachable("it does not answer".into()))
    }

    /// A new connection to whoever has the address, by the way that the machine is reached.
    pub async fn dial(&self, machine: &Machine, address: IpAddr) -> Result<Session, Error> {
        if machine.forwarded {
            self.forwarded(&machine.id, &[address]).await
        } else {
            Session::open(&self.computer, &address.into()).await
        }
    }

    /// Whether a node of this cluster that is not in the plan answers there.
    pub(super) async fn is_unplanned_at(&self, address: IpAddr) -> bool {
        let session = Session::open(&self.computer, &address.into()).await;
        session.is_ok_and(|session| !self.known.contains(&session.id))
    }

    /// During a move the control planes are on different networks, so all are tried.
    async fn forwarded(&self, id: &NodeId, addresses: &[IpAddr]) -> Result<Session, Error> {
        let paths = self
            .control_planes
            .iter()
            .flat_map(|through| addresses.iter().map(move |address| (through, *address)));
        let attempts = paths.map(async |(through, address)| {
            let session = match self.client(through).await {
                Ok(client) => Session::over(client.forwarding_to(address)).await,
                Err(error) => Err(error),
            };
            if session.as_ref().is_err_and(|error| !error.is_answer()) {
                // That connection is of an earlier boot; this finds the next one.
                Box::pin(self.look(through)).await;
            }
            session.and_then(
                |session| if session.id == *id { Ok(session) } else { Err(another_node()) },
            )
        });
        let mut attempts: FuturesUnordered<_> = attempts.collect();
        let mut last = Err(Error::Unreachable("no control plane forwards to it".into()));
        while last.is_err()
            && let Some(outcome) = attempts.next().await
        {
            last = outcome;
        }
        last
    }
}

fn another_node() -> Error {
    Error::Unreachable("another node has the address".into())
}

impl Post {
    async fn look(&mut self, fleet: &Fleet) -> Observation {
        let outcome = if self.is_forwarded {
            self.through_a_control_plane(fleet).await
        } else {
            self.through_any_line(fleet).await
        };
        self.seen_through = outcome.as_ref().ok().map(|(_, session)| session.clone());
        // Once the node has left its old address, that is anybody's.
        let matters = |line: &&Line| {
            line.has_stranger && (outcome.is_err() || line.address == self.destination)
        };
        match (self.lines.iter().find(matters), outcome) {
            (Some(line), _) => Observation::Stranger(line.address),
            (None, Ok((live, _))) => Observation::Up(live.into()),
            (None, Err(error)) => Observation::Silent(error.to_string()),
        }
    }

    async fn through_a_control_plane(&self, fleet: &Fleet) -> Result<(Live, Session), Error> {
        let addresses: Vec<_> = self.lines.iter().map(|line| line.address).collect();
        let session = fleet.forwarded(&self.id, &addresses).await?;
        Ok((session.live(false).await?, session))
    }

    /// Gives up once every line has failed; one that failed early is retried meanwhile.
    async fn through_any_line<'a>(&'a mut self, fleet: &Fleet) -> Result<(Live, Session), Error> {
        let (id, is_control_plane, count) = (&self.id, self.is_control_plane, self.lines.len());
        let begin = |line: &'a mut Line, delay| async move {
            tokio::time::sleep(delay).await;
            let outcome = Line::look(line, fleet, id, is_control_plane).await;
            (line, outcome)
        };
        let mut attempts: FuturesUnordered<_> =
            self.lines.iter_mut().map(|line| begin(line, Duration::ZERO)).collect();
        let mut errors = BTreeMap::new();
        while let Some((line, outcome)) = attempts.next().await {
            match outcome {
                Ok(seen) => return Ok(seen),
                Err(error) => errors.insert(line.address, error),
            };
            if errors.len() == count {
                break;
            }
            attempts.push(begin(line, REDIAL));
        }
        // Any answer says more than none.
        let most_telling =
            errors.into_values().min_by_key(|error| matches!(error, Error::Unreachable(_)));
        Err(most_telling.unwrap_or(Error::Unreachable("it has no address".into())))
    }
}

impl Line {
    async fn look(
        &mut self,
        fleet: &Fleet,
        id: &NodeId,
        is_control_plane: bool,
    ) -> Result<(Live, Session), Error> {
        let session = match self.open.clone() {
            Some(session) => session,
            None => self.dial(fleet, id).await?,
        };
        let live = session.live(is_control_plane).await.inspect_err(|_| self.open = None)?;
        Ok((live, session))
    }

    async fn dial(&mut self, fleet: &Fleet, id: &NodeId) -> Result<Session, Error> {
        let (computer, target) = (fleet.computer.clone(), self.address.into());
        let task = self.dialling.get_or_insert_with(|| {
            tokio::spawn(async move { Session::open_worker(&computer, &target).await })
        });
        let outcome = task.await.unwrap_or(Err(Error::Broken { call: "the handshake" }));
        self.dialling = None;
        self.has_stranger = match &outcome {
            Ok(session) => !fleet.known.contains(&session.id),
            Err(error) => matches!(error, Error::Foreign),
        };
        self.open = Some(outcome?).filter(|session| session.id == *id);
        self.open.clone().ok_or_else(another_node)
    }
}
