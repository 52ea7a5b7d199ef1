//! Locations outside the working directories that an agent may use without a rule.

use crate::policy::Policy;
use crate::{FileSystem, Repository, path, wildcard};

pub(crate) const TEMPORARY_DIRECTORY: &str = "/tmp";

/// Directories into which package managers and toolchains unpack sources. `~` is the home directory, a leading `/`
/// is the root, and other patterns match at any depth.
const DEPENDENCY_DIRECTORIES: &[&str] = &[
    "~/.cargo/registry",
    "~/.cargo/git/checkouts",
    "~/.rustup/toolchains",
    "/usr/local/cargo/registry",
    "/usr/local/rustup/toolchains",
    "go/pkg/mod",
    "/usr/local/go",
    "/usr/lib/go*",
    "lib*/python*/site-packages",
    "/usr/lib*/python*",
    "/usr/local/lib/python*",
    "lib/node_modules",
    "~/.bun/install/cache",
    "~/.m2/repository",
    "~/.gradle/caches/modules-2",
    "/usr/lib/jvm",
    "~/.nuget/packages",
    "lib/ruby/gems",
    "~/.gem/ruby",
    "~/.hex/packages",
    "~/.pub-cache/hosted",
    "/usr/include",
    "/usr/local/include",
];
/// Where Claude Code keeps the instructions that the person has installed for it, and its plans.
const CLAUDE_READABLE_DIRECTORIES: [&str; 4] = ["skills", "commands", "agents", "plans"];

/// Returns whether `directory` is where Claude Code keeps one project's transcripts or background task output.
pub(crate) fn is_claude_project_directory(directory: &str) -> bool {
    let mut names = path::names(directory).rev();
    match (names.next(), names.next(), names.next()) {
        (Some(name), Some("projects"), Some(_)) => name.starts_with('-'),
        (Some(name), Some(parent), Some("tmp")) => name.starts_with('-') && parent.starts_with("claude-"),
        _ => false,
    }
}

impl Policy {
    /// Returns whether `form` is among the sources of installed packages, toolchains or agent skills.
    pub fn is_dependency_source(&self, form: &str) -> bool {
        let starts_with = |mut names: std::str::Split<'_, char>, pattern: &str| {
            path::names(pattern)
                .all(|expected| names.next().is_some_and(|name| wildcard::matches_stars(expected, name)))
        };
        let below = |directory: Option<&str>| Some(path::below(form, directory?)?.split('/'));
        let matches = |pattern: &&str| match pattern.split_at(1) {
            ("~", rest) => below(self.home()).is_some_and(|names| starts_with(names, rest)),
            ("/", rest) => below(Some("/")).is_some_and(|names| starts_with(names, rest)),
            _ => form.match_indices('/').any(|(index, _)| starts_with(form[index + 1..].split('/'), pattern)),
        };
        let in_claude_directory = self.get_claude_relative_path(form).and_then(|relative| relative.split('/').next());
        DEPENDENCY_DIRECTORIES.iter().any(matches)
            || in_claude_directory.is_some_and(|name| CLAUDE_READABLE_DIRECTORIES.contains(&name))
    }

    /// Returns whether `form` is a plan that Claude Code writes in `plan` mode.
    pub fn is_plan_file(&self, form: &str) -> bool {
        let name = self.get_claude_relative_path(form).and_then(|relative| relative.strip_prefix("plans/"));
        name.is_some_and(|name| name.ends_with(".md") && !name.contains('/'))
    }

    /// Returns whether `form` is among the transcripts, task output and memory that Claude Code keeps for this project.
    pub fn is_own_session_data(&self, form: &str) -> bool {
        // Claude Code names the directory after the project's path, with `-` for all but letters and digits.
        let to_name = |directory: &str| directory.replace(|character: char| !character.is_ascii_alphanumeric(), "-");
        let is_in_claude_directory =
            self.get_claude_relative_path(form).is_some() || path::is_within(form, TEMPORARY_DIRECTORY);
        let project_directory = path::ancestors(form).find(|ancestor| is_claude_project_directory(ancestor));
        project_directory
            .map(path::file_name)
            .is_some_and(|name| is_in_claude_directory && self.dir.forms().any(|directory| to_name(directory) == name))
    }

    /// Returns whether `form` is a Markdown file of Claude Code's memory, which changes no permission.
    pub fn is_memory_file(&self, form: &str) -> bool {
        let names: Vec<&str> = self.get_claude_relative_path(form).unwrap_or("").split('/').collect();
        matches!(names[..], ["projects", _, "memory", name] if name.ends_with(".md"))
    }

    fn get_claude_relative_path<'a>(&self, form: &'a str) -> Option<&'a str> {
        self.claude_config.as_ref()?.forms().find_map(|directory| path::below(form, directory))
    }

    /// Returns whether `form` is a scratch file or directory below the temporary directory.
    ///
    /// A top-level entry that contains a project, the home directory or askup's state is not scratch space. Unless
    /// `is_private_mount`, neither is one that is hidden, private, another user's, or a git checkout.
    pub fn is_scratch(&self, form: &str, is_private_mount: bool, fs: &dyn FileSystem) -> bool {
        let Some(name) = path::below(form, TEMPORARY_DIRECTORY).and_then(|rest| path::names(rest).next()) else {
            return false;
        };
        let entry = path::join(TEMPORARY_DIRECTORY, name);
        let known = [&self.dir, &self.main_checkout].into_iter().chain(&self.home).chain(&self.state);
        if known.flat_map(|known| known.forms()).any(|known| path::is_within(known, &entry)) {
            return false;
        }
        let is_checkout = |directory: &str| Repository::open(directory, fs).is_some();
        is_private_mount
            || !(name.starts_with('.')
                || fs.is_restricted(&entry)
                || path::ancestors(form).take_while(|ancestor| *ancestor != TEMPORARY_DIRECTORY).any(is_checkout))
    }
}
