//! What the person asked `askup run` for. It is saved with the run, so that `askup resume` can ask for it again.

use std::collections::BTreeSet;
use std::fs;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use askup_protocol::record::LeaderOptions;
use askup_protocol::{AgentSpec, Budget, Launch, RunId, RunSpec, StateDir};
use serde::{Deserialize, Serialize};

use crate::error::{Error, IoContext, Result};
use crate::{PARALLEL_ITEMS, Plan, PromptTask, Swarm, Task, for_each_item};

const FILE_NAME: &str = "request.json";

/// Where a run's agents are defined.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RunSource {
    /// A swarm file, relative to [`RunRequest::directory`].
    File(PathBuf),
    /// One plain command for each item.
    Command(Vec<String>),
    Prompt(Box<PromptTask>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunRequest {
    /// The working directory of `askup run`.
    pub directory: PathBuf,
    pub source: RunSource,
    /// The lines of `--each`.
    pub items: Option<Vec<String>>,
    /// This and the next two fields override the swarm file.
    pub parallel: Option<NonZeroU32>,
    pub unattended_timeout: Option<Duration>,
    /// For the whole run.
    pub budget: Budget,
    pub policy: LeaderOptions,
}

impl RunRequest {
    /// Reads the source, and applies the overrides.
    pub fn build_swarm(&self) -> Result<Swarm> {
        let mut swarm = match &self.source {
            RunSource::File(path) if path == Path::new("-") => Swarm::read(path, self.items.as_deref())?,
            RunSource::File(path) => Swarm::read(&self.directory.join(path), self.items.as_deref())?,
            RunSource::Command(argv) => Swarm { plan: self.build_command_plan(argv)?, ..Swarm::default() },
            RunSource::Prompt(task) => Swarm { plan: task.build_plan(&self.directory)?, ..Swarm::default() },
        };
        let (run, policy) = (&mut swarm.plan.run, self.policy.clone());
        run.parallel = self.parallel.map(u32::from).or(run.parallel);
        run.settings.extend(policy.settings);
        run.layers.extend(policy.layers);
        (run.mode, run.allow_bypass) = (policy.mode, policy.allow_bypass);
        run.budget.max_tokens = self.budget.max_tokens.or(run.budget.max_tokens);
        run.budget.max_cost_micros = self.budget.max_cost_micros.or(run.budget.max_cost_micros);
        for task in &swarm.plan.tasks {
            askup_runner::check_vendor(&task.spec, &task.options, self.budget.max_cost_micros.is_some())?;
        }
        swarm.unattended_timeout = self.unattended_timeout.or(swarm.unattended_timeout);
        Ok(swarm)
    }

    /// Saves this request in the directory of `run`.
    pub fn save(&self, state_dir: &StateDir, run: RunId) -> Result<()> {
        let path = state_dir.run_dir(run).join(FILE_NAME);
        let result = serde_json::to_vec(self).map_err(std::io::Error::from).and_then(|bytes| fs::write(&path, bytes));
        Ok(result.with_path("write", &path)?)
    }

    /// Loads the request of `run`, or else of the latest run that was started in `directory` or one of its ancestors.
    pub fn load(state_dir: &StateDir, run: Option<RunId>, directory: &Path) -> Result<Self> {
        let load_run = |run: RunId| -> Option<Self> {
            serde_json::from_slice(&fs::read(state_dir.run_dir(run).join(FILE_NAME)).ok()?).ok()
        };
        if let Some(run) = run {
            return load_run(run).ok_or_else(|| {
                Error::Invalid(format!("run {run} was not started by `askup run`, or has been pruned"))
            });
        }
        let runs: BTreeSet<RunId> = askup_runner::log::list_runs(state_dir).collect();
        let request =
            runs.into_iter().rev().filter_map(load_run).find(|request| directory.starts_with(&request.directory));
        request.ok_or_else(|| Error::Invalid(format!("no run was started in {}; name a run", directory.display())))
    }

    fn build_command_plan(&self, argv: &[String]) -> Result<Plan> {
        let name = format!("{}: {}", self.directory.display(), argv.join(" "));
        let template = Task::new(AgentSpec::new("task", Launch::Command(argv.into()), &self.directory));
        let tasks = for_each_item(&template, self.items.as_deref().unwrap_or_default()).map_err(Error::Invalid)?;
        Ok(Plan { run: RunSpec { name, parallel: Some(PARALLEL_ITEMS), ..RunSpec::default() }, tasks })
    }
}
