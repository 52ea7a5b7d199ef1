//! What a sandbox must let an agent write, keep it from writing, and hide from it.
//!
//! Names are matched in their lossy UTF-8 form, and reported as the bytes that they have on disk.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, FileType};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use askup_shell::Access;
use askup_terms::{Role, Ruling};

use crate::evaluate::patterns;
use crate::fs::Place;
use crate::policy::Policy;
use crate::{Disk, Error, Judge, path, sensitive};

/// The most entries of all searched directories.
const MAX_ENTRIES: usize = 2_000_000;

/// Names that cannot be created at the top of a working directory, because a program on the host would load them.
const RESERVED_DIRECTORIES: [&str; 12] = [
    ".agents",
    ".askup",
    ".claude",
    ".cursor",
    ".devcontainer",
    ".gemini",
    ".git",
    ".githooks",
    ".husky",
    ".idea",
    ".opencode",
    ".vscode",
];
/// `.codex` is here because Codex reports an error for an empty directory of that name.
const RESERVED_FILES: [&str; 6] =
    [".codex", ".envrc", ".mcp.json", ".worktreeinclude", "opencode.json", "opencode.jsonc"];
/// The same for the home directory, where it is writable.
const RESERVED_HOME_FILES: [&str; 6] = [".bash_profile", ".bashrc", ".gitconfig", ".profile", ".zshenv", ".zshrc"];
/// Installed packages bring test keys and editor settings, and a package manager must be able to replace them.
const PACKAGE_DIRECTORIES: [&str; 2] = ["/node_modules/", "/site-packages/"];
/// These hold hundreds of links to public files, which would dominate the search of a small project.
const PUBLIC_DIRECTORIES: [&str; 3] = ["/etc/alternatives", "/etc/fonts", "/etc/ssl/certs"];

/// Paths for a sandbox, with links resolved. Each list is sorted, and a directory stands for all that it contains.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Confinement {
    /// The working directories that all judging levels share.
    pub writable: Vec<PathBuf>,
    /// Existing paths in those that are protected, or under an `Edit` deny or ask rule.
    pub read_only: Vec<PathBuf>,
    /// Existing paths that usually hold secrets, and that no rule covers.
    pub secrets: Vec<PathBuf>,
    /// Existing paths under a `Read` deny or ask rule, and directories that cannot be searched.
    pub denied: Vec<PathBuf>,
    /// The protected and hidden paths that would no longer be covered if an ancestor were renamed.
    pub anchored: Vec<PathBuf>,
    /// Protected paths that must not be created, whether or not they exist now.
    pub reserved_directories: Vec<PathBuf>,
    pub reserved_files: Vec<PathBuf>,
}

/// The paths that a sandbox shows besides the working directories and the project.
#[derive(Clone, Copy, Debug, Default)]
pub struct SearchScope<'a> {
    /// Searched whole.
    pub deep: &'a [PathBuf],
    /// Only their direct entries are examined.
    pub shallow: &'a [PathBuf],
}

impl Judge {
    /// Returns the working directories that all judging levels share.
    pub fn list_writable_directories(&self) -> Vec<PathBuf> {
        let judging = || self.levels.iter().filter(|level| level.role == Role::Judge).map(|level| &level.policy);
        let is_shared = |directory: &&Place| judging().all(|policy| policy.is_working(directory));
        let shared = judging().flat_map(|policy| &policy.working).filter(is_shared);
        let directories: BTreeSet<PathBuf> = shared.map(|directory| directory.real().into()).collect();
        directories.into_iter().filter(|directory| directory.exists()).collect()
    }

    /// Searches the working directories and the project whole, so its cost grows with their size.
    pub fn find_confinement(&self, scope: &SearchScope) -> Result<Confinement, Error> {
        let writable = self.list_writable_directories();
        let mut survey = Survey { judge: self, writable: &writable, found: Findings::default() };
        let is_outside = |entry: &str| !writable.iter().any(|directory| Path::new(entry).starts_with(directory));
        let mut remaining = MAX_ENTRIES;
        for directory in &writable {
            survey.search(directory, &mut remaining, |_| true)?;
        }
        for directory in scope.deep {
            survey
                .search(directory, &mut remaining, |entry| is_outside(entry) && !PUBLIC_DIRECTORIES.contains(&entry))?;
        }
        for directory in scope.shallow {
            let is_direct =
                |entry: &str| is_outside(entry) && Path::new(entry).ancestors().take(2).any(|path| path == directory);
            survey.search(directory, &mut remaining, is_direct)?;
        }
        for (anchor, start) in self.levels.iter().flat_map(|level| list_guarded_starts(&level.policy)) {
            let leads_to_start = |entry: &str| {
                let rest = path::fold(path::below(entry, anchor).unwrap_or(""));
                is_outside(entry)
                    && (path::is_within(&start, &rest) || path::is_within(&rest, &start) || rest.is_empty())
            };
            survey.search(anchor.as_ref(), &mut remaining, leads_to_start)?;
            survey.reserve_guarded_file(&path::join(anchor, &start));
        }
        let own = self.own();
        survey.search(own.project.real().as_ref(), &mut remaining, is_outside)?;
        survey.reserve_names(own.home.as_ref().map(|home| Path::new(home.real())));

        let Findings { read_only, secrets, denied, anchored, reserved_directories, reserved_files } = survey.found;
        Ok(Confinement {
            read_only: Vec::from_iter(read_only),
            secrets: Vec::from_iter(secrets),
            denied: Vec::from_iter(denied),
            anchored: Vec::from_iter(anchored),
            reserved_directories: Vec::from_iter(reserved_directories),
            reserved_files: Vec::from_iter(reserved_files),
            writable,
        })
    }
}

/// Returns each deny or ask pattern that starts with a name, as an anchor and the names that lead down from it.
fn list_guarded_starts(policy: &Policy) -> BTreeSet<(&str, String)> {
    let mut starts = BTreeSet::new();
    for bound in &policy.sources {
        let guards = bound.index.entries.iter().filter(|entry| entry.ruling != Ruling::Allow);
        for pattern in guards.flat_map(patterns).filter(|pattern| pattern.starts_with_name()) {
            let root = (pattern.anchor == crate::rule::Anchor::Base).then_some("/");
            starts.extend(
                policy.anchors(bound, pattern, true).chain(root).map(|anchor| (anchor, pattern.literal_start())),
            );
        }
    }
    starts
}

#[derive(Default)]
struct Findings {
    read_only: BTreeSet<PathBuf>,
    secrets: BTreeSet<PathBuf>,
    denied: BTreeSet<PathBuf>,
    anchored: BTreeSet<PathBuf>,
    reserved_directories: BTreeSet<PathBuf>,
    reserved_files: BTreeSet<PathBuf>,
}

struct Survey<'a> {
    judge: &'a Judge,
    writable: &'a [PathBuf],
    found: Findings,
}

/// Returns the forms of `given` for matching, and its real path. Returns `None` if it does not exist.
fn resolve_entry(given: &str, path: &Path) -> Option<(Place, PathBuf)> {
    let real = path.canonicalize().ok()?;
    Some((Place::locate(given, "/", &Disk).unwrap_or_else(|| Place::plain(real.to_string_lossy().into())), real))
}

impl Survey<'_> {
    /// Examines `root` and the entries below it that satisfy `is_included`, the shallowest first.
    fn search(&mut self, root: &Path, remaining: &mut usize, is_included: impl Fn(&str) -> bool) -> Result<(), Error> {
        let given = root.to_string_lossy();
        let Some((top, real)) = resolve_entry(&given, root).filter(|_| is_included(&given)) else { return Ok(()) };
        if (given != "/" && self.record_entry(&top, &real, real.is_dir())) || !real.is_dir() {
            return Ok(());
        }
        let mut directories = VecDeque::from([(top, real)]);
        while let Some((directory, directory_path)) = directories.pop_front() {
            let entries = match fs::read_dir(&directory_path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
                Ok(entries) => entries,
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(_) => {
                    // It may contain secrets, unless it is only on the way to a working directory.
                    let is_ancestor = self.writable.iter().any(|writable| writable.starts_with(&directory_path));
                    self.found.denied.extend((!is_ancestor).then_some(directory_path));
                    continue;
                }
            };
            *remaining = remaining.checked_sub(entries.len()).ok_or_else(|| {
                let cause = std::io::Error::other(format!("it has more than {MAX_ENTRIES} entries"));
                Error::Io { action: "search for secrets in", path: root.into(), cause }
            })?;
            for entry in entries {
                let (place, file_type) =
                    (directory.child(&entry.file_name().to_string_lossy()), entry.file_type().ok());
                if !is_included(&place.given) {
                    continue;
                }
                let (path, is_directory) = (entry.path(), file_type.is_some_and(|kind| kind.is_dir()));
                if file_type.as_ref().is_none_or(FileType::is_symlink) {
                    if let Some((place, real)) = resolve_entry(&place.given, &path) {
                        self.record_entry(&place, &real, real.is_dir());
                    }
                } else if !self.record_entry(&place, &path, is_directory) && is_directory {
                    directories.push_back((place, path));
                }
            }
        }
        Ok(())
    }

    /// Records what the entry at `real_path` needs. Returns whether there is nothing more to find below it.
    fn record_entry(&mut self, entry: &Place, real_path: &Path, is_directory: bool) -> bool {
        if self.is_guarded(entry, Access::Read) {
            self.found.denied.insert(real_path.into());
            self.found.anchored.insert(real_path.into());
            return true;
        }
        let is_in_package = || PACKAGE_DIRECTORIES.iter().any(|name| entry.real().contains(name));
        // A virtual environment is often called `.env`.
        let is_named_like_file = is_directory && !sensitive::is_secret(&path::join(entry.real(), "any"));
        if !is_named_like_file
            && entry.forms().any(|form| sensitive::is_secret_in_passing(form, &Disk))
            && !is_in_package()
        {
            self.found.secrets.insert(real_path.into());
            // Otherwise it could be moved into a package directory, where the next sandbox would show it.
            self.found.anchored.insert(real_path.into());
            return true;
        }
        let is_own = self.list_own_files().any(|own| own.holds(entry.real()));
        let is_anchored = is_own || self.is_guarded(entry, Access::Write);
        if (is_anchored || (entry.forms().any(|form| sensitive::protection(form).is_some()) && !is_in_package()))
            && self.is_writable(real_path)
            && !real_path.ancestors().any(|ancestor| self.found.read_only.contains(ancestor))
        {
            self.found.read_only.insert(real_path.into());
            // A protected name such as `.cargo/config.toml` depends on its parent.
            let has_protected_parent = real_path
                .parent()
                .and_then(Path::file_name)
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            self.found.anchored.extend((is_anchored || has_protected_parent).then(|| real_path.into()));
        }
        entry.given.ends_with("/.git/objects")
    }

    /// Reserves the missing path that an `Edit` rule names. A hidden name stays free for the person's own secrets.
    fn reserve_guarded_file(&mut self, path: &str) {
        let (entry, path) = (Place::on_disk(path), Path::new(path));
        let real_path = Path::new(entry.real());
        if !path.exists() && self.is_writable(real_path) && !self.is_guarded(&entry, Access::Read) {
            let is_guarded = self.is_guarded(&entry, Access::Write);
            self.found.reserved_files.extend(is_guarded.then(|| real_path.into()));
        }
    }

    fn reserve_names(&mut self, home: Option<&Path>) {
        let own_files: Vec<PathBuf> = self.list_own_files().map(|own| own.real().into()).collect();
        let own_files: Vec<PathBuf> = own_files.into_iter().filter(|path| self.is_writable(path)).collect();
        let home = home.filter(|home| self.is_writable(home));
        let Findings { reserved_directories: directories, reserved_files: files, secrets, .. } = &mut self.found;
        for directory in self.writable {
            directories.extend(RESERVED_DIRECTORIES.map(|name| directory.join(name)));
            files.extend(RESERVED_FILES.map(|name| directory.join(name)));
        }
        if let Some(home) = home {
            let secret_directories = sensitive::SECRET_DIRS.iter().map(|name| home.join(name));
            directories.extend(secret_directories.clone());
            secrets.extend(secret_directories);
            files.extend(RESERVED_HOME_FILES.map(|name| home.join(name)));
        }
        for path in own_files {
            let is_directory = path.is_dir() || path.ends_with("askup");
            if is_directory { &mut *directories } else { &mut *files }.insert(path);
        }
        files.retain(|file| !file.ancestors().any(|ancestor| directories.contains(ancestor)));
    }

    fn list_own_files(&self) -> impl Iterator<Item = &Place> {
        self.judge.levels.iter().flat_map(|level| &level.policy.own_files)
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().any(|directory| path.starts_with(directory))
    }

    fn is_guarded(&self, entry: &Place, access: Access) -> bool {
        self.judge.levels.iter().any(|level| level.rules(None).file_guard(entry, access).is_some())
    }
}
