//! One seed, one history: a cluster, the kinds of trouble that it meets, and commands in any order.

use std::time::Duration;

use fastrand::Rng;
use reip::talos_move::plan::{Options, Strategy};

use super::faults::{Fault, Nodes};
use super::operator::{Moment, Operator};
use super::site::{Defect, Pace};
use crate::scenario::Scenario;
use crate::world::{Power, name_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trouble {
    Kill,
    Interrupt,
    /// The process sleeps, while another operator goes on with a copy of the state.
    Sleep,
    LostState,
    StaleState,
    LostReply,
    PowerCut,
    Death,
    Return,
    SlowStart,
    Partition,
    Heal,
    Reset,
    Bootstrap,
    FailedCopy,
    ReadOnlyMeta,
}

use Trouble::*;

/// Most histories have only a few kinds, which then meet each other more often.
const KINDS: [&[Trouble]; 12] = [
    &[Kill, Kill, Interrupt],
    &[Kill, LostReply],
    &[Sleep],
    &[Sleep, ReadOnlyMeta],
    &[Kill, LostState, StaleState],
    &[PowerCut],
    &[Death],
    &[Death, Return, Return],
    &[SlowStart, Heal],
    &[Partition, Partition, Heal],
    &[Reset, Bootstrap],
    &[Bootstrap, FailedCopy],
];

/// Troubles that tend to follow each other, and the commands that an operator then reaches for. A
/// history of four or five such turns is too rare to come about by chance alone.
const CHAINS: [(&[Trouble], &[&str]); 4] = [
    (&[Death, Return, Partition], &["rescue", "rescue --rebuild"]),
    (&[Partition, Bootstrap], &["rescue --data-from", "rescue --data-from", "rescue"]),
    (&[Death, PowerCut], &["resume"]),
    (&[SlowStart, Heal], &["resume"]),
];

pub struct History {
    pub operator: Operator,
    random: Rng,
    troubles: Vec<Trouble>,
    old_copy: Option<std::path::PathBuf>,
    is_a_chain: bool,
}

impl History {
    pub fn draw(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let members = random.choice([1, 2, 2, 3, 3, 3, 3, 3, 3, 5]).unwrap();
        let mut chance = |in_ten| random.u8(..10) < in_ten;
        let (is_routed, carry) = (chance(3), chance(1));
        let strategy = match () {
            _ if is_routed && !carry && members >= 3 && chance(6) => Strategy::Rolling,
            _ if chance(2) => Strategy::Together,
            _ => Strategy::ScaleDown,
        };
        let scenario = Scenario {
            workers: usize::from(members < 5 && chance(3)),
            options: Options { strategy, carry, ..Options::default() },
            has_vip: chance(2),
            has_init: chance(1),
            has_etcd_subnet: chance(2),
            is_routed,
            ..Scenario::new(members, 0)
        };
        let pace = Pace {
            writes: chance(6).then_some(Duration::from_secs(20)),
            talos: random.choice(["v1.10.0", "v1.12.6", "v1.12.6", "v1.13.9"]).unwrap(),
            latency: Duration::from_millis(random.u64(100..500)),
            boot: Duration::from_secs(random.u64(3..12)),
        };
        let kinds = Vec::from_iter((0..random.u8(2..5)).map(|_| random.choice(KINDS).unwrap()));
        let operator = Operator::new(scenario, pace, random.u64(..));
        let Scenario { workers, has_vip, has_init, has_etcd_subnet, .. } = scenario;
        operator.site.now().tell(format_args!(
            "{members} members, {workers} workers, {strategy}, carry {carry}, routed {is_routed}, VIP {has_vip}, \
             init {has_init}, etcd subnet {has_etcd_subnet}, {pace:?}"
        ));
        Self {
            operator,
            random,
            troubles: kinds.concat(),
            old_copy: None,
            is_a_chain: seed % 4 == 3,
        }
    }

    pub async fn unfold(&mut self) {
        if self.is_a_chain { self.follow_a_chain().await } else { self.wander().await }
    }

    /// The control planes fall into two groups, such as two racks, and each trouble strikes one.
    async fn follow_a_chain(&mut self) {
        let (troubles, commands) = self.random.choice(CHAINS).unwrap();
        let all: Nodes = (1 << self.operator.scenario.members) - 1;
        let rack = self.random.u8(1..all.max(2));
        if commands.contains(&"resume") {
            let (mut running, changes) =
                (self.operator.start("apply MAPPING"), self.random.usize(1..16));
            self.operator.wait(&mut running, Moment::after(changes)).await;
        }
        for (turn, trouble) in troubles.iter().enumerate() {
            let nodes = self.random.choice([rack, all & !rack]).unwrap();
            let is_usual = self.random.u8(..4) > 0;
            self.strike_at(*trouble, nodes, is_usual);
            self.operator.pause(60).await;
            if turn + 1 == troubles.len() || self.random.u8(..3) > 0 {
                let words = self.random.choice(commands).unwrap();
                let words = self.complete(words, true);
                self.operator.run(&words).await;
            }
        }
    }

    async fn wander(&mut self) {
        let (random, scenario) = (&mut self.random, self.operator.scenario);
        if random.u8(..10) == 0 && !scenario.options.carry {
            self.operator.suffer(Fault::MovedByHand);
            self.operator.pause(30).await;
        } else if random.bool() {
            self.command("apply MAPPING".into()).await;
        }
        for _ in 0..self.random.u8(1..4) {
            for _ in 0..self.random.u8(..4) {
                let trouble = self.trouble();
                self.strike(trouble);
                self.operator.pause(self.random.choice([0, 5, 40, 40]).unwrap()).await;
            }
            self.operator.do_tasks().await;
            let words = self.choose();
            self.command(words).await;
            if self.operator.site.now().ledger.broken.is_some() {
                return;
            }
        }
    }

    fn trouble(&mut self) -> Trouble {
        *self.random.choice(&self.troubles).unwrap()
    }

    /// One control plane, several, or all machines.
    fn nodes(&mut self) -> Nodes {
        let members = self.operator.scenario.members;
        match self.random.u8(..5) {
            0 => Nodes::MAX,
            1 | 2 => self.random.u8(1..1 << members),
            _ => 1 << self.random.usize(..members),
        }
    }

    fn strike(&mut self, trouble: Trouble) {
        let (nodes, coin) = (self.nodes(), self.random.bool());
        self.strike_at(trouble, nodes, coin);
    }

    /// The coin chooses between two forms of a trouble.
    fn strike_at(&mut self, trouble: Trouble, nodes: Nodes, coin: bool) {
        let fault = match trouble {
            Kill | Interrupt | Sleep => return self.operator.take_snapshot(),
            LostState => return self.operator.lose_state(),
            StaleState => {
                let copy = self.old_copy.take();
                self.old_copy = Some(self.operator.copy_folder());
                let Some(copy) = copy else { return };
                self.operator.site.now().tell("an old copy of the state is used");
                return self.operator.folder = copy;
            }
            LostReply => Fault::LostReply,
            PowerCut => Fault::PowerCut(nodes),
            Death => Fault::PowerOff(nodes),
            Return if coin != self.is_a_chain => Fault::PowerOn,
            Return => Fault::PowerOnWiped,
            SlowStart => Fault::SlowStart(nodes),
            Partition => Fault::Partition { side: nodes, with_operator: coin },
            Heal => Fault::Heal,
            Reset => Fault::Reset(nodes),
            Bootstrap => Fault::Bootstrap(nodes),
            FailedCopy if coin => Fault::Defect(nodes, Defect::CopyFails),
            FailedCopy => Fault::Defect(nodes, Defect::CopyIsCutShort),
            ReadOnlyMeta if coin => Fault::Defect(Nodes::MAX, Defect::MetaIsReadOnly),
            ReadOnlyMeta => Fault::Defect(nodes, Defect::MetaIsReadOnly),
        };
        self.operator.suffer(fault);
    }

    /// What the last stop has advised, or whatever comes to mind at three in the morning.
    fn choose(&mut self) -> String {
        let advised = self.operator.advised();
        if let Some(words) = self.random.choice(advised).filter(|_| self.random.u8(..3) == 0) {
            return words;
        }
        let with_state = [
            "resume",
            "resume",
            "resume",
            "resume",
            "rollback",
            "restore",
            "status",
            "resume --take-over",
            "resume --fallback restore",
        ];
        let always = [
            "rescue",
            "rescue",
            "rescue --rebuild",
            "rescue --data-from",
            "apply MAPPING",
            "restore --snapshot FILE",
            "rescue -n 192.168.1.96/28,192.168.10.0/29",
        ];
        let with_state = with_state.into_iter().filter(|_| self.operator.has_state());
        let words = self.random.choice(Vec::from_iter(with_state.chain(always))).unwrap();
        self.complete(words, false)
    }

    /// Names a node where the command wants one, and mostly fences the machines that are off.
    fn complete(&mut self, words: &str, always_fences: bool) -> String {
        let (mut words, site) = (words.to_owned(), self.operator.site.now());
        if words.ends_with("--data-from") {
            words += &format!(" {}", name_of(self.random.usize(..self.operator.scenario.members)));
        }
        let takes_fences = !words.starts_with("apply") && words != "status";
        if takes_fences && (always_fences || self.random.u8(..3) > 0) {
            let is_off = |node: &usize| site.world.machines[*node].power == Power::Cut;
            words.extend(
                site.world.nodes().filter(is_off).map(|it| format!(" --fenced {}", name_of(it))),
            );
        }
        words
    }

    async fn command(&mut self, words: String) {
        let mut running = self.operator.start(&words);
        for _ in 0..self.random.u8(..3) {
            let most = self.random.choice([2, 6, 20]).unwrap();
            let then = Duration::from_millis(self.random.choice([0, 0, 700, 5000]).unwrap());
            let moment = Moment::After { changes: self.random.usize(1..=most), then };
            if self.operator.wait(&mut running, moment).await.is_some() {
                return;
            }
            match self.trouble() {
                Kill | LostState => {
                    self.operator.last = None;
                    return self.operator.site.now().tell("reip is killed");
                }
                Interrupt => {
                    self.operator.site.now().tell("Ctrl-C");
                    running.process.interrupt.cancel();
                }
                Sleep => {
                    self.operator.site.now().tell("reip's computer goes to sleep");
                    self.operator.folder = self.operator.copy_folder();
                    let other = self.random.choice(["resume", "resume", "rollback"]).unwrap();
                    self.operator.run(other).await;
                    self.operator.do_tasks().await;
                    self.operator.site.now().tell("the first reip wakes");
                }
                StaleState => self.old_copy = Some(self.operator.copy_folder()),
                trouble => self.strike(trouble),
            }
        }
        self.operator.wait(&mut running, Moment::End).await;
    }
}
