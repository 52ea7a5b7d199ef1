//! Finds the files that a call touches: those it names, those its globs match, and those a recursive program visits.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use askup_shell::{Access, Origin, PathUse, Target, Walk};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::matching::is_write;
use crate::fs::{Kind, Place};
use crate::git::{self, Repository};
use crate::subtree_cache::{self, Subtree};
use crate::{EntryFilter, FileSystem, Judge, path, sensitive, wildcard};

/// The directory entries that one call's globs and walks may evaluate. Beyond it, the files count as unknown.
/// In a search of the working directories, only links and files that are secret or covered by a rule count.
pub const MAX_ENTRIES: usize = 50_000;
/// The directory entries of all kinds that one call's searches may pass.
const MAX_SEARCHED_ENTRIES: usize = 5_000_000;
/// Files whose presence changes how a directory is searched, besides [`IGNORE_FILES`].
const MARKER_FILES: [&str; 3] = [".git", "CACHEDIR.TAG", "pyvenv.cfg"];
const MAX_DEPTH: usize = 64;
/// A search watches its directories if it has more than this many. Fewer are quick enough to `stat`.
const MAX_UNWATCHED_DIRECTORIES: usize = 2_000;
/// The smallest subtree whose result is remembered.
const MIN_CACHED_DIRECTORIES: usize = 8;
/// Also the limit of a glob, and of all the filters of a walk.
const MAX_PATH_BYTES: usize = 4096;
/// From the weakest to the strongest, as ripgrep and fd read them.
const IGNORE_FILES: [&str; 4] = [".gitignore", ".ignore", ".rgignore", ".fdignore"];

/// How a call comes to touch a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    Named,
    /// A glob matches it.
    Matched,
    /// It lies in a directory that the call walks.
    Visited,
}

pub(crate) struct FileUse {
    pub place: Place,
    pub access: Access,
    pub origin: Origin,
    pub reach: Reach,
    /// The call names a file that usually holds secrets, or shows or changes one.
    pub secret: bool,
    /// The call takes all that the directory holds.
    pub whole_tree: bool,
}

/// A use of files that cannot be known.
pub(crate) struct Blind {
    pub access: Access,
    /// Names the files: "`$FILE`, which is computed as it runs".
    pub what: String,
}

#[derive(Default)]
pub(crate) struct Touched {
    pub files: Vec<FileUse>,
    pub blind: Vec<Blind>,
    /// Why the program would misread the name of a file that it is given.
    pub misread: Option<String>,
}

impl Touched {
    /// Adds a read of `file`, a normal path, by git.
    pub fn add_git_read(&mut self, file: String, reach: Reach, secret: bool) {
        let (place, access, origin) = (Place::plain(file), Access::Read, Origin::Option);
        self.files.push(FileUse { place, access, origin, reach, secret, whole_tree: false });
    }
}

pub(crate) struct Finder<'a> {
    pub fs: &'a dyn FileSystem,
    pub judge: &'a Judge,
    /// Some deny or ask rule is about paths. Without one, most walks need not be made.
    pub guarded: bool,
    entries_left: usize,
    searched_count: usize,
}

#[derive(Clone)]
pub(crate) enum Found {
    File(Place),
    /// A file or directory whose name would not pass whole through `xargs`.
    SplitName(Place),
}

/// The state of one walk.
struct Search<'a> {
    walk: &'a Walk,
    ignores: Ignores,
    found: Vec<Found>,
    /// Set if results can be cached. It is equal for searches with the same options and rules.
    id: Option<u64>,
    is_watching: bool,
    directory_count: usize,
    /// The number of directories and ignore files that were read with no watch.
    unwatched_count: usize,
}

impl Search<'_> {
    fn watch(&mut self, path: &str, is_directory: bool) -> Option<subtree_cache::Generation> {
        let generation = self.is_watching.then(|| subtree_cache::watch(path, is_directory)).flatten();
        self.unwatched_count += usize::from(generation.is_none());
        generation
    }

    fn must_restart(&self) -> bool {
        self.id.is_some() && !self.is_watching && self.directory_count > MAX_UNWATCHED_DIRECTORIES
    }
}

fn hash_value(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

pub(super) fn splits(name: &str) -> bool {
    name.contains(|character: char| character.is_whitespace() || matches!(character, '\'' | '"' | '\\'))
}

/// A walk went past a limit, or met what it cannot name.
pub(super) struct Lost;

impl<'a> Finder<'a> {
    pub fn new(judge: &'a Judge, fs: &'a dyn FileSystem) -> Self {
        let guarded = judge.levels.iter().any(|level| level.rules(None).guards_files());
        Self { fs, judge, guarded, entries_left: MAX_ENTRIES, searched_count: 0 }
    }

    pub fn add(&mut self, usage: &PathUse, touched: &mut Touched) {
        let access = usage.access;
        let outcome = match &usage.target {
            Target::Unknown(word) => {
                let what = format!("`{}`, which is computed as it runs", askup_text::excerpt(word, 60));
                return touched.blind.push(Blind { access, what });
            }
            Target::Path(text) | Target::Glob { pattern: text, .. }
                if access == Access::Mention && !self.guarded && usage.walk.is_none() =>
            {
                let place = Place::plain(path::normalize(text));
                let (origin, reach) = (usage.origin, Reach::Named);
                return touched.files.push(FileUse { place, access, origin, reach, secret: false, whole_tree: false });
            }
            Target::Path(text) => self.add_path(text, usage, Reach::Named, touched),
            Target::Glob { pattern, may_be_option } => self.add_glob(pattern, *may_be_option, usage, touched),
        };
        if let (Err(Lost), Target::Path(text) | Target::Glob { pattern: text, .. }) = (outcome, &usage.target) {
            let text = askup_text::excerpt(text, 120);
            let what = if self.entries_left == 0 {
                format!("more than {MAX_ENTRIES} files at {text}")
            } else if self.searched_count > MAX_SEARCHED_ENTRIES {
                format!("more than {MAX_SEARCHED_ENTRIES} files at {text}")
            } else {
                format!("{text}, which cannot be examined in full")
            };
            touched.blind.push(Blind { access, what });
        }
    }

    /// Adds the files of git's settings for `dir` that hold a token.
    pub fn add_git_settings(&self, dir: &str, home: Option<&str>, touched: &mut Touched) {
        let own =
            Repository::discover(dir, self.fs).map(|repository| path::join(&repository.common_directory, "config"));
        let files = own.into_iter().chain(git::list_user_config_files(home));
        for file in files.filter(|file| sensitive::holds_git_token(file, self.fs)) {
            touched.add_git_read(file, Reach::Named, true);
        }
    }

    pub(super) fn locate(&self, absolute: &str) -> Result<Place, Lost> {
        if absolute.contains('\0') {
            return Err(Lost);
        }
        Place::locate(absolute, self.judge.own().dir.real(), self.fs).ok_or(Lost)
    }

    fn add_path(&mut self, text: &str, usage: &PathUse, reach: Reach, touched: &mut Touched) -> Result<(), Lost> {
        let PathUse { access, origin, .. } = *usage;
        if text.len() > MAX_PATH_BYTES {
            return if access == Access::Mention { Ok(()) } else { Err(Lost) };
        }
        let place = self.locate(text)?;
        let exposes = reach == Reach::Named || !matches!(access, Access::List | Access::Scan);
        let secret = exposes
            && access != Access::Mention
            && place.forms().any(|form| {
                sensitive::is_secret(form) || (access == Access::Read && sensitive::is_git_secret(form, self.fs))
            });
        let whole_tree = usage.walk.as_ref().is_none_or(|walk| walk.include.is_empty());
        let walk = usage.walk.as_deref().filter(|walk| self.must_walk(access, walk));
        let root = walk.map(|walk| (walk, place.clone()));
        touched.files.push(FileUse { place, access, origin, reach, secret, whole_tree });
        let Some((walk, root)) = root else { return Ok(()) };
        if [&walk.include, &walk.exclude, &walk.exclude_dirs]
            .into_iter()
            .flatten()
            .map(|pattern| pattern.len() + 1)
            .sum::<usize>()
            > MAX_PATH_BYTES
        {
            return Err(Lost);
        }
        let mut ignores = if walk.skips_ignored || walk.tracked_only {
            Ignores::above(root.real(), self.fs)?
        } else {
            Ignores::none()
        };
        ignores.skips_installed = access == Access::Read && !self.guarded && !walk.follows_links && !walk.splits_names;
        let policy = self.judge.own();
        // The keys in other people's packages are samples.
        let is_dependency =
            !policy.is_working(&root) && policy.is_dependency_source(root.real()) && !walk.follows_links;
        // Whatever allows reading the root also allows reading the ordinary files below it.
        let skips_ordinary_files = !is_write(access) && (is_dependency || policy.is_working(&root));
        let result = self.search(&root, skips_ordinary_files, walk, ignores);
        let shows = matches!(access, Access::Read | Access::Write) && !walk.tracked_only && !is_dependency;
        for found in result.0 {
            match found {
                Found::File(place) => {
                    let secret = shows && place.forms().any(|form| sensitive::is_secret_in_passing(form, self.fs));
                    let reach = Reach::Visited;
                    touched.files.push(FileUse { place, access, origin, reach, secret, whole_tree: false });
                }
                Found::SplitName(place) => {
                    touched.misread = Some(format!("the name {} would be split into other names", place.given));
                }
            }
        }
        result.1
    }

    /// Returns what the walk found, and whether that is all.
    fn search(
        &mut self,
        root: &Place,
        skips_ordinary_files: bool,
        walk: &Walk,
        ignores: Ignores,
    ) -> (Vec<Found>, Result<(), Lost>) {
        let id = (skips_ordinary_files && !walk.follows_links && self.fs.is_watchable()).then(|| {
            subtree_cache::apply_changes();
            hash_value((self.judge.get_guard_digest(), walk, ignores.skips_installed))
        });
        let counts = (self.entries_left, self.searched_count);
        let mut is_watching = false;
        loop {
            let (ignores, found) = (ignores.clone(), Vec::new());
            let mut search = Search { walk, ignores, found, id, is_watching, directory_count: 0, unwatched_count: 0 };
            let result = self.descend(root, 1, skips_ordinary_files, &mut search);
            if result.is_ok() || !search.must_restart() {
                return (search.found, result);
            }
            ((self.entries_left, self.searched_count), is_watching) = (counts, true);
        }
    }

    fn must_walk(&self, access: Access, walk: &Walk) -> bool {
        match access {
            _ if walk.splits_names => true,
            Access::Mention => false,
            Access::List => walk.follows_links,
            Access::Scan => self.guarded || walk.follows_links,
            Access::Read => self.guarded || !walk.tracked_only,
            Access::Write => true,
            Access::Remove => self.guarded || walk.follows_links || !walk.include.is_empty(),
        }
    }

    fn list(&mut self, dir: &str) -> Result<Vec<(String, Kind)>, Lost> {
        let entries = self.fs.list(dir, self.entries_left + 1).ok_or(Lost)?;
        self.consume_entries(entries.len()).map(|()| entries)
    }

    /// Lists the directories and links in `dir`, and the files that can affect the verdict on a search.
    fn list_relevant(&mut self, dir: &Place, walk: &Walk) -> Result<Arc<[(String, Kind)]>, Lost> {
        let (judge, guarded) = (self.judge, self.guarded);
        let keeps_file = |name: &str| {
            let file = dir.child(name);
            let holds_state =
                |form| judge.levels.iter().flat_map(|level| &level.policy.state).any(|state| state.holds(form));
            IGNORE_FILES.contains(&name)
                || MARKER_FILES.contains(&name)
                || (walk.splits_names && splits(name))
                || file
                    .forms()
                    .any(|form| sensitive::is_secret(form) || form.ends_with("/.git/config") || holds_state(form))
                || (guarded && judge.is_read_guarded(&file))
        };
        let filter = EntryFilter {
            id: hash_value((judge.get_guard_digest(), walk.splits_names, &dir.given)),
            keeps_file: &keeps_file,
            visited_count: self.searched_count,
            max_count: MAX_SEARCHED_ENTRIES.saturating_sub(self.searched_count),
        };
        let listing = self.fs.list_filtered(dir.real(), &filter).ok_or(Lost)?;
        self.searched_count += listing.total_count;
        let is_evaluated = |kind: Kind| kind == Kind::File || (kind == Kind::Link && walk.follows_links);
        self.consume_entries(listing.entries.iter().filter(|(_, kind)| is_evaluated(*kind)).count())?;
        if self.searched_count > MAX_SEARCHED_ENTRIES { Err(Lost) } else { Ok(listing.entries) }
    }

    fn consume_entries(&mut self, count: usize) -> Result<(), Lost> {
        let entries_left = self.entries_left.checked_sub(count);
        self.entries_left = entries_left.unwrap_or(0);
        entries_left.map(drop).ok_or(Lost)
    }

    /// Walks `dir`, or takes the result from the cache.
    fn descend(
        &mut self,
        dir: &Place,
        depth: usize,
        skips_ordinary_files: bool,
        search: &mut Search,
    ) -> Result<(), Lost> {
        let Some(id) = search.id else { return self.walk_entries(dir, depth, skips_ordinary_files, search) };
        if search.must_restart() {
            return Err(Lost);
        }
        let search_id = hash_value((id, dir, depth, search.ignores.digest));
        if let Some(subtree) = subtree_cache::get_subtree(dir.real(), search_id) {
            search.found.extend_from_slice(&subtree.found);
            search.directory_count += subtree.directory_count;
            self.searched_count += subtree.entry_count;
            return self.consume_entries(subtree.evaluated_count);
        }
        let (found_count, directory_count, unwatched_count) =
            (search.found.len(), search.directory_count, search.unwatched_count);
        let (entries_left, searched_count) = (self.entries_left, self.searched_count);
        let generation = search.watch(dir.real(), true);
        search.directory_count += 1;
        self.walk_entries(dir, depth, skips_ordinary_files, search)?;
        let directory_count = search.directory_count - directory_count;
        if let Some(generation) = generation
            && search.unwatched_count == unwatched_count
            && directory_count >= MIN_CACHED_DIRECTORIES
        {
            let subtree = Subtree {
                search_id,
                found: search.found[found_count..].to_vec(),
                evaluated_count: entries_left - self.entries_left,
                entry_count: self.searched_count - searched_count,
                directory_count,
            };
            subtree_cache::insert_subtree(dir.real(), generation, subtree);
        }
        Ok(())
    }

    fn walk_entries(
        &mut self,
        dir: &Place,
        depth: usize,
        skips_ordinary_files: bool,
        search: &mut Search,
    ) -> Result<(), Lost> {
        let walk = search.walk;
        if walk.max_depth.is_some_and(|limit| depth > limit) {
            return Ok(());
        }
        if depth > MAX_DEPTH {
            return Err(Lost);
        }
        let entries = if skips_ordinary_files { self.list_relevant(dir, walk)? } else { self.list(dir.real())?.into() };
        let has = |name: &str| entries.iter().any(|entry| entry.0 == name);
        if search.ignores.skips_installed && depth > 1 && is_installed(dir.real(), has) {
            return Ok(());
        }
        if search.ignores.in_use {
            for name in IGNORE_FILES.into_iter().filter(|name| has(name)) {
                search.watch(&path::join(dir.real(), name), false);
            }
        }
        let outer = search.ignores.enter(dir.real(), has, self.fs)?;
        for &(ref name, kind) in entries.iter() {
            let entry = dir.child(name);
            let is_followed = kind == Kind::Link && walk.follows_links;
            let is_dir =
                kind == Kind::Directory || (is_followed && self.fs.kind(entry.real()) == Some(Kind::Directory));
            if is_skipped(name, entry.real(), is_dir, walk, &search.ignores) {
                continue;
            }
            if walk.splits_names && splits(name) {
                search.found.push(Found::SplitName(entry.clone()));
            }
            if kind == Kind::Link && !is_followed {
                continue;
            }
            let entry = if kind == Kind::Link { self.locate(&entry.given)? } else { entry };
            // A link to a directory above it is a loop, which programs do not follow.
            if is_dir && !path::is_within(dir.real(), entry.real()) {
                self.descend(&entry, depth + 1, skips_ordinary_files && kind != Kind::Link, search)?;
            }
            if !is_dir || (kind == Kind::Link && walk.include.is_empty()) {
                search.found.push(Found::File(entry));
            }
        }
        search.ignores.leave(outer);
        Ok(())
    }

    fn add_glob(
        &mut self,
        pattern: &str,
        may_be_option: bool,
        usage: &PathUse,
        touched: &mut Touched,
    ) -> Result<(), Lost> {
        let matches = self.expand(pattern)?;
        if matches.is_empty() {
            // The pattern itself is then the name, and the directory that it reaches into still counts.
            return self.add_path(&unescape(pattern), usage, Reach::Matched, touched);
        }
        if usage.access == Access::Remove
            && usage.walk.is_some()
            && path::file_name(pattern.trim_end_matches('/')) == "*"
        {
            let emptied = PathUse { walk: None, ..usage.clone() };
            self.add_path(&unescape(path::parent(pattern.trim_end_matches('/'))), &emptied, Reach::Matched, touched)?;
        }
        let literal_names = path::names(pattern).take_while(|name| wildcard::is_literal(name)).count();
        for found in matches {
            let first_matched = path::names(&found).nth(literal_names);
            if may_be_option && let Some(name) = first_matched.filter(|name| name.starts_with('-')) {
                touched.misread = Some(format!("a wildcard matches the file {name}, which would act as an option"));
            }
            let is_split = |name: &&str| splits(name) || name.contains(['*', '?', '[']);
            if usage.walk.as_ref().is_some_and(|walk| walk.splits_names)
                && let Some(name) = path::names(&found).skip(literal_names).find(is_split)
            {
                touched.misread = Some(format!("the name {name} would be split into other names"));
            }
            self.add_path(&found, usage, Reach::Matched, touched)?;
        }
        Ok(())
    }

    /// The paths that a shell pattern matches.
    fn expand(&mut self, pattern: &str) -> Result<Vec<String>, Lost> {
        if pattern.len() > MAX_PATH_BYTES {
            return Err(Lost);
        }
        let mut found = vec![String::from("/")];
        let (mut names, mut after_wildcard) = (path::names(pattern).peekable(), false);
        while let Some(name) = names.next() {
            if !name.contains(['*', '?', '[']) {
                found = found.iter().map(|dir| path::join(dir, &unescape(name))).collect();
                if after_wildcard {
                    found.retain(|entry| self.fs.kind(entry).is_some() || self.fs.read_link(entry).is_some());
                }
                continue;
            }
            after_wildcard = true;
            let crosses = name == "**" && names.peek().is_some();
            let mut dirs = std::mem::take(&mut found);
            if crosses {
                found.clone_from(&dirs);
            }
            while let Some(dir) = dirs.pop() {
                let mut entries = self.list(&dir)?;
                if name.starts_with('.') && names.peek().is_some() {
                    // Older shells let `.*/` match the parent directory.
                    entries.push(("..".into(), Kind::Directory));
                }
                for (entry, kind) in entries {
                    let is_hidden = entry.starts_with('.') && !name.trim_start_matches('\\').starts_with('.');
                    if !is_hidden
                        && wildcard::matches_name(name, &entry)
                        && (names.peek().is_none() || kind != Kind::File)
                    {
                        found.push(path::join(&dir, &entry));
                        dirs.extend(found.last().filter(|_| crosses && kind == Kind::Directory).cloned());
                    }
                }
            }
        }
        Ok(found)
    }
}

/// Whether a tool filled the directory: with packages, a build's cache or git's objects. These are often vast, and the
/// keys in them are other people's samples.
fn is_installed(dir: &str, has: impl Fn(&str) -> bool) -> bool {
    dir.ends_with("/node_modules") || dir.ends_with("/.git/objects") || has("CACHEDIR.TAG") || has("pyvenv.cfg")
}

fn unescape(pattern: &str) -> String {
    let mut characters = pattern.chars();
    std::iter::from_fn(|| {
        characters.next().map(|next| if next == '\\' { characters.next().unwrap_or(next) } else { next })
    })
    .collect()
}

fn is_skipped(name: &str, real: &str, is_dir: bool, walk: &Walk, ignores: &Ignores) -> bool {
    let fits = |patterns: &[String]| patterns.iter().any(|pattern| wildcard::matches_name(pattern, name));
    if fits(if is_dir { &walk.exclude_dirs } else { &walk.exclude }) || (walk.tracked_only && name == ".git") {
        return true;
    }
    if fits(&walk.include) {
        return false;
    }
    if !is_dir && !walk.include.is_empty() {
        return true;
    }
    // An ignore file's `!name` brings back even a hidden file.
    ignores.says(real, is_dir).unwrap_or(walk.skips_hidden && name.starts_with('.'))
}

/// The ignore files from the root directory down to the directory being walked.
#[derive(Clone)]
struct Ignores {
    in_use: bool,
    /// The walk only looks for the person's secrets, so it leaves out what [tools have filled](is_installed).
    skips_installed: bool,
    /// Each with its position in [`IGNORE_FILES`].
    files: Vec<(usize, Gitignore)>,
    /// Where in `files` the innermost checkout starts. `.gitignore` counts only within its own.
    checkout: Option<usize>,
    /// A hash of `files` and `checkout`.
    digest: u64,
}

impl Ignores {
    fn none() -> Self {
        Self { in_use: false, skips_installed: false, files: Vec::new(), checkout: None, digest: 0 }
    }

    fn above(root: &str, fs: &dyn FileSystem) -> Result<Self, Lost> {
        let mut ignores = Self { in_use: true, ..Self::none() };
        // `.ignore` files count even above the checkout.
        for dir in Vec::from_iter(path::ancestors(root).skip(1)).into_iter().rev() {
            ignores.enter(dir, |name| fs.kind(&path::join(dir, name)).is_some(), fs)?;
        }
        Ok(ignores)
    }

    /// Reads the directory's ignore files, and returns what [`leave`](Self::leave) restores.
    fn enter(
        &mut self,
        dir: &str,
        has: impl Fn(&str) -> bool,
        fs: &dyn FileSystem,
    ) -> Result<(usize, Option<usize>, u64), Lost> {
        let outer = (self.files.len(), self.checkout, self.digest);
        if !self.in_use {
            return Ok(outer);
        }
        // ripgrep takes any `.git` for a checkout, even a sandbox's placeholder.
        if has(".git") {
            (self.checkout, self.digest) = (Some(self.files.len()), hash_value((self.digest, dir)));
        }
        for (strength, name) in IGNORE_FILES.into_iter().enumerate().filter(|(_, name)| has(name)) {
            let mut builder = GitignoreBuilder::new(dir);
            let file = path::join(dir, name);
            // A file that cannot be read here could still bring back files for the program.
            let is_absent = || fs.kind(&file) != Some(Kind::File);
            let text = fs.read(&file).or_else(|| is_absent().then(String::new)).ok_or(Lost)?;
            self.digest = hash_value((self.digest, &file, &text));
            // Only one program reads each of the last two, so they can bring a file back but not hide it.
            for line in text.lines().filter(|line| strength < 2 || line.starts_with('!')) {
                builder.add_line(None, line).ok();
            }
            self.files.extend(builder.build().map(|file| (strength, file)));
        }
        Ok(outer)
    }

    fn leave(&mut self, (file_count, checkout, digest): (usize, Option<usize>, u64)) {
        self.files.truncate(file_count);
        (self.checkout, self.digest) = (checkout, digest);
    }

    /// Whether the path is ignored or brought back, if any file names it.
    fn says(&self, real: &str, is_dir: bool) -> Option<bool> {
        let counts =
            |position: usize, strength: usize| strength > 0 || self.checkout.is_some_and(|start| position >= start);
        let files = self.files.iter().enumerate().filter(|(position, (strength, _))| counts(*position, *strength));
        let matches = files.map(|(_, (strength, file))| (*strength, file.matched(real, is_dir)));
        matches
            .filter(|(_, found)| !found.is_none())
            .max_by_key(|(strength, _)| *strength)
            .map(|(_, found)| found.is_ignore())
    }
}
