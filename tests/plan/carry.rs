//! Which strategy takes machines that are carried.

use reip::talos_move::commands::Wanted;
use reip::talos_move::plan::{Options, Saved, Strategy};

use crate::site::*;

fn carried(named: Option<Strategy>) -> Options {
    let (strategy, may_choose_strategy) = (named.unwrap_or_default(), named.is_none());
    Options { carry: true, strategy, may_choose_strategy, ..Options::default() }
}

fn strategy(options: Options) -> Option<Strategy> {
    site().with(|site| site.options = options).ready(MOVE).0.runbook.strategy
}

#[test]
fn they_go_together_unless_a_strategy_is_named() {
    assert_eq!(strategy(carried(None)), Some(Strategy::Together));
    assert_eq!(strategy(carried(Some(Strategy::ScaleDown))), Some(Strategy::ScaleDown));
    assert_eq!(strategy(Options { carry: false, ..carried(None) }), Some(Strategy::ScaleDown));
}

#[test]
fn a_saved_plan_keeps_its_strategy() {
    let site = site().with(|site| site.options = carried(Some(Strategy::ScaleDown)));
    let text = serde_json::json!(Saved::of(site.request(MOVE), &site.plan(MOVE))).to_string();
    // Earlier releases have no such field.
    assert!(!text.contains("may_choose"));
    let wanted = Wanted { saved: Saved::parse(&text).map(Result::unwrap), ..Wanted::default() };
    for given in [carried(None), Options { carry: false, ..carried(None) }] {
        assert_eq!(strategy(wanted.options(given).ok().unwrap()), Some(Strategy::ScaleDown));
    }
    assert!(wanted.options(carried(Some(Strategy::Together))).is_err());
}
