//! Runs the machine's queries against the real system.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use askup_classifier::Classifiers;
use askup_hooks::Runner;
use askup_os::process_table::{self, ProcessId};
use askup_policy::{Disk, Store};
use askup_protocol::record::Process;
use askup_protocol::{Code, Context, Fault, Scope};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use super::delivery::Outbox;
use super::file_watch::WatchEvent;
use super::snapshots::{Snapshot, Snapshots};
use crate::evaluation::{self, to_settings_fault};
use crate::machine::Input;
use crate::machine::query::{Ancestry, LoadedPolicy, Query, QueryId, QueryOutput, TraceProcess};

const MAX_TRACE_RETRIES: usize = 20;
const TRACE_RETRY_DELAY: Duration = Duration::from_millis(10);

/// What the leader's thread shares with the pool and the file watcher.
pub(super) struct Executor {
    pub snapshots: Snapshots,
    pub hooks: Runner,
    pub classifiers: Classifiers,
    inputs: UnboundedSender<Input>,
    watch_events: mpsc::Sender<WatchEvent>,
    secret_variables: Mutex<BTreeSet<String>>,
    space_warning: Mutex<Option<String>>,
    may_have_new_problems: AtomicBool,
}

pub(super) fn to_process_id(Process { pid, start_ticks }: Process) -> ProcessId {
    ProcessId { pid, start_ticks }
}

impl Executor {
    pub fn new(
        store: Store,
        hooks: Runner,
        inputs: UnboundedSender<Input>,
        watch_events: mpsc::Sender<WatchEvent>,
    ) -> Self {
        let (snapshots, may_have_new_problems) = (Snapshots::new(store), AtomicBool::new(true));
        let (classifiers, secret_variables, space_warning) = Default::default();
        Self {
            snapshots,
            hooks,
            classifiers,
            inputs,
            watch_events,
            secret_variables,
            space_warning,
            may_have_new_problems,
        }
    }

    /// Hands `input` to the machine, from any thread.
    pub fn send_input(&self, input: Input) {
        drop(self.inputs.send(input));
    }

    /// Call it after the store has been told of a change to a file.
    pub fn announce_settings_change(&self) {
        self.snapshots.invalidate();
        self.may_have_new_problems.store(true, Ordering::SeqCst);
        self.send_input(Input::SettingsChanged);
    }

    pub fn set_space_warning(&self, warning: Option<String>) {
        *self.space_warning.lock() = warning;
        self.may_have_new_problems.store(true, Ordering::SeqCst);
        self.send_input(Input::Tick);
    }

    /// Returns what front ends must show, if that may have changed since the last call. Does no I/O.
    pub fn take_problems(&self) -> Option<Vec<String>> {
        self.may_have_new_problems.swap(false, Ordering::SeqCst).then(|| {
            let problems = self.snapshots.store().problems();
            self.space_warning.lock().iter().cloned().chain(problems.iter().map(ToString::to_string)).collect()
        })
    }

    /// Keeps the leader's own credentials from hooks and agents. A run asks what to hide before any call is evaluated.
    pub fn hide_credentials(&self, flag_files: &[PathBuf]) {
        let scope = Scope { dir: "/".into(), settings: flag_files.to_vec(), layers: Vec::new() };
        drop(self.load_snapshot(&Arc::new(Context::single(scope, None))));
        if let Ok(app) = self.snapshots.store().app_settings(flag_files) {
            app.telegram.inspect(|chat| self.hide_variable(&chat.token_env));
            app.telemetry.and_then(|export| export.headers_env).inspect(|name| self.hide_variable(name));
        }
    }

    fn hide_variable(&self, name: &str) {
        self.hooks.hide_variable(name);
        self.secret_variables.lock().insert(name.into());
    }

    pub fn list_secret_variables(&self) -> Vec<String> {
        self.secret_variables.lock().iter().cloned().collect()
    }

    /// Returns the project whose share of the pool runs `query`. Queries about processes have a share of their own.
    pub fn get_project(&self, query: &Query) -> Arc<Path> {
        match query {
            Query::Evaluate(query) => self.snapshots.get_project(&query.context),
            Query::LoadPolicy(query) => self.snapshots.get_project(&query.0),
            Query::SaveSettings(query) => query.0.first().map_or(Path::new("/"), |(dir, _)| dir).into(),
            Query::Validate(query) => query.agents.first().map_or(Path::new("/"), |spec| &spec.dir).into(),
            Query::TraceProcess(_) | Query::CheckProcess(_) | Query::ReadStatus(_) => Path::new("/proc").into(),
        }
    }

    /// Runs `query` if that cannot block and takes little time, which saves two hand-offs between threads.
    pub fn run_without_blocking(&self, query: &Query) -> Option<Result<QueryOutput, Fault>> {
        let Query::Evaluate(query) = query else { return None };
        let judge = self.snapshots.get(&query.context)?.judge;
        let result = contain_panic(|| evaluation::evaluate_without_blocking(query, &judge, &self.hooks).transpose());
        Some(result.transpose()?.map(QueryOutput::Evaluate))
    }

    /// Runs `query` and hands the result to the machine. It may block. `connection` is that of a trace.
    pub fn run(&self, id: QueryId, query: Query, connection: Option<Arc<Outbox>>) {
        let result = contain_panic(|| self.compute_output(&query, connection.as_deref()));
        // The machine changes a request in place if nothing else refers to it.
        drop(query);
        self.send_input(Input::QueryCompleted(id, result));
    }

    fn compute_output(&self, query: &Query, connection: Option<&Outbox>) -> Result<QueryOutput, Fault> {
        Ok(match query {
            Query::TraceProcess(query) => {
                let ancestry = trace_with_retries(query)?;
                // The trace proves nothing if the id had passed to another process by then.
                if connection.is_none_or(|connection| process_table::has_peer_exited(&connection.socket)) {
                    return Err(Fault::new(Code::NotPermitted, "the process that connected has exited"));
                }
                QueryOutput::TraceProcess(ancestry)
            }
            Query::CheckProcess(query) => QueryOutput::CheckProcess(process_table::is_running(to_process_id(query.0))),
            Query::Evaluate(query) => {
                let judge = self.load_snapshot(&query.context)?.judge;
                let spawn_policy = query.spawn_context.as_ref().map(|context| self.load_policy(context)).transpose()?;
                let spawn_defaults = spawn_policy.map(|loaded| Arc::new(loaded.into()));
                QueryOutput::Evaluate(evaluation::evaluate(query, &judge, spawn_defaults, &self.hooks, &Disk)?)
            }
            Query::LoadPolicy(query) => QueryOutput::LoadPolicy(self.load_policy(&query.0)?),
            Query::Validate(query) => QueryOutput::Validate(evaluation::validate(query)?),
            Query::SaveSettings(query) => {
                let changed_files = self.snapshots.store().apply_all(&query.0).map_err(to_settings_fault)?;
                if !changed_files.is_empty() {
                    self.snapshots.invalidate();
                }
                QueryOutput::SaveSettings(())
            }
            Query::ReadStatus(_) => return Err(Fault::new(Code::Invalid, "the driver reads the status itself")),
        })
    }

    fn load_snapshot(&self, context: &Arc<Context>) -> Result<Snapshot, Fault> {
        if let Some(snapshot) = self.snapshots.get(context) {
            return Ok(snapshot);
        }
        let loaded = self.snapshots.load(context);
        self.may_have_new_problems.store(true, Ordering::SeqCst);
        drop(self.watch_events.send(WatchEvent::FilesLoaded));
        let snapshot = loaded.map_err(to_settings_fault)?;
        snapshot.judge.classifier().and_then(askup_classifier::key_variable).inspect(|name| self.hide_variable(name));
        Ok(snapshot)
    }

    fn load_policy(&self, context: &Arc<Context>) -> Result<LoadedPolicy, Fault> {
        let Snapshot { judge, project, .. } = self.load_snapshot(context)?;
        let is_classifier_available =
            judge.classifier().is_some_and(|settings| self.classifiers.get(settings).is_available());
        Ok(LoadedPolicy { judge, project: project.to_path_buf(), is_classifier_available })
    }
}

/// A lack of descriptors must not leave a connection with the least authority for its whole life.
fn trace_with_retries(query: &TraceProcess) -> Result<Ancestry, Fault> {
    let mut result = trace_process(query);
    for _ in 0..MAX_TRACE_RETRIES {
        if result.is_err() {
            thread::sleep(TRACE_RETRY_DELAY);
            result = trace_process(query);
        }
    }
    result.map_err(|error| Fault::new(Code::Limit, format!("cannot trace the process that connected: {error}")))
}

fn trace_process(&TraceProcess { pid, needs_ancestors, .. }: &TraceProcess) -> io::Result<Ancestry> {
    let process_table::Ancestry { processes, is_complete } = if needs_ancestors {
        process_table::try_trace_ancestry(pid)?
    } else {
        let processes = Vec::from_iter(process_table::try_read_process_info(pid)?.map(|info| info.id));
        process_table::Ancestry { processes, is_complete: true }
    };
    let processes = processes.into_iter().map(|ProcessId { pid, start_ticks }| Process { pid, start_ticks }).collect();
    Ok(Ancestry { processes, is_complete, shares_pid_namespace: process_table::shares_pid_namespace(pid)? })
}

/// A query shares no state with the machine, so one that panics fails alone.
fn contain_panic<T>(run: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Err(Fault::new(Code::Invalid, "the evaluation panicked")))
}
