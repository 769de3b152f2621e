//! The words in which every step is written, for Talos, Kubernetes and Cluster API alike.
//!
//! A goal returns `Ok` if it holds and otherwise the one thing that brings it closer, so `?` chains
//! goals in the order of a runbook.

use std::convert::Infallible;

use super::{Memory, Verdict};

/// Of an action `A`, an obstacle `O` and, for a step that is not shown everything at once, a query
/// `Q` and a node `N`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision<A, O, Q = Infallible, N = Infallible> {
    /// Add this node to the view and ask again. A step thus looks only at what it needs.
    Look(N),
    /// Likewise, add the answer to this query.
    Read(Q),
    Verdict(Verdict<A, O>),
}

type Goal<T, A, O, Q, N> = Result<T, Decision<A, O, Q, N>>;

impl<A, O, Q, N> From<Goal<(), A, O, Q, N>> for Decision<A, O, Q, N> {
    fn from(goal: Goal<(), A, O, Q, N>) -> Self {
        goal.err().unwrap_or(Self::Verdict(Verdict::Done))
    }
}

pub fn act<T, A, O, Q, N>(action: A) -> Goal<T, A, O, Q, N> {
    Err(Decision::Verdict(Verdict::Act(action)))
}

pub fn wait<T, A, O, Q, N>(obstacle: O) -> Goal<T, A, O, Q, N> {
    Err(Decision::Verdict(Verdict::Wait(obstacle)))
}

pub fn ask<T, A, O, Q, N>(obstacle: O) -> Goal<T, A, O, Q, N> {
    Err(Decision::Verdict(Verdict::Ask(obstacle)))
}

pub fn blocked<T, A, O, Q, N>(obstacle: O) -> Goal<T, A, O, Q, N> {
    Err(Decision::Verdict(Verdict::Blocked(obstacle)))
}

impl<A: PartialEq> Memory<A> {
    /// For an action that leaves no trace in the cluster, and is harmless to repeat.
    pub fn once<T, O, Q, N>(
        &self,
        action: A,
        ready: impl FnOnce() -> Goal<T, A, O, Q, N>,
    ) -> Goal<(), A, O, Q, N> {
        if self.ever_acknowledged(&action) { Ok(()) } else { ready().and(act(action)) }
    }
}
