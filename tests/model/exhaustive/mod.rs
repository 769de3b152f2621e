//! The model check: the real planner and step logic, through every order of events within small
//! bounds. See docs/contributing/model-check.md.

mod check;
mod safe;
mod system;
mod tool;
mod unsafe_plans;
