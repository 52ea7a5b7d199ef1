//! What the person has accepted of a project's settings.
//!
//! Each entry is accepted by itself. So a rule that askup adds vouches for no other, and a pull that brings one new
//! rule leaves the old ones working.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::settings::{HookGroup, Settings};
use crate::{Disk, Repository, TrackedFiles};

/// The entries of one file that would loosen the policy and have not been accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Untrusted {
    pub file: PathBuf,
    /// One line each, such as `allow Bash(make:*)`. They are the project's text: make them visible before showing them.
    pub entries: Vec<String>,
    /// The file's name in the main checkout, so that worktrees share its trust.
    pub(super) key: PathBuf,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub file: PathBuf,
    pub accepted: BTreeSet<String>,
}

impl Record {
    /// A damaged record accepts nothing.
    pub fn parse(bytes: Option<&[u8]>) -> Self {
        bytes.and_then(|bytes| serde_json::from_slice(bytes).ok()).unwrap_or_default()
    }

    pub fn path(config: &Path, key: &Path) -> PathBuf {
        let digest = blake3::hash(key.as_os_str().as_encoded_bytes()).to_hex();
        config.join("trust").join(format!("{}.json", &digest[..32]))
    }
}

pub(super) fn allow_entry(rule: &str) -> String {
    ["allow ", rule.trim()].concat()
}

pub(super) fn directory_entry(directory: &str) -> String {
    ["directory ", directory].concat()
}

/// Takes out of `settings` all that loosens the policy and is not `accepted`, and returns it.
pub(super) fn withhold(settings: &mut Settings, accepted: &BTreeSet<String>) -> Vec<String> {
    let mut withheld = Vec::new();
    let mut keep = |entry: String| {
        let is_accepted = accepted.contains(&entry);
        withheld.extend((!is_accepted).then_some(entry));
        is_accepted
    };
    let permissions = &mut settings.permissions;
    permissions.allow.retain(|rule| keep(allow_entry(rule)));
    permissions.additional_directories.retain(|directory| keep(directory_entry(directory)));
    permissions.default_mode.take_if(|mode| !keep(format!("mode {mode}")));
    let mut keep_hooks = |event: &str, groups: &mut Vec<HookGroup>| {
        groups.retain(|group| keep(format!("hook {event} {}", serde_json::json!(group))));
    };
    keep_hooks("PreToolUse", &mut settings.hooks.pre_tool_use);
    keep_hooks("PermissionRequest", &mut settings.hooks.permission_request);
    keep_hooks("PermissionDenied", &mut settings.hooks.permission_denied);
    settings.classifier.take_if(|classifier| !keep(format!("classifier {}", serde_json::json!(classifier))));
    settings.disable_all_hooks = settings.disable_all_hooks && keep("disableAllHooks".into());
    withheld
}

/// Whose a project's local settings file is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ownership {
    /// It lies at the top of a git checkout that does not track it, so it did not come with the clone.
    Person,
    /// Git tracks it, or that cannot be ruled out.
    Project,
    /// Git does not track it, but it changed while git held `index.lock`. A checkout writes its files before the
    /// index that lists them.
    Undetermined,
}

/// Returns the path of `index.lock` in the checkout whose local settings are `file`.
pub(super) fn get_index_lock_path(file: &Path) -> Option<PathBuf> {
    Some(file.parent()?.parent()?.join(".git/index.lock"))
}

/// A file that is seen to be tracked gets a marker beside its `record`, so that `git rm --cached` cannot make it trusted.
pub(super) fn get_ownership(file: &Path, record: Option<&Path>) -> Ownership {
    let marker = record.map(|record| record.with_extension("tracked"));
    let (Some(directory), Some(lock)) = (file.parent(), get_index_lock_path(file)) else { return Ownership::Project };
    let git_directory = lock.with_file_name("");
    if marker.as_ref().is_some_and(|marker| marker.try_exists().unwrap_or(true))
        || !git_directory.join("HEAD").is_file()
        || directory.is_symlink()
        || directory.to_str().is_none_or(|directory| Repository::open(directory, &Disk).is_some())
    {
        return Ownership::Project;
    }
    // The lock is examined before the index, so that a checkout that ends in between is seen in one or the other.
    let changed_under_lock = lock.symlink_metadata().is_ok_and(|lock| {
        let get_change_time = |metadata: Metadata| {
            Some(UNIX_EPOCH + Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?))
        };
        let times = file.symlink_metadata().ok().and_then(get_change_time).zip(lock.created().ok());
        times.is_none_or(|(changed_at, locked_at)| changed_at >= locked_at)
    });
    let Ok(index) = TrackedFiles::load(&git_directory) else { return Ownership::Project };
    let relative_path = [directory, file].map(|path| path.file_name().unwrap_or_default().to_string_lossy()).join("/");
    if !index.could_contain(&relative_path) {
        return if changed_under_lock { Ownership::Undetermined } else { Ownership::Person };
    }
    if let Some(marker) = marker {
        // Where the marker cannot be written, no trust can be recorded either, and the index alone decides.
        _ = marker.parent().map(std::fs::create_dir_all);
        _ = std::fs::write(&marker, file.as_os_str().as_encoded_bytes());
    }
    Ownership::Project
}
