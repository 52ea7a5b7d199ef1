//! What is stored of an agent so that another runner can continue it. It holds no secret.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use askup_protocol::{AgentId, AgentSpec, Launch, RunId, StateDir};
use serde::{Deserialize, Serialize};

use crate::error::{IoContext, Result};
use crate::{Options, Origin, RunnerSpec};

/// The contents of `NAME.checkpoint` in a run's directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub id: AgentId,
    pub origin: Origin,
    /// The agent's options with its latest conversation id, and without the variables in `omitted_variables`.
    pub options: Options,
    /// The names of the entries of [`Options::env`] whose values look like secrets.
    pub omitted_variables: Vec<String>,
    /// A shell command that opens the conversation in the vendor's own interface.
    pub open_command: Option<String>,
    pub has_succeeded: bool,
    /// The specification of an agent that another agent spawned, which no swarm file has.
    pub spawned_spec: Option<AgentSpec>,
}

impl Checkpoint {
    /// Returns whether an agent has state to continue from: a conversation or a worktree.
    pub fn is_kept_for(launch: &Launch, options: &Options) -> bool {
        matches!(launch, Launch::Vendor { .. }) || options.worktree.is_some()
    }

    /// Returns `None` if the agent `name` of `run` has no readable checkpoint.
    pub fn load(state_dir: &StateDir, run: RunId, name: &str) -> Option<Self> {
        serde_json::from_slice(&fs::read(get_path(state_dir, run, name, "checkpoint")).ok()?).ok()
    }

    /// Returns the children that the agent `parent` spawned in `run`, and that neither succeeded nor still run.
    pub fn list_unfinished_children(state_dir: &StateDir, run: RunId, parent: &str) -> Vec<(AgentSpec, Options)> {
        let paths = fs::read_dir(state_dir.run_dir(run)).into_iter().flatten().flatten().map(|entry| entry.path());
        let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "checkpoint"));
        let checkpoints = paths.filter_map(|path| serde_json::from_slice::<Self>(&fs::read(path).ok()?).ok());
        let unfinished = checkpoints.filter(|checkpoint| !checkpoint.has_succeeded);
        let children = unfinished.filter_map(|checkpoint| Some((checkpoint.spawned_spec?, checkpoint.options)));
        children
            .filter(|(spec, _)| spec.parent.as_deref() == Some(parent) && !Self::is_in_use(state_dir, run, &spec.name))
            .collect()
    }

    /// Returns whether a runner of the agent `name` of `run` is alive. It needs no leader.
    pub fn is_in_use(state_dir: &StateDir, run: RunId, name: &str) -> bool {
        File::open(get_path(state_dir, run, name, "lock")).is_ok_and(|file| file.try_lock().is_err())
    }
}

/// Keeps one agent's checkpoint up to date, and marks it as in use until it is dropped.
pub(crate) struct CheckpointWriter {
    path: PathBuf,
    checkpoint: Checkpoint,
    _lock: File,
}

impl CheckpointWriter {
    pub fn create(state_dir: &StateDir, spec: &RunnerSpec) -> Result<Self> {
        let lock_path = get_path(state_dir, spec.run, &spec.agent.name, "lock");
        let lock = File::create(&lock_path).and_then(|file| file.lock_shared().map(|()| file));
        let mut options = spec.options.clone();
        let is_secret = |name: &String, value: &mut String| askup_text::holds_secret(&format!("{name}={value}"));
        let omitted_variables = options.env.extract_if(.., is_secret).map(|(name, _)| name).collect();
        let mut writer = Self {
            path: get_path(state_dir, spec.run, &spec.agent.name, "checkpoint"),
            checkpoint: Checkpoint {
                id: spec.id,
                origin: spec.origin,
                options,
                omitted_variables,
                open_command: None,
                has_succeeded: false,
                spawned_spec: (spec.origin == Origin::SpawnedByAgent).then(|| spec.agent.clone()),
            },
            _lock: lock.with_path("lock", &lock_path)?,
        };
        writer.update(|_| {})?;
        Ok(writer)
    }

    /// Applies `change`, and replaces the file atomically and durably.
    pub fn update(&mut self, change: impl FnOnce(&mut Checkpoint)) -> Result<()> {
        change(&mut self.checkpoint);
        let write_file = || -> io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(&self.path))?;
            file.write_all(&serde_json::to_vec(&self.checkpoint)?)?;
            file.as_file().sync_data()?;
            file.persist(&self.path)?;
            Ok(())
        };
        write_file().with_path("write", &self.path)
    }
}

fn get_path(state_dir: &StateDir, run: RunId, name: &str, extension: &str) -> PathBuf {
    state_dir.agent_log(run, name).with_extension(extension)
}
