//! The commands that work on settings alone, with no leader.

pub mod check;
pub mod init;
pub mod rules;
pub mod schema;
pub mod trust;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context as _;
use askup_policy::{Judge, Store};
use askup_terms::{Context, Destination, Scope};

use crate::flags::PolicyFlags;
use crate::output;

/// A settings file that askup writes.
#[derive(Clone, Copy, clap::ValueEnum)]
enum File {
    /// .askup/settings.local.json, which is kept out of git
    Local,
    /// .askup/settings.json, which is shared with the project
    Project,
    /// Your own settings, for all projects
    User,
}

impl From<File> for Destination {
    fn from(file: File) -> Self {
        match file {
            File::Local => Self::LocalSettings,
            File::Project => Self::ProjectSettings,
            File::User => Self::UserSettings,
        }
    }
}

fn here() -> anyhow::Result<PathBuf> {
    std::env::current_dir().context("cannot find the current directory")
}

/// The judge of calls made in the current directory. What is wrong with its settings goes to standard error.
fn judge_here(store: &Store, flags: &PolicyFlags) -> anyhow::Result<Arc<Judge>> {
    let options = flags.resolve()?;
    let scope = Scope { dir: here()?, settings: options.settings, layers: options.layers };
    let judge = store.judge(&Context::single(scope, options.mode))?;
    for problem in judge.problems() {
        output::say(problem.to_string());
    }
    if let Some(mode) = options.mode.filter(|mode| *mode != judge.mode()) {
        output::say(format!("{mode} mode is switched off or lacks a classifier, so {} mode applies", judge.mode()));
    }
    Ok(judge)
}
