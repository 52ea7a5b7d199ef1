use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use askup_policy::{
    Commits, Disk, EntryFilter, FileSystem, Judge, Kind, Listing, Places, Repository, Store, TrackedFiles,
};
use askup_terms::Context;
use foldhash::HashMap;

/// A cache is emptied when it has this many entries.
const CACHED: usize = 10_000;

type Made = Result<Arc<Judge>, Arc<askup_policy::Error>>;

/// The judges of recorded contexts, which repeat from request to request.
pub(crate) struct Judges<'a> {
    pub store: &'a Store,
    /// A settings file to try.
    file: Option<&'a Path>,
    /// Holding each context keeps its address from being reused.
    by_address: HashMap<usize, (Arc<Context>, Made)>,
    by_value: HashMap<Arc<Context>, Made>,
}

impl<'a> Judges<'a> {
    pub fn new(store: &'a Store, file: Option<&'a Path>) -> Self {
        Self { store, file, by_address: HashMap::default(), by_value: HashMap::default() }
    }

    pub fn of(&mut self, context: &Arc<Context>) -> Made {
        let address = Arc::as_ptr(context).addr();
        if let Some((_, judge)) = self.by_address.get(&address) {
            return judge.clone();
        }
        if self.by_address.len() >= CACHED {
            *self = Self::new(self.store, self.file);
        }
        let make = || match self.file {
            Some(file) if names_file(context, file) => self.store.judge(context),
            Some(file) if has_a_standing_place(self.store.places(), file) => self.store.judge_with(context, file),
            Some(file) => self.store.judge_with(&in_place_of_flag_files(context, file), file),
            None => self.store.judge(context),
        };
        let judge = self.by_value.entry(context.clone()).or_insert_with(|| make().map_err(Arc::new)).clone();
        self.by_address.insert(address, (context.clone(), judge.clone()));
        judge
    }
}

/// A file that the run itself named keeps its place among the others.
fn names_file(context: &Context, file: &Path) -> bool {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| PathBuf::from(path));
    context.levels.iter().flat_map(|level| &level.scope.settings).any(|named| real(named) == real(file))
}

/// Whether the file lies where settings are read from without being named.
fn has_a_standing_place(places: &Places, file: &Path) -> bool {
    let own = [&places.config, &places.claude_config, &places.managed, &places.claude_managed];
    file.parent().is_some_and(|dir| {
        dir.ends_with(".askup") || dir.ends_with(".claude") || own.iter().any(|own| own.as_deref() == Some(dir))
    })
}

/// Where a run named settings files, `file` stands for those alone, and the project's stay in force beside it.
fn in_place_of_flag_files(context: &Context, file: &Path) -> Context {
    let mut context = context.clone();
    for level in context.levels.iter_mut().filter(|level| !level.scope.settings.is_empty()) {
        Arc::make_mut(&mut level.scope).settings = vec![file.into()];
    }
    context
}

/// The real file system, taken not to change while history is judged.
#[derive(Default)]
pub(crate) struct StillDisk {
    links: RefCell<HashMap<String, Option<String>>>,
    kinds: RefCell<HashMap<String, Option<Kind>>>,
}

fn remembered<T: Clone>(cache: &RefCell<HashMap<String, T>>, path: &str, look: impl FnOnce() -> T) -> T {
    let mut cache = cache.borrow_mut();
    if let Some(found) = cache.get(path) {
        return found.clone();
    }
    if cache.len() >= CACHED {
        cache.clear();
    }
    cache.entry(path.into()).or_insert_with(look).clone()
}

impl FileSystem for StillDisk {
    fn read_link(&self, path: &str) -> Option<String> {
        remembered(&self.links, path, || Disk.read_link(path))
    }

    fn kind(&self, path: &str) -> Option<Kind> {
        remembered(&self.kinds, path, || Disk.kind(path))
    }

    fn list(&self, dir: &str, limit: usize) -> Option<Vec<(String, Kind)>> {
        Disk.list(dir, limit)
    }

    fn read(&self, path: &str) -> Option<String> {
        Disk.read(path)
    }

    fn list_filtered(&self, dir: &str, filter: &EntryFilter<'_>) -> Option<Listing> {
        Disk.list_filtered(dir, filter)
    }

    fn list_tracked(&self, git_directory: &str) -> Option<Arc<TrackedFiles>> {
        Disk.list_tracked(git_directory)
    }

    fn list_committed(&self, repository: &Repository, commits: Commits) -> Option<Arc<TrackedFiles>> {
        Disk.list_committed(repository, commits)
    }

    fn is_restricted(&self, path: &str) -> bool {
        Disk.is_restricted(path)
    }
}
