//! Where settings live.

use std::path::{Path, PathBuf};

/// The directories that do not depend on a project. All are absolute.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Places {
    pub home: Option<PathBuf>,
    /// askup's own directory of user settings, which also records what the person has trusted.
    pub config: Option<PathBuf>,
    /// Claude Code's directory of user settings.
    pub claude_config: Option<PathBuf>,
    /// askup's directory of managed settings.
    pub managed: Option<PathBuf>,
    /// Claude Code's directory of managed settings.
    pub claude_managed: Option<PathBuf>,
    /// askup's state directory, any use of which is a safety check.
    pub state: Option<PathBuf>,
}

impl Places {
    pub fn from_env() -> Self {
        let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        // The XDG specification says to ignore a relative path.
        let absolute = |name| set(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let from_here = |name| std::path::absolute(set(name)?).ok();
        let defaults =
            std::env::home_dir().filter(|home| home.is_absolute()).map(|home| Self::in_home(&home)).unwrap_or_default();
        Self {
            config: absolute("XDG_CONFIG_HOME").map(|dir| dir.join("askup")).or(defaults.config),
            claude_config: from_here("CLAUDE_CONFIG_DIR").or(defaults.claude_config),
            managed: Some("/etc/askup".into()),
            claude_managed: Some("/etc/claude-code".into()),
            state: from_here("ASKUP_DIR")
                .or_else(|| Some(absolute("XDG_STATE_HOME")?.join("askup")))
                .or(defaults.state),
            home: defaults.home,
        }
    }

    /// The default places below a home directory, with no managed settings.
    pub fn in_home(home: &Path) -> Self {
        Self {
            home: Some(home.to_owned()),
            config: Some(home.join(".config/askup")),
            claude_config: Some(home.join(".claude")),
            managed: None,
            claude_managed: None,
            state: Some(home.join(".local/state/askup")),
        }
    }
}

/// The project that a directory belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Project {
    /// The nearest git checkout, else the nearest directory with settings, else the directory itself.
    /// The home directory is the project only of itself.
    pub root: PathBuf,
    /// The main checkout if the root is a worktree, else the root.
    pub main: PathBuf,
}

impl Project {
    pub fn find(dir: &Path, home: Option<&Path>) -> Self {
        let candidates = || dir.ancestors().take_while(|ancestor| *ancestor == dir || Some(*ancestor) != home);
        // The sandbox holds these names with directories that contain only a `.gitignore`, which mark nothing.
        let marks = |path: PathBuf| match path.read_dir() {
            Ok(mut entries) => entries.any(|entry| !entry.is_ok_and(|entry| entry.file_name() == ".gitignore")),
            Err(error) => error.kind() != std::io::ErrorKind::NotFound && path.exists(),
        };
        let holding = |names: &[&str]| candidates().find(|dir| names.iter().any(|name| marks(dir.join(name))));
        let root = holding(&[".git"]).or_else(|| holding(&[".askup", ".claude"])).unwrap_or(dir);
        Self { root: root.to_owned(), main: main_checkout(root).unwrap_or_else(|| root.to_owned()) }
    }

    /// The main checkout's counterpart of a path in this project.
    pub(crate) fn in_main(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(&self.root) {
            Ok(rest) => self.main.components().chain(rest.components()).collect(),
            Err(_) => path.to_owned(),
        }
    }
}

fn main_checkout(worktree: &Path) -> Option<PathBuf> {
    use crate::{Disk, FileSystem};
    let pointer = worktree.join(".git");
    let git_dir = worktree.join(Disk.read(pointer.to_str()?)?.strip_prefix("gitdir:")?.trim()).canonicalize().ok()?;
    // Anyone can write a pointer, and so borrow another project's trust. Only the main checkout points back.
    let back = git_dir.join(Disk.read(git_dir.join("gitdir").to_str()?)?.trim()).canonicalize().ok()?;
    let common = git_dir.parent().filter(|dir| dir.ends_with("worktrees"))?.parent()?;
    (back == pointer.canonicalize().ok()? && common.ends_with(".git")).then(|| common.parent().map(Path::to_owned))?
}
