//! Loads settings, shares them among agents and keeps them current.

mod document;
mod file;
mod sources;
mod transaction;
mod trust;
mod vendor_files;
mod write;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use askup_terms::{Context, Layer, Mode, RuleSet, Scope, Source};
use foldhash::HashMap;

pub(crate) use self::file::Loaded;
use self::file::{FileState, SettingsFile, Spec, Standing};
use self::sources::Selection;
pub use self::trust::Untrusted;
pub use self::vendor_files::VendorTrust;
pub use self::write::validate_rule;
use crate::concurrency::ConcurrencyLimit;
use crate::index::Index;
use crate::policy::{Builder, Policy};
use crate::settings::AppSettings;
use crate::{Error, Judge, Places, Problem, Project, Severity};

/// Unused policies and files are dropped when the cache has this many entries more than twice its size after the last sweep.
const SWEEP_THRESHOLD: usize = 1024;

/// The settings files and compiled rules of all agents. Each file is read, and each set of rules compiled, once.
///
/// A store does all the loading and saving, and threads may share it: no store-wide lock is held during I/O. The
/// [`Judge`]s that it returns are immutable snapshots. Files that no live judge uses are eventually forgotten.
pub struct Store {
    places: Places,
    cache: Mutex<Cache>,
    indexes: IndexCache,
    /// A file has changed since `reload` last returned.
    changed: AtomicBool,
}

#[derive(Default)]
struct Cache {
    files: HashMap<Spec, Arc<SettingsFile>>,
    policies: HashMap<(Arc<Scope>, Selection), Arc<CachedPolicy>>,
    size_after_sweep: usize,
}

struct CachedPolicy {
    policy: Arc<Policy>,
    /// Each file of the scope, existing or not, with the state that the policy was built from.
    files: Vec<(Arc<SettingsFile>, Arc<FileState>)>,
}

#[derive(Default)]
struct IndexCache(Mutex<HashMap<RuleSet, Weak<Index>>>);

impl IndexCache {
    fn compile(&self, rules: &RuleSet) -> Arc<Index> {
        let cached = lock(&self.0).get(rules).and_then(Weak::upgrade);
        cached.unwrap_or_else(|| {
            let (key, index) = (rules.clone(), Arc::new(Index::compile(rules)));
            let mut indexes = lock(&self.0);
            // Sweeping only when the table is full keeps an insertion's amortized cost constant.
            if indexes.len() == indexes.capacity() {
                indexes.retain(|_, index| index.strong_count() > 0);
            }
            indexes.insert(key, Arc::downgrade(&index));
            index
        })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Store {
    pub fn new(places: Places) -> Self {
        Self { places, cache: Mutex::default(), indexes: IndexCache::default(), changed: AtomicBool::new(false) }
    }

    pub fn places(&self) -> &Places {
        &self.places
    }

    /// The project whose settings apply in `dir`.
    pub fn project(&self, dir: &Path) -> Project {
        Project::find(dir, self.places.home.as_deref())
    }

    /// The judge of calls in this context, under the settings in force. It fails where a file is broken and has never
    /// loaded, or a layer has a deny or ask rule that cannot be understood.
    pub fn judge(&self, context: &Context) -> Result<Arc<Judge>, Error> {
        self.judge_by(context, &Selection::InForce)
    }

    /// Returns whether [`judge`](Self::judge) would give the same snapshot for `context` again. Does no I/O.
    pub fn is_current(&self, context: &Context, judge: &Judge) -> bool {
        context.levels.iter().zip(&judge.levels).all(|(level, loaded)| {
            let cached = lock(&self.cache).policies.get(&(Arc::clone(&level.scope), Selection::InForce)).cloned();
            cached.is_some_and(|cached| {
                Arc::ptr_eq(&cached.policy, &loaded.policy)
                    && !cached.files.iter().any(|(file, _)| file.is_stale())
                    && cached.is_current()
            })
        })
    }

    /// The judge of a recorded context with `file`, trusted, in place of its flag settings and project settings.
    /// A file that the context reads anyway replaces nothing.
    pub fn judge_with(&self, context: &Context, file: &Path) -> Result<Arc<Judge>, Error> {
        self.judge_by(context, &Selection::Replaced(file.to_owned()))
    }

    /// The judge of a scope's own layers and files alone, which count as trusted project settings.
    /// `mode` counts as available.
    pub fn judge_alone(&self, scope: Scope, mode: Option<Mode>) -> Result<Arc<Judge>, Error> {
        self.judge_by(&Context::single(scope, mode), &Selection::Alone)
    }

    fn judge_by(&self, context: &Context, selection: &Selection) -> Result<Arc<Judge>, Error> {
        let policies: Result<Vec<_>, _> =
            context.levels.iter().map(|level| self.load_policy(&level.scope, selection)).collect();
        Judge::new(context, policies?, *selection == Selection::Alone).map(Arc::new)
    }

    /// Returns the paths, existing or not, whose change calls for a [`reload`](Self::reload) or an
    /// [`invalidate`](Self::invalidate). Each new judge may add some. Does no I/O.
    pub fn watched(&self) -> Vec<PathBuf> {
        let mut paths = BTreeSet::new();
        for file in self.list_files() {
            paths.insert(file.spec.path.clone());
            paths.extend(file.get_state().dependencies.iter().cloned());
        }
        paths.into_iter().collect()
    }

    /// Makes the next judge that depends on `path`, or on a path below it, read its files again. Does no I/O.
    pub fn invalidate(&self, path: &Path) {
        self.list_files().iter().filter(|file| file.depends_on(path)).for_each(|file| file.invalidate());
    }

    /// Reads every file again, and returns whether anything has changed since the last call, through
    /// [`apply`](Self::apply) and [`trust`](Self::trust) too. A file that stops parsing keeps its last good rules.
    pub fn reload(&self) -> bool {
        self.refresh_files(|_| true);
        self.changed.swap(false, Ordering::SeqCst)
    }

    /// Returns what front ends must show about the files and layers in use, the most severe first. Does no I/O.
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = BTreeSet::new();
        for state in self.list_files().iter().map(|file| file.get_state()) {
            problems.extend(state.loaded.iter().flat_map(|loaded| &loaded.problems).cloned());
            problems.extend(state.broken.clone().map(|mut problem| {
                if state.loaded.is_some() {
                    problem.message.push_str("; its last good rules stay in force");
                }
                problem
            }));
        }
        let cache = lock(&self.cache);
        let current = cache.policies.values().filter(|cached| cached.is_current());
        problems.extend(current.flat_map(|cached| &cached.policy.problems).cloned());
        problems.into_iter().collect()
    }

    /// The settings of askup as a whole. For each key, managed settings beat `flag_files`, which beat the user's.
    pub fn app_settings(&self, flag_files: &[PathBuf]) -> Result<AppSettings, Error> {
        let mut app = AppSettings::default();
        for source in sources::outside_projects(&self.places, flag_files) {
            if let Some(loaded) = self.load_file(&source.spec)?.1.loaded.clone() {
                app = loaded.settings.app.clone().or(app);
            }
        }
        Ok(app)
    }

    /// What the project of `dir` has that the person has not accepted. Empty means that it is trusted.
    pub fn untrusted(&self, dir: &Path) -> Result<Vec<Untrusted>, Error> {
        let mut untrusted = Vec::new();
        for source in sources::of_project(&self.places, &self.project(dir), dir) {
            if let (Some(loaded), Standing::Project { key, .. }) =
                (self.load_file(&source.spec)?.1.loaded.clone(), source.spec.standing)
                && !loaded.untrusted.is_empty()
            {
                untrusted.push(Untrusted { file: source.spec.path, entries: loaded.untrusted.clone(), key });
            }
        }
        Ok(untrusted)
    }

    fn list_files(&self) -> Vec<Arc<SettingsFile>> {
        lock(&self.cache).files.values().cloned().collect()
    }

    fn refresh_files(&self, is_selected: impl Fn(&Spec) -> bool) {
        self.list_files().iter().filter(|file| is_selected(&file.spec)).for_each(|file| self.refresh_file(file));
    }

    fn refresh_file(&self, file: &SettingsFile) {
        if file.refresh(&self.indexes) {
            self.changed.store(true, Ordering::SeqCst);
        }
    }

    /// Fails if the file is broken and has no earlier rules in force.
    fn load_file(&self, spec: &Spec) -> Result<(Arc<SettingsFile>, Arc<FileState>), Error> {
        let file = {
            let mut cache = lock(&self.cache);
            cache.sweep_if_due();
            Arc::clone(cache.files.entry(spec.clone()).or_insert_with(|| Arc::new(SettingsFile::new(spec.clone()))))
        };
        // A missing file may have been created since it was last read.
        if file.is_stale() || file.get_state().loaded.is_none() {
            self.refresh_file(&file);
        }
        let state = file.get_state();
        match (&state.loaded, &state.broken) {
            (None, Some(problem)) => Err(Error::Settings(problem.clone())),
            _ => Ok((file, state)),
        }
    }

    fn load_policy(&self, scope: &Arc<Scope>, selection: &Selection) -> Result<Arc<Policy>, Error> {
        let key = (Arc::clone(scope), selection.clone());
        let cached = lock(&self.cache).policies.get(&key).cloned();
        if let Some(cached) = &cached {
            cached.files.iter().filter(|(file, _)| file.is_stale()).for_each(|(file, _)| self.refresh_file(file));
            if cached.is_current() {
                return Ok(Arc::clone(&cached.policy));
            }
        }
        let built = Arc::new(self.build_policy(scope, selection)?);
        let mut cache = lock(&self.cache);
        cache.sweep_if_due();
        let entry = cache.policies.entry(key).or_insert_with(|| Arc::clone(&built));
        // If another thread has built the same policy meanwhile, both return one snapshot.
        if !entry.is_current() {
            *entry = built;
        }
        Ok(Arc::clone(&entry.policy))
    }

    fn build_policy(&self, scope: &Scope, selection: &Selection) -> Result<CachedPolicy, Error> {
        let project = match selection {
            Selection::Alone => Project { root: scope.dir.clone(), main: scope.dir.clone() },
            _ => self.project(&scope.dir),
        };
        let mut builder = Builder::new(&self.places, &scope.dir, &project)?;
        let mut files = Vec::new();
        for source in sources::of_scope(&self.places, &project, scope, selection) {
            let (file, state) = self.load_file(&source.spec)?;
            builder.add_file(source.source, &source.spec.path, &source.base, state.loaded.clone());
            files.push((file, state));
        }
        for layer in &scope.layers {
            let index = self.indexes.compile(&layer.rules);
            builder.add_layer(layer, layer_problems(layer, &index)?, index)?;
        }
        Ok(CachedPolicy { policy: Arc::new(builder.finish()), files })
    }
}

impl CachedPolicy {
    fn is_current(&self) -> bool {
        self.files.iter().all(|(file, state)| Arc::ptr_eq(&file.get_state(), state))
    }
}

impl Cache {
    fn sweep_if_due(&mut self) {
        if self.files.len() + self.policies.len() < 2 * self.size_after_sweep + SWEEP_THRESHOLD {
            return;
        }
        // The last good rules of a broken file could not be read again.
        let has_last_good_rules = |file: &SettingsFile| {
            let state = file.get_state();
            state.broken.is_some() && state.loaded.is_some()
        };
        self.policies.retain(|_, cached| Arc::strong_count(&cached.policy) > 1);
        self.files.retain(|spec, file| {
            Arc::strong_count(file) > 1 || spec.standing == Standing::Own || has_last_good_rules(file)
        });
        self.size_after_sweep = self.files.len() + self.policies.len();
    }
}

/// Checks a layer's rules. It returns the warnings, or fails on a deny or ask rule that cannot be understood.
pub fn validate_layer(layer: &Layer) -> Result<Vec<Problem>, Error> {
    ConcurrencyLimit::compile_layer(layer)?;
    layer_problems(layer, &Index::compile(&layer.rules))
}

fn layer_problems(layer: &Layer, index: &Index) -> Result<Vec<Problem>, Error> {
    let origin = if layer.origin.is_empty() { Source::to_string(&layer.source) } else { layer.origin.clone() };
    let problem = |severity, message| Problem { severity, origin: origin.clone(), line: None, message };
    match index.remarks.iter().find(|remark| remark.is_fatal()) {
        Some(remark) => Err(Error::Settings(problem(Severity::Broken, remark.to_string()))),
        None => Ok(index.remarks.iter().map(|remark| problem(Severity::Warning, remark.to_string())).collect()),
    }
}
