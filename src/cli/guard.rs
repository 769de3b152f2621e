//! What stands between a yes and the first change: the cluster is still as it was shown, and no other
//! reip is at work on it.

use std::path::Path;

use anyhow::anyhow;
use futures::StreamExt;
use jiff::Timestamp;

use super::Stop;
use super::flags::Common;
use crate::cluster::{Activity, Live, Mark, Node};
use crate::drive::{Board, Claim};
use crate::report::screen;
use crate::runbook::Runbook;
use crate::state::State;
use crate::survey::Survey;
use crate::talos::Talosconfig;

/// Asks, and then looks again, since the answer may have taken hours.
pub async fn confirm(common: &Common, question: &str, survey: &Survey) -> Result<(), Stop> {
    common.confirm(question)?;
    if common.yes {
        return Ok(());
    }
    let gist = |live: &Live| {
        (
            live.running,
            live.next_boot(),
            live.addresses.clone(),
            live.etcd.has_data,
            live.etcd.members.clone(),
        )
    };
    let is_as_shown = async |node: &Node| {
        let now = survey.sessions.get(&node.id)?.live(node.is_control_plane()).await;
        now.ok().filter(|now| gist(now) == gist(&node.live))
    };
    let looks = futures::stream::iter(&survey.inventory.nodes)
        .map(async |node| (node, is_as_shown(node).await));
    let mut looks = looks.buffer_unordered(32);
    while let Some((node, same)) = looks.next().await {
        if same.is_none() {
            return Err(Stop::refused(anyhow!(
                "{} has changed or rebooted since the plan was shown, so nothing was changed. Run this command again \
                 for a plan of the cluster as it is now",
                node.name
            )));
        }
    }
    Ok(())
}

pub fn up_to_date(path: &Path, state: &State<Runbook>, mark: Option<&Mark>) -> Result<(), Stop> {
    let Some(mark) = mark.filter(|mark| state.is_behind(mark)) else { return Ok(()) };
    let way_on = match mark.begun == state.begun() && mark.activity != Activity::Finished {
        true => {
            "Go on with that copy. If it is lost, run `reip resume --take-over`, which plans the rest anew"
        }
        false => "Move this file aside, or choose another with --state",
    };
    Err(Stop::refused(anyhow!(
        "{} is out of date, so nothing was changed. The cluster says that {mark}. {way_on}",
        path.display()
    )))
}

/// Marks the cluster as this process's, for running `book` under `state`. `seen` is the mark that the
/// cluster had when it was looked at.
pub async fn claim(
    common: &Common,
    talosconfig: &Talosconfig,
    (state, book): (&State<Runbook>, &Runbook),
    seen: Option<&Mark>,
) -> Result<Claim, Stop> {
    let host = nix::unistd::gethostname().unwrap_or_default();
    let own = Mark {
        begun: state.begun(),
        turn: state.turn.unwrap_or_default(),
        holder: fastrand::u32(..),
        position: state.position(),
        activity: Activity::Running,
        purpose: book.purpose.to_string(),
        computer: host.display().to_string(),
        state_file: std::path::absolute(&common.state)
            .map_err(Stop::refused)?
            .display()
            .to_string(),
        updated: Timestamp::now(),
        is_asked: false,
    };
    // Only a state that is on disk is locked.
    let has_lock = state.turn.is_some();
    let claim = Claim::take(Board::new(&talosconfig.credentials, book), own, seen, has_lock);
    let claim = claim.await.map_err(Stop::refused)?;
    if claim.has_no_room {
        screen::say(
            "The META keys 0x0c to 0x0e are all in use, so this run cannot be marked on the cluster. Make sure that \
             nobody else runs reip on it.",
        );
    }
    Ok(claim)
}
