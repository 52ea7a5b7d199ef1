//! Chooses the symbolic links that a vendor's program may follow.
//!
//! That program can open its login, so the mounts that an agent can write are `nosymfollow` in its namespace. A link that
//! it needs is covered there by one to the absolute, resolved target, whose meaning no rename can change. If a command
//! replaces the link, the kernel drops that mount.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use crate::helper::LinkMount;
use crate::layout::{LINK_DIRECTORY_NAME, Layout, Mount};
use crate::refusal::Inspector;
use crate::{Storage, paths};

/// Directories with many entries, none of which a vendor opens without a call.
const SKIPPED_DIRECTORIES: [&str; 2] = [".git", "site-packages"];

/// Above this many entries, the search is not repeated after each call.
const MAX_REPEATED_ENTRIES: usize = 10_000;

/// The result of the latest search for links.
#[derive(Default)]
pub struct LinkSearch {
    /// The path, inode and change time of each link.
    found: HashSet<(PathBuf, u64, i64, i64)>,
    entry_count: usize,
}

impl LinkSearch {
    pub fn is_repeatable(&self) -> bool {
        self.entry_count <= MAX_REPEATED_ENTRIES
    }

    /// Searches again, and returns the links that the previous search did not find.
    pub fn find_new_links(&mut self, layout: &Layout) -> Vec<PathBuf> {
        let identify_link = |path: PathBuf| {
            let metadata = path.symlink_metadata().ok()?;
            Some((path, metadata.ino(), metadata.ctime(), metadata.ctime_nsec()))
        };
        let (links, entry_count) = layout.find_untrusted_links();
        let found = links.into_iter().filter_map(identify_link).collect();
        let previous = std::mem::replace(self, Self { found, entry_count });
        self.found.difference(&previous.found).map(|(path, ..)| path.clone()).collect()
    }
}

impl Layout {
    /// Returns the links that are in the untrusted directories now, and the number of entries that were examined.
    fn find_untrusted_links(&self) -> (Vec<PathBuf>, usize) {
        let (mut links, mut directories) = (Vec::new(), Vec::from_iter(self.untrusted.iter().cloned()));
        let mut entry_count = 0;
        while let Some(directory) = directories.pop() {
            for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
                entry_count += 1;
                match entry.file_type() {
                    Ok(kind) if kind.is_symlink() => links.push(entry.path()),
                    Ok(kind) if kind.is_dir() => directories.extend(self.select_searched_directory(entry.path())),
                    _ => {}
                }
            }
        }
        (links, entry_count)
    }

    fn select_searched_directory(&self, path: PathBuf) -> Option<PathBuf> {
        if path.ends_with("node_modules") {
            return Some(path.join(".bin")).filter(|programs| !programs.is_symlink());
        }
        let is_skipped = SKIPPED_DIRECTORIES.iter().any(|name| path.ends_with(name)) || self.untrusted.contains(&path);
        (!is_skipped).then_some(path)
    }

    /// Returns whether `real_path` is, or contains, something that only the vendor's own process may open.
    fn leads_to_vendor_files(&self, real_path: &Path) -> bool {
        let is_hidden = matches!(self.inner.find_mount(real_path), Some((_, Mount::Hidden)));
        is_process_specific(real_path)
            || is_hidden && !self.is_tool_path(real_path)
            || self.inner.iter().any(|(path, mount)| *mount == Mount::Hidden && path.starts_with(real_path))
    }

    pub fn is_tool_path(&self, real_path: &Path) -> bool {
        self.tool_paths.iter().any(|allowed| real_path.starts_with(allowed))
    }
}

/// Returns whether `real_path` can lead to the environment, memory or descriptors of the process that opens it.
pub fn is_process_specific(real_path: &Path) -> bool {
    ["/dev", "/proc", paths::ROOT].iter().any(|directory| real_path.starts_with(directory))
}

/// Returns the mounts that let the vendor follow those of `links` that are harmless, and that hide the others from it.
pub fn plan_link_mounts(inspector: &Inspector, storage: &Storage, links: Vec<PathBuf>) -> io::Result<Vec<LinkMount>> {
    let layout = &inspector.layout;
    let plan_mount = |link: PathBuf| {
        let Some(target) = inspector.resolve_path(&link).filter(|real| !layout.leads_to_vendor_files(real)) else {
            return Ok(LinkMount { link, source: paths::UNREADABLE_FILE.into() });
        };
        let directory = storage.path().join(LINK_DIRECTORY_NAME);
        let file = tempfile::Builder::new().disable_cleanup(true).make_in(directory, |path| symlink(&target, path))?;
        Ok(LinkMount {
            link,
            source: Path::new(paths::RESOLVED_LINKS).join(file.path().file_name().unwrap_or_default()),
        })
    };
    links.into_iter().filter(|link| !layout.is_link_followed(link)).map(plan_mount).collect()
}
