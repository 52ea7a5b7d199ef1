//! Which agents of a swarm's last run succeeded, and where the others left off.
//!
//! Each swarm has a file of lines, appended as things happen so that it outlasts a killed run:
//!
//! ```text
//! run RUN                    the swarm was started or continued as RUN
//! started DIGEST RUN NAME    the task has a checkpoint under NAME in RUN, if its runner got that far
//! DIGEST                     the task succeeded
//! ```

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use askup_protocol::{Launch, RunId, StateDir};
use askup_runner::Checkpoint;

use crate::error::{Error, IoContext, Result};
use crate::{Plan, Task};

pub struct History {
    file: File,
    /// For each task of the plan, its digest, and its name if it gets a checkpoint.
    tasks: Vec<(String, Option<String>)>,
    is_continuation: bool,
}

impl History {
    /// Opens the history of `plan`'s swarm. With `only_failed`, it marks the tasks that have succeeded as done, and gives
    /// the others their earlier worktrees and conversations.
    pub fn open(state_dir: &StateDir, plan: &mut Plan, only_failed: bool) -> Result<Self> {
        let directory = get_directory(state_dir);
        askup_runner::log::create_private_directory(&directory)?;
        let path = directory.join(hash_bytes(plan.run.name.as_bytes()));
        let digests = compute_digests(&plan.tasks);
        if only_failed {
            let not_run = |_| Error::Invalid(format!("{} has not been run before; leave out --failed", plan.run.name));
            let text = fs::read_to_string(&path).map_err(not_run)?;
            let entries = Entries::parse(&text);
            for (task, digest) in plan.tasks.iter_mut().zip(&digests) {
                task.options.earlier_run = entries.latest_run;
                entries.restore_task(state_dir, task, digest)?;
            }
        }
        let file = File::options().create(true).append(true).mode(0o600).open(&path).with_path("write", &path)?;
        // Pruning skips a locked file.
        drop(file.try_lock_shared());
        let get_checkpoint_name = |Task { spec, options, done_before, .. }: &Task| {
            (!done_before && Checkpoint::is_kept_for(&spec.launch, options)).then(|| spec.name.clone())
        };
        let tasks = digests.into_iter().zip(plan.tasks.iter().map(get_checkpoint_name)).collect();
        Ok(Self { file, tasks, is_continuation: only_failed })
    }

    /// Records that the plan has started as `run`. Only then does a full run replace the previous one's history.
    pub fn record_start(&mut self, run: RunId) {
        if !self.is_continuation {
            drop(self.file.set_len(0));
        }
        let format_line =
            |(digest, name): &(String, Option<String>)| Some(format!("started {digest} {run} {}\n", name.as_ref()?));
        let lines: String = self.tasks.iter().filter_map(format_line).collect();
        if self.file.write_all(format!("run {run}\n{lines}").as_bytes()).is_ok() && !lines.is_empty() {
            drop(self.file.sync_data());
        }
    }

    /// Records that the task at `index` succeeded. If that cannot be written, the task merely runs again.
    pub fn record_success(&mut self, index: usize) {
        if let Some((digest, _)) = self.tasks.get(index) {
            drop(self.file.write_all(format!("{digest}\n").as_bytes()));
        }
    }
}

/// A parsed history file.
#[derive(Default)]
struct Entries<'a> {
    latest_run: Option<RunId>,
    succeeded: HashSet<&'a str>,
    /// Each list is oldest first.
    starts_by_digest: HashMap<&'a str, Vec<(RunId, &'a str)>>,
    starts_by_name: HashMap<&'a str, Vec<(RunId, &'a str)>>,
}

impl<'a> Entries<'a> {
    fn parse(text: &'a str) -> Self {
        let mut entries = Self::default();
        for line in text.lines() {
            if let ["started", digest, run, name] = line.split(' ').collect::<Vec<_>>()[..]
                && let Ok(run) = run.parse()
            {
                entries.starts_by_digest.entry(digest).or_default().push((run, name));
                entries.starts_by_name.entry(name).or_default().push((run, name));
            } else if let Some(run) = line.strip_prefix("run ") {
                entries.latest_run = run.parse().ok();
            } else {
                entries.succeeded.insert(line);
            }
        }
        entries
    }

    fn restore_task(&self, state_dir: &StateDir, task: &mut Task, digest: &str) -> Result<()> {
        task.done_before = self.succeeded.contains(digest);
        let load_latest = |starts: Option<&Vec<(RunId, &'a str)>>| {
            starts?.iter().rev().find_map(|&(run, name)| Some((run, name, Checkpoint::load(state_dir, run, name)?)))
        };
        let same_work = load_latest(self.starts_by_digest.get(digest));
        let is_same_work = same_work.is_some();
        // A list item's name is only its position, so it says nothing about another item.
        let same_name =
            || load_latest(self.starts_by_name.get(task.spec.name.as_str()).filter(|_| !is_list_item(task)));
        let Some((run, name, checkpoint)) = same_work.or_else(same_name).filter(|_| !task.done_before) else {
            return Ok(());
        };
        if Checkpoint::is_in_use(state_dir, run, name) {
            return Err(Error::Invalid(format!(
                "{name} of run {run} is still running; wait for it with `askup wait --run {run}`, or end it with \
                 `askup stop --run {run}`"
            )));
        }
        if is_same_work {
            // It may have finished after its run was killed, or after a follow-up.
            task.done_before = checkpoint.has_succeeded;
            task.options.conversation_id = checkpoint.options.conversation_id;
        }
        if let (Some(worktree), Some(earlier)) = (&mut task.options.worktree, checkpoint.options.worktree) {
            (worktree.id, worktree.into, worktree.is_target_fixed) =
                (earlier.id, earlier.into, earlier.is_target_fixed);
        }
        Ok(())
    }
}

pub(crate) fn get_directory(state_dir: &StateDir) -> PathBuf {
    state_dir.path().join("history")
}

fn is_list_item(task: &Task) -> bool {
    task.options.env.contains_key("ASKUP_ITEM")
}

/// A task keeps its digest if its rules or limits change, or if its item moves within a list.
fn compute_digests(tasks: &[Task]) -> Vec<String> {
    let mut counts: HashMap<String, usize> = HashMap::new();
    let compute_digest = |task @ Task { spec, options, .. }: &Task| {
        let name = spec.agent_type.as_ref().filter(|_| is_list_item(task)).unwrap_or(&spec.name);
        let work: (_, &Launch, _, _, _) = (name, &spec.launch, &spec.prompt, &spec.dir, &options.env);
        let hash = hash_bytes(&serde_json::to_vec(&work).unwrap_or_else(|_| spec.name.clone().into()));
        // A list can hold the same item twice.
        format!("{hash}-{}", counts.entry(hash.clone()).and_modify(|count| *count += 1).or_default())
    };
    tasks.iter().map(compute_digest).collect()
}

fn hash_bytes(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..32].into()
}
