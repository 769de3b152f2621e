//! Moving Talos nodes to other addresses, and recovering when that has gone wrong.
//!
//! [`inspect`] reads a cluster into an [`inventory`]. From that, [`plan`] makes a [`runbook`] of
//! steps. `drive` makes the calls that the steps ask for, and `verify` checks the outcome.
//! [`commands`] puts these together for each command. `inventory`, `plan` and `runbook` are pure.

pub mod commands;
pub(crate) mod drive;
pub mod inspect;
pub mod inventory;
pub mod plan;
pub mod runbook;
mod verify;
