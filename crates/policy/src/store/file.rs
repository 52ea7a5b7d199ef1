//! One settings file: what is on disk, and what of it is in force.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use askup_os::bounded_read;
use askup_terms::RuleSet;

use super::document::{Dialect, Document};
use super::trust::{self, Ownership, Record};
use super::{IndexCache, lock};
use crate::concurrency::ConcurrencyLimit;
use crate::index::Index;
use crate::settings::Settings;
use crate::{Problem, Severity};

const MAX_FILE_BYTES: u64 = 16 << 20;
/// Finding a warning's line reads the file up to it, and nobody reads more than this many.
const MAX_WARNINGS: usize = 100;

/// How a file is read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Spec {
    pub path: PathBuf,
    pub dialect: Dialect,
    pub standing: Standing,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Standing {
    /// The person's or the administrator's.
    Own,
    /// Named on the command line, so it must exist.
    Named,
    /// A project's. `key` is its name in the main checkout, and `record` says what was accepted of it.
    Project { key: PathBuf, record: Option<PathBuf>, local: bool },
}

impl Spec {
    pub fn record(&self) -> Option<&Path> {
        if let Standing::Project { record, .. } = &self.standing { record.as_deref() } else { None }
    }

    fn is_local(&self) -> bool {
        matches!(self.standing, Standing::Project { local: true, .. })
    }

    fn problem(&self, severity: Severity, line: Option<usize>, message: String) -> Problem {
        Problem { severity, origin: self.path.display().to_string(), line, message }
    }
}

/// What a file puts in force.
pub(crate) struct Loaded {
    /// Without its rules, which are in the index.
    pub settings: Settings,
    pub index: Arc<Index>,
    pub concurrency: Vec<ConcurrencyLimit>,
    pub problems: Vec<Problem>,
    pub untrusted: Vec<String>,
}

/// A file's text if there is one, or why it cannot be read.
type Text = Result<Option<String>, String>;

/// A settings file that threads share. Reading it blocks only the threads that need this file.
pub(super) struct SettingsFile {
    pub spec: Spec,
    /// Locked during I/O.
    loader: Mutex<Loader>,
    /// Never locked during I/O.
    state: Mutex<Arc<FileState>>,
    is_stale: AtomicBool,
}

/// The result of reading a file. It is replaced only when something has changed.
#[derive(Default)]
pub(super) struct FileState {
    /// `None` if nothing of the file is in force.
    pub loaded: Option<Arc<Loaded>>,
    pub broken: Option<Problem>,
    /// The other paths whose change can change this state.
    pub dependencies: Vec<PathBuf>,
}

impl SettingsFile {
    pub fn new(spec: Spec) -> Self {
        Self { spec, loader: Mutex::default(), state: Mutex::default(), is_stale: AtomicBool::new(true) }
    }

    pub fn get_state(&self) -> Arc<FileState> {
        Arc::clone(&lock(&self.state))
    }

    /// Returns whether the state depends on `path` or on a path below it.
    pub fn depends_on(&self, path: &Path) -> bool {
        self.get_state().dependencies.iter().chain([&self.spec.path]).any(|used| used.starts_with(path))
    }

    pub fn invalidate(&self) {
        self.is_stale.store(true, Ordering::SeqCst);
    }

    /// Returns whether the file has been invalidated or is being read, so that its state may be out of date.
    pub fn is_stale(&self) -> bool {
        self.is_stale.load(Ordering::SeqCst) || self.loader.try_lock().is_err()
    }

    /// Reads the file again, and returns whether a state that had been read before has changed.
    pub fn refresh(&self, indexes: &IndexCache) -> bool {
        let mut loader = lock(&self.loader);
        self.is_stale.store(false, Ordering::SeqCst);
        let is_first_read = loader.inputs.is_none();
        let Some(state) = loader.load(&self.spec, indexes) else { return false };
        *lock(&self.state) = Arc::new(state);
        !is_first_read
    }
}

/// Everything on disk that a [`FileState`] is computed from.
#[derive(PartialEq)]
struct Inputs {
    text: Text,
    record: Option<String>,
    ownership: Ownership,
    dependencies: Vec<PathBuf>,
}

#[derive(Default)]
struct Loader {
    inputs: Option<Inputs>,
    /// The text of what is in force.
    good_text: Option<String>,
    /// The entries of the file when it was last known to be the person's own.
    own_entries: BTreeSet<String>,
}

impl Loader {
    /// Returns the new state, or `None` if nothing has changed. A file that breaks keeps what it had in force.
    fn load(&mut self, spec: &Spec, indexes: &IndexCache) -> Option<FileState> {
        let inputs = self.read_inputs(spec);
        if self.inputs.as_ref() == Some(&inputs) {
            return None;
        }
        let to_problem = |message: &str| spec.problem(Severity::Broken, None, message.to_owned());
        let had_content = self.good_text.as_ref().is_some_and(|text| !text.trim().is_empty());
        let result = match &inputs.text {
            Err(message) => Err(to_problem(message)),
            Ok(None) if spec.standing == Standing::Named => Err(to_problem("there is no such file")),
            Ok(None) => Ok(None),
            // An editor empties a file just before it writes it.
            Ok(Some(text)) if text.trim().is_empty() && had_content => {
                Err(to_problem("the file has become empty; write {} or delete it to drop its rules"))
            }
            Ok(Some(text)) => self.compile(spec, text, &inputs, indexes).map(Some),
        };
        let (loaded, broken) = match result {
            Ok(loaded) => {
                self.good_text = inputs.text.clone().unwrap_or_default();
                (loaded, None)
            }
            // Trust can change while the file is broken.
            Err(problem) => (
                self.good_text.clone().and_then(|text| self.compile(spec, &text, &inputs, indexes).ok()),
                Some(problem),
            ),
        };
        let dependencies = inputs.dependencies.clone();
        self.inputs = Some(inputs);
        Some(FileState { loaded: loaded.map(Arc::new), broken, dependencies })
    }

    fn read_inputs(&self, spec: &Spec) -> Inputs {
        let text = read_text(&spec.path).map_err(|error| format!("cannot be read: {error}"));
        let mut inputs = Inputs { text, record: None, ownership: Ownership::Project, dependencies: Vec::new() };
        if inputs.text == Ok(None) && self.good_text.is_none() {
            return inputs;
        }
        // An edit of a linked file happens at the link's target.
        inputs.dependencies.extend(spec.path.canonicalize().ok().filter(|target| *target != spec.path));
        inputs.dependencies.extend(spec.record().map(Path::to_owned));
        inputs.record = spec.record().and_then(|record| read_text(record).ok().flatten());
        if spec.is_local() {
            // Ownership is checked again once git releases the lock, which it may do between these two checks.
            let held_lock = trust::get_index_lock_path(&spec.path).filter(|lock| lock.exists());
            inputs.ownership = trust::get_ownership(&spec.path, spec.record());
            let is_undetermined = inputs.ownership == Ownership::Undetermined;
            inputs
                .dependencies
                .extend(held_lock.or_else(|| trust::get_index_lock_path(&spec.path).filter(|_| is_undetermined)));
        }
        inputs
    }

    fn compile(&mut self, spec: &Spec, text: &str, inputs: &Inputs, indexes: &IndexCache) -> Result<Loaded, Problem> {
        let mut document = Document::parse(text, &spec.path.to_string_lossy(), spec.dialect)?;
        let (mut settings, mut problems) = (document.settings.clone(), document.warnings.clone());
        let mut untrusted = Vec::new();
        if let Standing::Project { .. } = spec.standing {
            if settings.app != Default::default() {
                let message =
                    "notify, telegram, telemetry and retentionDays are read only from user, managed and flag settings";
                problems.push(spec.problem(Severity::Warning, None, message.into()));
            }
            match inputs.ownership {
                Ownership::Person => {
                    self.own_entries = BTreeSet::from_iter(trust::withhold(&mut settings.clone(), &BTreeSet::new()))
                }
                Ownership::Project => self.own_entries.clear(),
                Ownership::Undetermined => {}
            }
            let mut accepted = Record::parse(inputs.record.as_deref().map(str::as_bytes)).accepted;
            accepted.extend(self.own_entries.iter().cloned());
            untrusted = trust::withhold(&mut settings, &accepted);
        }
        if !untrusted.is_empty() {
            let message =
                format!("entries that are not trusted yet: {}; `askup trust` shows and accepts them", untrusted.len());
            problems.push(spec.problem(Severity::Untrusted, None, message));
        }
        let permissions = &mut settings.permissions;
        let [allow, ask, deny] =
            [&mut permissions.allow, &mut permissions.ask, &mut permissions.deny].map(std::mem::take);
        let index = indexes.compile(&RuleSet { allow, ask, deny });
        let concurrency = std::mem::take(&mut document.concurrency);
        let find_line = |error: &crate::RuleError| document.line_of(text, error.ruling, &error.rule);
        if let Some(remark) = index.remarks.iter().find(|remark| remark.is_fatal()) {
            return Err(spec.problem(Severity::Broken, find_line(&remark.error), remark.to_string()));
        }
        let remarks = index.remarks.iter().take(MAX_WARNINGS);
        problems.extend(
            remarks.map(|remark| spec.problem(Severity::Warning, find_line(&remark.error), remark.to_string())),
        );
        Ok(Loaded { settings, index, concurrency, problems, untrusted })
    }
}

/// Returns the text of a regular file, or `None` if nothing exists at `path`.
pub(super) fn read_text(path: &Path) -> io::Result<Option<String>> {
    match bounded_read::read_to_string(path, MAX_FILE_BYTES) {
        Ok(text) => Ok(Some(text)),
        Err(error) if bounded_read::is_missing(&error) => Ok(None),
        // Linking a file to /dev/null is a usual way to mask it, and is what the sandbox does.
        Err(_) if path.metadata().is_ok_and(|metadata| metadata.file_type().is_char_device()) => {
            Ok(Some(String::new()))
        }
        Err(error) => Err(error),
    }
}
