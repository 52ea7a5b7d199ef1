//! Trust in the files from which a vendor loads a project's sub-agents, skills, commands and MCP servers.
//!
//! Each file is accepted by its content, so one that a pull or an agent changes must be accepted again.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use askup_os::bounded_read;
use ignore::WalkBuilder;
use serde_json::Value;

use super::Store;
use super::trust::{Record, Untrusted};
use crate::Error;

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_FILE_COUNT: usize = 10_000;
/// What package managers write into a vendor's directory.
const GENERATED_NAMES: [&str; 6] =
    [".gitignore", "__pycache__", "bun.lock", "node_modules", "package-lock.json", "package.json"];

/// The state of a project's vendor files.
#[derive(Debug, PartialEq, Eq)]
pub enum VendorTrust {
    NoFiles,
    Accepted,
    Unaccepted(Untrusted),
}

impl Store {
    /// Checks the files at `relative_paths` below each directory from `directory` up to its project's root.
    pub fn check_vendor_files(&self, directory: &Path, relative_paths: &[&str]) -> Result<VendorTrust, Error> {
        let project = self.project(directory);
        // The files in the home directory are the user's own.
        let is_in_project =
            |ancestor: &&Path| ancestor.starts_with(&project.root) && Some(*ancestor) != self.places.home.as_deref();
        let mut entries = BTreeSet::new();
        for ancestor in directory.ancestors().take_while(is_in_project) {
            for path in relative_paths.iter().map(|path| ancestor.join(path)).filter(|path| path.exists()) {
                collect_entries(&path, &project.root, &mut entries).map_err(Error::io("read", &path))?;
            }
        }
        if entries.is_empty() {
            return Ok(VendorTrust::NoFiles);
        }
        let key = get_record_key(&project.main);
        let record_path = self.places.config.as_deref().map(|config| Record::path(config, &key));
        let record =
            Record::parse(record_path.and_then(|path| bounded_read::read(&path, MAX_FILE_BYTES).ok()).as_deref());
        let entries = Vec::from_iter(entries.difference(&record.accepted).cloned());
        Ok(if entries.is_empty() {
            VendorTrust::Accepted
        } else {
            VendorTrust::Unaccepted(Untrusted { file: project.root, entries, key })
        })
    }
}

/// Returns the name under which the accepted vendor files of `main_checkout` are recorded. No such file exists.
pub(super) fn get_record_key(main_checkout: &Path) -> PathBuf {
    main_checkout.join(".askup/vendor-files")
}

fn collect_entries(path: &Path, root: &Path, entries: &mut BTreeSet<String>) -> io::Result<()> {
    let mut walker = WalkBuilder::new(path);
    walker
        .standard_filters(false)
        .follow_links(true)
        .filter_entry(|entry| !GENERATED_NAMES.iter().any(|name| entry.file_name() == *name));
    for entry in walker.build() {
        let entry = entry.map_err(io::Error::other)?;
        if entry.file_type().is_some_and(|file_type| file_type.is_file()) {
            let content = bounded_read::read(entry.path(), MAX_FILE_BYTES)?;
            entries.extend(describe_file(entry.path().strip_prefix(root).unwrap_or(entry.path()), &content));
        }
        if entries.len() > MAX_FILE_COUNT {
            return Err(io::Error::other(format!("it has more than {MAX_FILE_COUNT} files")));
        }
    }
    Ok(())
}

/// Returns the entry by which `content` is accepted, or `None` if it sets nothing up.
fn describe_file(relative_path: &Path, content: &[u8]) -> Option<String> {
    let digest = match serde_json::from_slice(content) {
        Ok(Value::Object(mut settings)) => {
            // Claude Code's rules are accepted one by one, and OpenCode adds the schema to its settings by itself.
            settings.retain(|key, _| !["$schema", "permissions"].contains(&key.as_str()));
            (!settings.is_empty()).then(|| blake3::hash(Value::Object(settings).to_string().as_bytes()))?
        }
        _ => (!content.is_empty()).then(|| blake3::hash(content))?,
    };
    Some(format!("vendor file {} ({})", relative_path.display(), &digest.to_hex()[..32]))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::Places;

    #[test]
    fn file_is_trusted_only_with_its_accepted_content() {
        let (project, config) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let store = Store::new(Places { config: Some(config.path().into()), ..Places::default() });
        let check = || store.check_vendor_files(project.path(), &[".claude"]).unwrap();
        let accept = || match check() {
            VendorTrust::Unaccepted(untrusted) => store.trust(&[untrusted]).unwrap(),
            other => panic!("expected an unaccepted file, found {other:?}"),
        };
        fs::create_dir_all(project.path().join(".claude/agents")).unwrap();
        fs::write(project.path().join(".claude/settings.json"), r#"{"permissions":{"allow":["Read"]}}"#).unwrap();
        assert_eq!(check(), VendorTrust::NoFiles);
        for content in ["first", "second"] {
            fs::write(project.path().join(".claude/agents/helper.md"), content).unwrap();
            accept();
            assert_eq!(check(), VendorTrust::Accepted);
        }
        assert!(store.distrust(project.path()).unwrap());
        accept();
    }
}
