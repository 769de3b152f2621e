//! What can go wrong in a lab, and when. The same words serve scenario files and the command line.

use std::fmt;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Scenario;
use crate::lab::host::yaml;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    #[serde(rename = "fault")]
    #[arg(value_name = "FAULT")]
    pub kind: Kind,
    /// The machine that it happens to [default: the one that was called]
    #[arg(long)]
    pub node: Option<String>,
    /// The gateway's address, or the one that another machine takes
    #[arg(long)]
    pub address: Option<IpAddr>,

    /// Strike at this point of a call [default: at once]
    #[arg(long)]
    pub when: Option<Point>,
    /// Count only calls of this method
    #[arg(long, ignore_case = true, value_name = "METHOD")]
    pub call: Option<Call>,
    /// Count only calls to this node
    #[arg(long, value_name = "NODE")]
    pub to: Option<String>,
    /// Strike at the Nth such call [default: the first]
    #[arg(long, value_name = "N")]
    pub nth: Option<NonZeroU32>,
    /// Let the call go on, and strike this much later
    #[arg(long, value_name = "SECONDS")]
    pub delay: Option<Seconds>,
    /// End after this long [default: at `reip lab repair`]
    #[arg(long, value_name = "SECONDS")]
    pub lasts: Option<Seconds>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// The call ends in a broken connection, whatever it has done by then
    LostReply,
    /// The call neither goes on nor ends; at the repair, it breaks
    Hang,
    /// The snapshot's stream ends early, with OK
    TruncatedSnapshot,
    /// The call is held, and `reip rehearse` sends reip SIGKILL
    Kill,
    /// The machine loses power until the repair
    PowerCut,
    /// The machine loses power for good
    Death,
    /// The machine reboots unasked
    Reboot,
    /// The machine reaches the operator and its gateway, but no other machine
    Partition,
    /// The machine reaches nothing
    Cut,
    /// The node becomes etcd's leader; if it is, another leads in between
    LeaderChange,
    /// Nothing answers at the gateway's address
    NoGateway,
    /// The gateway answers, but passes nothing on
    NoForwarding,
    /// A control plane of another cluster takes the address
    ForeignTalos,
    /// A host with no open port takes the address
    PlainHost,
    /// Port 2379 is closed to the operator
    EtcdPortClosed,
    /// The disk under $REIP_LAB_WORK_DIR is full
    DiskFull,
}

/// The calls that change something, and the snapshot, under their gRPC names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Call {
    #[value(alias = "apply")]
    #[serde(alias = "apply")]
    ApplyConfiguration,
    #[value(alias = "forfeit")]
    #[serde(alias = "forfeit")]
    EtcdForfeitLeadership,
    #[value(alias = "leave")]
    #[serde(alias = "leave")]
    EtcdLeaveCluster,
    #[value(alias = "RemoveMember")]
    #[serde(alias = "RemoveMember")]
    EtcdRemoveMemberByID,
    #[value(alias = "snapshot")]
    #[serde(alias = "snapshot")]
    EtcdSnapshot,
    #[value(alias = "recover")]
    #[serde(alias = "recover")]
    EtcdRecover,
    #[serde(alias = "bootstrap")]
    Bootstrap,
    #[serde(alias = "reboot")]
    Reboot,
    #[serde(alias = "shutdown")]
    Shutdown,
    #[serde(alias = "reset")]
    Reset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Point {
    /// Before the call takes effect
    Before,
    /// In a Leave, between removing the member and deleting its data; or within a snapshot
    Midway,
    /// After the call took effect, before the reply
    After,
}

impl Point {
    pub fn check(self, call: Option<Call>) -> Result<()> {
        let has_midway = matches!(call, None | Some(Call::EtcdLeaveCluster | Call::EtcdSnapshot));
        ensure!(
            self != Self::Midway || has_midway,
            "only EtcdLeaveCluster and EtcdSnapshot have a midway"
        );
        Ok(())
    }
}

/// A time on the wall clock, which is not scaled.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Seconds(pub Duration);

/// A fault that has happened.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Strike {
    pub fault: Kind,
    pub node: Option<String>,
    pub address: Option<IpAddr>,
    /// The call that triggered it.
    pub at: Option<String>,
    /// Whether it came at a call or after a delay, so that preflight could not have found it.
    pub is_late: bool,
}

impl Kind {
    /// The faults that break a call wait for one, even without `when`.
    fn default_point(self) -> Option<Point> {
        use Kind::*;
        match self {
            LostReply => Some(Point::After),
            Hang => Some(Point::Before),
            TruncatedSnapshot => Some(Point::Midway),
            Kill | PowerCut | Death | Reboot | Partition | Cut | LeaderChange | NoGateway
            | NoForwarding | ForeignTalos | PlainHost | EtcdPortClosed | DiskFull => None,
        }
    }

    pub fn hits_a_node(self) -> bool {
        use Kind::*;
        matches!(self, PowerCut | Death | Reboot | Partition | Cut | LeaderChange)
    }

    pub fn hits_an_address(self) -> bool {
        use Kind::*;
        matches!(self, NoGateway | NoForwarding | ForeignTalos | PlainHost)
    }
}

impl Fault {
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            node: None,
            address: None,
            when: None,
            call: None,
            to: None,
            nth: None,
            delay: None,
            lasts: None,
        }
    }

    /// The point and the method that it waits for, if any.
    pub fn trigger(&self) -> Option<(Point, Option<Call>)> {
        if self.kind == Kind::TruncatedSnapshot {
            return Some((Point::Midway, Some(Call::EtcdSnapshot)));
        }
        Some((self.when.or(self.kind.default_point())?, self.call))
    }

    pub fn check(&self, scenario: &Scenario) -> Result<()> {
        let Self { kind, node, address, when, call, to, nth, delay, .. } = self;
        for name in node.iter().chain(to) {
            ensure!(scenario.has_node(name), "no node is called {name}");
        }
        match self.trigger() {
            Some((point, call)) => point.check(call)?,
            None => {
                ensure!(
                    call.is_none() && to.is_none() && nth.is_none(),
                    "`call`, `to` and `nth` need `when`"
                );
                ensure!(node.is_some() || !kind.hits_a_node(), "{kind} needs `node` or `when`");
            }
        }
        ensure!(
            node.is_none() || kind.hits_a_node(),
            "{kind} takes no `node`; `to` chooses a call"
        );
        ensure!(delay.is_none() || kind.default_point().is_none(), "{kind} takes no `delay`");
        let is_bare = when.is_none() && call.is_none();
        ensure!(
            is_bare || *kind != Kind::TruncatedSnapshot,
            "{kind} takes neither `when` nor `call`"
        );
        if !kind.hits_an_address() {
            ensure!(address.is_none(), "{kind} takes no `address`");
            return Ok(());
        }
        let address = address.with_context(|| format!("{kind} needs `address`"))?;
        let is_gateway = scenario.network_around(address)?.gateway == address;
        let wants_gateway = matches!(kind, Kind::NoGateway | Kind::NoForwarding);
        ensure!(is_gateway || !wants_gateway, "{address} is no gateway");
        Ok(())
    }
}

/// One line of YAML, as in a scenario; the braces may be left out.
impl FromStr for Fault {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        yaml::parse(&if text.starts_with('{') { text.into() } else { format!("{{{text}}}") })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = serde_json::to_value(self).map_err(|_| fmt::Error)?;
        let given = fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let words = given.map(|(key, value)| format!("{key}: {value}").replace('"', ""));
        f.write_str(&words.collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(clap::ValueEnum::to_possible_value(self).ok_or(fmt::Error)?.get_name())
    }
}

impl fmt::Display for Strike {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.fault)?;
        self.node.iter().try_for_each(|node| write!(f, " on {node}"))?;
        self.address.iter().try_for_each(|address| write!(f, " at {address}"))?;
        self.at.iter().try_for_each(|call| write!(f, ", {call}"))
    }
}

impl TryFrom<f64> for Seconds {
    type Error = std::time::TryFromFloatSecsError;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        Duration::try_from_secs_f64(seconds).map(Self)
    }
}

impl From<Seconds> for f64 {
    fn from(seconds: Seconds) -> Self {
        seconds.0.as_millis() as f64 / 1000.0
    }
}

impl FromStr for Seconds {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(text.parse::<f64>()?.try_into()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_reads_back_as_it_is_shown() {
        let text = "fault: power-cut, node: cp1, when: after, call: Reboot, nth: 2, lasts: 1.5";
        assert_eq!(text.parse::<Fault>().unwrap().to_string(), text);
    }

    #[test]
    fn a_fault_that_could_never_strike_is_refused() {
        let scenario = Scenario::load("three-nodes").unwrap();
        for (text, message) in [
            ("fault: death", "needs `node` or `when`"),
            ("fault: death, node: cp9", "no node is called cp9"),
            ("fault: death, node: cp1, call: leave", "need `when`"),
            ("fault: hang, when: midway, call: reboot", "have a midway"),
            ("fault: hang, node: cp1", "takes no `node`"),
            ("fault: hang, lasts: -1", "negative"),
            ("fault: plain-host", "needs `address`"),
            ("fault: plain-host, address: 10.0.0.1", "none of the scenario's networks"),
            ("fault: no-gateway, address: 192.168.10.1", "is no gateway"),
        ] {
            let error = text.parse::<Fault>().and_then(|fault| fault.check(&scenario)).unwrap_err();
            assert!(error.to_string().contains(message), "{text}: {error}");
        }
    }
}
