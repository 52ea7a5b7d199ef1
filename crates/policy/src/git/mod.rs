//! Reads what evaluation needs to know of a git repository.

mod history;
mod tracked_files;

pub use self::history::Commits;
pub(crate) use self::history::list_committed_files;
pub use self::tracked_files::TrackedFiles;
use crate::fs::Place;
use crate::{FileSystem, Kind, path};

/// Git's own limit on nested `include.path` entries.
const MAX_INCLUDE_DEPTH: usize = 10;
const MAX_CONFIG_FILES: usize = 64;
/// The keys, in any section, whose value is a command that git runs unasked.
const COMMAND_KEYS: &[&str] = &[
    "askpass",
    "clean",
    "command",
    "driver",
    "external",
    "fsmonitor",
    "gitproxy",
    "helper",
    "process",
    "program",
    "receivepack",
    "smudge",
    "sshcommand",
    "textconv",
    "uploadpack",
];

/// A git checkout. All paths are absolute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    pub root: String,
    /// Holds `HEAD` and the index.
    pub git_directory: String,
    /// Holds the configuration, the hooks and the stash. It differs from `git_directory` in a linked worktree.
    pub common_directory: String,
}

/// The configuration by which git can execute other programs.
pub(crate) struct CodeSources {
    /// The default hooks directory and every value of `core.hooksPath`, whichever of them applies.
    pub directories: Vec<String>,
    /// Every configuration file that git could read, existing or not.
    pub config_files: Vec<String>,
    /// A configuration file defines hooks, or cannot be read.
    pub has_configured_hooks: bool,
    /// The name and the URL of each remote.
    pub remotes: Vec<(String, String)>,
    /// The command lines of filters, helpers and drivers.
    pub commands: Vec<String>,
}

impl Repository {
    /// Returns the innermost checkout that contains the absolute path `directory`.
    pub fn discover(directory: &str, fs: &dyn FileSystem) -> Option<Self> {
        let directory = Place::locate(directory, "/", fs)?;
        path::ancestors(directory.real()).find_map(|root| Self::open(root, fs))
    }

    /// Returns the checkout whose root is `root`. A `.git` directory with no `HEAD`, such as a sandbox's placeholder, is none.
    pub fn open(root: &str, fs: &dyn FileSystem) -> Option<Self> {
        let dot_git = path::join(root, ".git");
        let git_directory = match fs.kind(&dot_git)? {
            Kind::Directory => fs.kind(&path::join(&dot_git, "HEAD")).map(|_| dot_git)?,
            _ => {
                let pointer = fs.read(&dot_git).unwrap_or_default();
                let target = pointer.strip_prefix("gitdir:").map(|target| path::join(root, target.trim()));
                target.map_or(dot_git, |target| path::normalize(&target))
            }
        };
        let common_directory = match fs.read(&path::join(&git_directory, "commondir")) {
            Some(target) => path::normalize(&path::join(&git_directory, target.trim())),
            None => git_directory.clone(),
        };
        Some(Self { root: root.to_owned(), git_directory, common_directory })
    }

    pub fn is_linked_worktree(&self) -> bool {
        self.git_directory != self.common_directory
    }

    /// Scans the configuration, following every include whatever its condition.
    pub(crate) fn find_code_sources(&self, home: Option<&str>, fs: &dyn FileSystem) -> CodeSources {
        let mut sources = CodeSources {
            directories: vec![path::join(&self.common_directory, "hooks")],
            config_files: Vec::new(),
            has_configured_hooks: false,
            remotes: Vec::new(),
            commands: Vec::new(),
        };
        let own_files =
            [path::join(&self.common_directory, "config"), path::join(&self.git_directory, "config.worktree")];
        let files = own_files.into_iter().chain(list_user_config_files(home)).chain(["/etc/gitconfig".to_owned()]);
        let mut pending: Vec<(String, usize)> = files.map(|file| (file, 0)).collect();
        while let Some((file, depth)) = pending.pop() {
            let text = fs.read(&file);
            if depth > MAX_INCLUDE_DEPTH || sources.config_files.len() > MAX_CONFIG_FILES {
                sources.has_configured_hooks = true;
                break;
            }
            sources.has_configured_hooks |= text.is_none() && fs.kind(&file).is_some();
            for ConfigEntry { section, subsection, key, value } in parse_config(text.as_deref().unwrap_or("")) {
                let resolve = |base: &str| path::normalize(&path::absolute(value, base, home));
                match (section.as_str(), key.as_str()) {
                    ("hook", _) => sources.has_configured_hooks = true,
                    ("core", "hookspath") | ("include" | "includeif", "path") if value.contains(['\\', '"', '%']) => {
                        sources.has_configured_hooks = true;
                    }
                    ("core", "hookspath") => sources.directories.push(resolve(&self.root)),
                    ("include" | "includeif", "path") => pending.push((resolve(path::parent(&file)), depth + 1)),
                    ("remote", "url" | "pushurl") => sources.remotes.push((subsection.into(), value.into())),
                    (_, key) if COMMAND_KEYS.contains(&key) => sources.commands.push(value.into()),
                    _ => {}
                }
            }
            sources.config_files.push(file);
        }
        sources
    }
}

pub(crate) fn list_user_config_files(home: Option<&str>) -> impl Iterator<Item = String> {
    home.into_iter().flat_map(|home| [".gitconfig", ".config/git/config"].map(|name| path::join(home, name)))
}

/// `section` and `key` are in lower case. Escapes are left as they are.
struct ConfigEntry<'a> {
    section: String,
    subsection: &'a str,
    key: String,
    value: &'a str,
}

fn parse_config(text: &str) -> impl Iterator<Item = ConfigEntry<'_>> {
    let (mut section, mut subsection) = (String::new(), "");
    text.trim_start_matches('\u{feff}').lines().filter_map(move |line| {
        let mut entry = line.trim_start();
        if let Some(header) = entry.strip_prefix('[') {
            section = header.split([' ', '\t', '.', ']']).next().unwrap_or("").to_lowercase();
            let subsection_end =
                header.find(']').filter(|end| !header[..*end].contains('"')).or_else(|| header.find("\"]"));
            subsection = header[..subsection_end?].split_once('"').map_or("", |(_, name)| name);
            entry = header[subsection_end?..].split_once(']')?.1;
        }
        let (key, value) = entry.split_once('=')?;
        let value = value.trim();
        let quoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let value = quoted.unwrap_or_else(|| value.split(['#', ';']).next().unwrap_or(value).trim_end());
        Some(ConfigEntry { section: section.clone(), subsection, key: key.trim().to_lowercase(), value })
    })
}
