//! The paths in a repository's commits.
//!
//! `git rev-list` lists them. It runs in a scratch git directory that links to the repository's objects and references,
//! so it reads no configuration that an agent could have written.

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use tempfile::TempDir;

use super::{ConfigEntry, Repository, TrackedFiles, parse_config};
use crate::{Disk, FileSystem, path};

/// How long an evaluation waits for a listing. The listing goes on, and serves later evaluations.
const WAIT_TIMEOUT: Duration = Duration::from_secs(3);
const PROCESS_TIMEOUT: Duration = Duration::from_secs(600);
const CACHE_CAPACITY: usize = 16;
const LINKED_ENTRIES: [&str; 7] = ["objects", "refs", "packed-refs", "reftable", "logs", "shallow", "worktrees"];

/// The commits whose paths are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commits {
    HeadAndParents,
    /// All that a reference or a reflog reaches.
    All,
}

#[derive(Default)]
struct Listing {
    /// The object ids from which `files` was listed.
    tips: BTreeSet<String>,
    files: Arc<TrackedFiles>,
}

/// The latest listing of one repository. It is `None` while a thread updates it.
type SharedListing = Arc<(Mutex<Option<Listing>>, Condvar)>;

/// Returns `None` if git fails, or takes longer than [`WAIT_TIMEOUT`].
pub(crate) fn list_committed_files(repository: &Repository, commits: Commits) -> Option<Arc<TrackedFiles>> {
    let shared = get_shared_listing(&repository.git_directory, commits);
    let mut listing = {
        let listing = shared.0.lock().ok()?;
        shared.1.wait_timeout_while(listing, WAIT_TIMEOUT, |listing| listing.is_none()).ok()?.0.take()?
    };
    let (repository, (sender, receiver)) = (repository.clone(), mpsc::channel());
    let update = move || {
        let files = update_listing(&mut listing, &repository, commits).map(|()| Arc::clone(&listing.files));
        *shared.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(listing);
        shared.1.notify_one();
        drop(sender.send(files));
    };
    thread::Builder::new().spawn(update).ok()?;
    receiver.recv_timeout(WAIT_TIMEOUT).ok()?.ok()
}

fn get_shared_listing(git_directory: &str, commits: Commits) -> SharedListing {
    static CACHE: Mutex<VecDeque<(String, Commits, SharedListing)>> = Mutex::new(VecDeque::new());
    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let index = cache.iter().position(|entry| entry.0 == git_directory && entry.1 == commits);
    let create = || Arc::new((Mutex::new(Some(Listing::default())), Condvar::new()));
    let shared = index.and_then(|index| cache.remove(index)).map_or_else(create, |entry| entry.2);
    cache.truncate(CACHE_CAPACITY - 1);
    cache.push_front((git_directory.to_owned(), commits, Arc::clone(&shared)));
    shared
}

fn update_listing(listing: &mut Listing, repository: &Repository, commits: Commits) -> io::Result<()> {
    let view = create_view(repository)?;
    let revisions = if commits == Commits::All { ["--all", "--reflog"] } else { ["HEAD", "HEAD^@"] };
    let tips = run_rev_list(view.path(), &["--no-walk", revisions[0], revisions[1]], "", |line| Some(line))?;
    if tips == listing.tips {
        return Ok(());
    }
    // Commits that are no longer reachable can still be named by their ids.
    let known = if commits == Commits::All { &*listing } else { &Listing::default() };
    let excluded = known.tips.iter().flat_map(|tip| ["^", tip, "\n"]);
    let input: String = tips.difference(&known.tips).flat_map(|tip| [tip, "\n"]).chain(excluded).collect();
    let depth = if commits == Commits::All { "--do-walk" } else { "--no-walk" };
    let mut paths = run_rev_list(view.path(), &["--objects", depth, "--stdin"], &input, |line| {
        line.split_once(' ').map(|(_, path)| path).filter(|path| !path.is_empty())
    })?;
    paths.extend(known.files.paths.iter().map(|path| path.to_string()));
    *listing = Listing { tips, files: Arc::new(TrackedFiles::from_paths(paths)) };
    Ok(())
}

fn create_view(repository: &Repository) -> io::Result<TempDir> {
    let (view, common_directory) = (tempfile::tempdir()?, Path::new(&repository.common_directory));
    for name in LINKED_ENTRIES {
        match common_directory.join(name) {
            source if source.exists() => std::os::unix::fs::symlink(source, view.path().join(name))?,
            _ if matches!(name, "objects" | "refs") => fs::create_dir(view.path().join(name))?,
            _ => {}
        }
    }
    let read = |directory: &str, name: &str| Disk.read(&path::join(directory, name)).unwrap_or_default();
    let mut config = String::from("[core]\nrepositoryformatversion = 1\n[extensions]\n");
    for ConfigEntry { section, key, value, .. } in parse_config(&read(&repository.common_directory, "config")) {
        let is_format = section == "extensions" && matches!(key.as_str(), "objectformat" | "refstorage");
        if is_format && value.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            config.extend([&key, " = ", value, "\n"]);
        }
    }
    fs::write(view.path().join("config"), config)?;
    // The main checkout's `HEAD` and reflog are among the links, and a linked worktree's are in `worktrees`.
    fs::write(view.path().join("HEAD"), read(&repository.git_directory, "HEAD"))?;
    Ok(view)
}

/// Returns the part that `select` takes from each line of the output.
fn run_rev_list(
    view: &Path,
    arguments: &[&str],
    input: &str,
    select: fn(&str) -> Option<&str>,
) -> io::Result<BTreeSet<String>> {
    let mut stdin = tempfile::tempfile_in(view)?;
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind())?;
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let mut command = Command::new("git");
    command.args(["rev-list", "--ignore-missing", "--missing=allow-any"]).args(arguments).arg("--").current_dir(view);
    command.env_clear().env("PATH", search_path).env("GIT_DIR", view);
    command.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_REF_PARANOIA", "0"), ("GIT_NO_REPLACE_OBJECTS", "1")]);
    let mut child = command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let stdout = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
    let (sender, receiver) = mpsc::channel();
    let read_output = move || {
        let lines = stdout.split(b'\n').map_while(Result::ok);
        let mut selected = BTreeSet::new();
        selected.extend(lines.filter_map(|line| select(&String::from_utf8_lossy(&line)).map(String::from)));
        drop(sender.send(selected));
    };
    let output =
        thread::Builder::new().spawn(read_output).ok().and_then(|_| receiver.recv_timeout(PROCESS_TIMEOUT).ok());
    if output.is_none() {
        child.kill()?;
    }
    let is_success = child.wait()?.success();
    output.filter(|_| is_success).ok_or_else(|| io::Error::other("git rev-list failed"))
}
