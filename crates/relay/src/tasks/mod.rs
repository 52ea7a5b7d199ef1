//! Runs a swarm's agents on other hosts.
//!
//! The work queue holds only offers. A host that pulls one claims it from the run itself, which grants each task to
//! one claim, and sends the plan in its reply. So the run is the only arbiter of its tasks, as a leader is of its
//! requests, and an offer that is lost, doubled or replayed can do no harm.

mod branches;
mod budget;
mod dispatch;
mod family;
mod join;
mod news;
mod work;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use askup_protocol::{AgentId, Layer};
use askup_swarm::{Halt, Plan, Progress};
use askup_worktree::PackedWork;
use async_nats::jetstream::stream;
pub use dispatch::{LOST_AFTER, submit};
pub use join::{Terms, join};
use serde::{Deserialize, Serialize};

use crate::call::Stamp;
use crate::error::{Error, Result};
use crate::{PublicKey, keys};

/// An offer that nobody has claimed is made again after this long, and the queue drops it after twice that.
const OFFER_AGAIN: Duration = Duration::from_secs(5);
/// The label of tasks that have none, which every host takes.
const ANY: &str = "any";

fn stream() -> stream::Config {
    let (name, subjects, retention) =
        ("ASKUP_TASKS".into(), vec!["askup.task.>".into()], stream::RetentionPolicy::WorkQueue);
    stream::Config {
        name,
        subjects,
        retention,
        max_age: 2 * OFFER_AGAIN,
        max_bytes: 16 << 20,
        ..stream::Config::default()
    }
}

/// Each person has queues of their own, so that a host pulls only what it would run.
fn queue_subject(person: PublicKey, label: &str) -> String {
    format!("askup.task.{person}.{label}")
}

fn run_subject(person: PublicKey, run: u128) -> String {
    format!("askup.run.{person}.{run:x}")
}

/// Letter case does not tell labels apart.
fn checked_label(label: &str) -> Result<String> {
    let invalid =
        || Error::Invalid(format!("{label:?} is not a label, which is up to 64 letters, digits, `-` and `_`"));
    keys::is_name(label).then(|| label.to_ascii_lowercase()).ok_or_else(invalid)
}

#[derive(Serialize, Deserialize)]
struct Offer {
    run: u128,
    family: usize,
    stamp: Stamp,
}

/// One host's hold on one family. Its id is random.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Claim {
    family: usize,
    id: u128,
}

/// From a host to a run. Either can be sent again without harm.
#[derive(Serialize, Deserialize)]
enum Word {
    Claim(Claim),
    Report(Claim, Report),
}

/// What has happened since the last report. One with nothing in it shows that the host is alive.
#[derive(Default, Serialize, Deserialize)]
struct Report {
    number: u64,
    /// The host's ids for the family's agents.
    agents: Vec<AgentId>,
    news: Vec<Progress>,
    /// The work of the family's tasks, by their index in it.
    packs: Vec<(usize, PackedWork)>,
    end: Option<End>,
}

#[derive(Serialize, Deserialize)]
enum End {
    /// No process is left. An agent whose end was not reported was given up, because the host is leaving.
    Over,
    /// Nothing was started, for this reason.
    Refused(String),
}

#[derive(Serialize, Deserialize)]
struct Assignment {
    plan: Plan,
    /// Commits that the run's host has, so that they need not be sent back.
    known_commits: Vec<String>,
}

/// From a run to a host.
#[derive(Serialize, Deserialize)]
enum Order {
    Take(Box<Assignment>),
    GoOn,
    Halt(Halt),
    /// The claim does not hold, or no longer does.
    Leave,
}

/// Moves each of a plan's paths that is below `from` to the same place below `to`. Between hosts they are relative.
fn move_paths(plan: &mut Plan, from: &Path, to: &Path) {
    let moved = |path: &mut PathBuf| {
        if let Ok(rest) = path.strip_prefix(from) {
            *path = to.join(rest).components().collect();
        }
    };
    let in_layers = |layers: &mut Vec<Arc<Layer>>| {
        for layer in layers.iter_mut().map(Arc::make_mut) {
            layer.directories.iter_mut().chain(&mut layer.protected).for_each(moved);
        }
    };
    plan.run.settings.iter_mut().for_each(moved);
    in_layers(&mut plan.run.layers);
    for task in &mut plan.tasks {
        task.options.sandbox.readable_paths.iter_mut().chain([&mut task.spec.dir]).for_each(moved);
        in_layers(&mut task.spec.layers);
    }
}
