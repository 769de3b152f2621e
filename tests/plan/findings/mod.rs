//! For each finding, a cluster that gives it and nothing else, and a near miss that gives none.

mod causes;
mod cluster;
mod kubernetes;
mod losses;
mod mapping;
mod network;
mod page;
mod proofs;
pub mod recovery;
mod settings;

use reip::model::check::Severity;
use reip::talos_move::plan::Finding;

use crate::site::Site;

/// The findings of the trigger, and those of the near miss.
type Case = [Vec<Finding>; 2];

/// The near miss is the mapping with the first line that the fix names, in which `NEW…` stands
/// for `value`.
fn fixed(site: &Site, mapping: &str, value: &str) -> Case {
    let findings = site.findings(mapping);
    let fix = findings.first().expect("there is no finding").fix().text;
    let line = fix.split('`').nth(1).expect("the fix names no line");
    let line = line.replace("NEW-ADDRESS", value).replace("NEW", value);
    let key = format!("{}: ", line.split_once(": ").unwrap().0);
    let others: Vec<_> = mapping.lines().filter(|other| !other.starts_with(&key)).collect();
    [findings, site.findings(&format!("{}\n{line}", others.join("\n")))]
}

#[track_caller]
fn check(kind: &str, [triggered, near_miss]: Case) {
    let kinds: Vec<_> = triggered.iter().map(kind_of).collect();
    assert!(!kinds.is_empty() && kinds.iter().all(|own| *own == kind), "{triggered:#?}");
    assert_eq!(near_miss, [], "the near miss");
}

macro_rules! cases {
    ($($kind:ident => $module:ident::$case:ident,)* ; $($unplanned:ident),*) => {
        /// Stops compiling when a finding is added without a case.
        fn kind_of(finding: &Finding) -> &'static str {
            match finding {
                $(Finding::$kind { .. } => stringify!($kind),)*
                $(Finding::$unplanned { .. })|* => panic!("the planner gave {finding:?}"),
            }
        }

        $(#[test]
        fn $case() {
            check(stringify!($kind), $module::$case());
        })*

        const CASES: &[fn() -> Case] = &[$($module::$case),*];
        const KINDS: &[&str] = &[$(stringify!($kind),)* $(stringify!($unplanned)),*];
    };
}

cases! {
    Unreachable => cluster::unreachable,
    NoQuorum => cluster::no_quorum,
    Unhealthy => cluster::unhealthy,
    Learner => cluster::learner,
    MembersDiffer => cluster::members_differ,
    RenamedMember => cluster::renamed_member,
    StalePeerUrl => cluster::stale_peer_url,
    DuplicateName => cluster::duplicate_name,
    Alarm => cluster::alarm,
    AlarmsUnknown => cluster::alarms_unknown,
    PinnedEtcdFlag => cluster::pinned_etcd_flag,
    PendingConfig => cluster::pending_config,
    PossibleTry => cluster::possible_try,
    Omni => cluster::omni,
    ClusterApi => cluster::cluster_api,
    UnknownVersion => cluster::unknown_version,
    Late => cluster::late,
    Container => cluster::container,
    Unfinished => cluster::unfinished,
    DiskSpace => cluster::disk_space,
    WorkersUncertain => cluster::workers_uncertain,
    NoDirectEtcd => cluster::no_direct_etcd,

    UnknownAddress => mapping::unknown_address,
    UnknownRange => mapping::unknown_range,
    UnknownPatch => mapping::unknown_patch,
    TwoPatches => mapping::two_patches,
    DoesNotFit => mapping::does_not_fit,
    PrefixChanges => mapping::prefix_changes,
    Collision => mapping::collision,
    HeldByNode => mapping::held_by_node,
    Overlap => mapping::overlap,
    VipOverlap => mapping::vip_overlap,
    NeedsSpare => mapping::needs_spare,
    BadSpare => mapping::bad_spare,
    Unsuited => mapping::unsuited,
    Occupied => mapping::occupied,
    FixedAddress => mapping::fixed_address,
    ClusterRange => mapping::cluster_range,
    Unwritable => mapping::unwritable,

    NotAHost => network::not_a_host,
    InsideClusterRange => network::inside_cluster_range,
    SharedAddress => network::shared_address,
    AddressMissing => network::address_missing,
    Renames => network::renames,
    OffLink => network::off_link,
    LeftBehind => network::left_behind,
    StillNamed => network::still_named,
    InheritedServer => network::inherited_server,
    DeadEndpoint => network::dead_endpoint,
    ForeignEndpoint => network::foreign_endpoint,
    Blackholed => network::blackholed,
    FilterMatchesNothing => network::filter_matches_nothing,
    FilterChoosesOther => network::filter_chooses_other,
    Disconnected => network::disconnected,
    LockedOut => network::locked_out,
    OperatorUnknown => network::operator_unknown,
    NoRoute => network::no_route,
    NoAnswer => network::no_answer,
    Proxied => network::proxied,
    Untried => network::untried,
    CannotLeave => network::cannot_leave,

    EndsDhcp => settings::ends_dhcp,
    OnTwoLinks => settings::on_two_links,
    ParentDown => settings::parent_down,
    Vlan => settings::vlan,
    VipOffLink => settings::vip_off_link,
    VipTaken => settings::vip_taken,
    InheritedGateway => settings::inherited_gateway,
    KernelArguments => settings::kernel_arguments,
    Families => settings::families,

    KubernetesDown => kubernetes::kubernetes_down,
    ForeignNodes => kubernetes::foreign_nodes,
    RangeUnfit => kubernetes::range_unfit,
    WorkloadOutage => kubernetes::workload_outage,
    InBalancerPool => kubernetes::in_balancer_pool,
    CephMonitors => kubernetes::ceph_monitors,
    Leftovers => kubernetes::leftovers,
    ServiceAddress => kubernetes::service_address,
    Managed => kubernetes::managed,
    Suspends => kubernetes::suspends,
    DivergingLinks => kubernetes::diverging_links,
    SpentBudgets => kubernetes::spent_budgets,
    AllReplicasDown => kubernetes::all_replicas_down,
    Immutable => kubernetes::immutable,
    BarePods => kubernetes::bare_pods,
    EmptyDir => kubernetes::empty_dir,
    CannotStop => kubernetes::cannot_stop,
    OneByOne => kubernetes::one_by_one,
    Webhooks => kubernetes::webhooks,
    Unscanned => kubernetes::unscanned,

    HasOverlay => cluster::has_overlay,
    KeepsMembers => network::keeps_members,
    Taken => recovery::taken,
    Apart => recovery::apart,
    Unfenced => recovery::unfenced,
    FencedButUp => recovery::fenced_but_up,
    SetsAside => recovery::sets_aside,
    NoDataOn => recovery::no_data_on,
    GoesOnAlone => recovery::goes_on_alone,
    ChangedSince => recovery::changed_since,
    Split => recovery::split,
    NotAboutAddresses => recovery::not_about_addresses,
    NoData => recovery::no_data,
    Unmatched => recovery::unmatched,
    Arrived => causes::arrived,
    Contradicted => causes::contradicted,
    NoTime => causes::no_time,
    NameTaken => causes::name_taken,
    Unreached => causes::unreached,
    EndpointGone => causes::endpoint_gone,
    VipGone => causes::vip_gone,
    Proposed => causes::proposed,
    SecondNodes => causes::second_nodes,
    Leased => causes::leased,
    GatewayGone => causes::gateway_gone,
    StillToMove => causes::still_to_move,
    NotOriginal => recovery::not_original,
    // The commands add these, from what nodes and files answer.
    ; Rejected, SilentEndpoint, NotAsSaved, ScalesDown, ObjectRefused, Loses, Unsaved, ForeignSnapshot, Drops, SnapshotHasMore
}

fn words(finding: &Finding) -> String {
    let severity: Severity = finding.severity();
    format!("{severity:?}: {finding}\n  {}\n", finding.fix().text)
}

#[test]
fn the_words_of_every_finding() {
    let all: String = CASES.iter().flat_map(|case| case()[0].first().map(words)).collect();
    crate::reports::snapshot("findings", &all);
}

/// One of each kind.
fn examples() -> Vec<Finding> {
    CASES.iter().map(|case| case()[0][0].clone()).chain(page::of_the_commands()).collect()
}
