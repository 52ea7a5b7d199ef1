//! The effects of a git command that depend on the repository.

use askup_shell::{Access, Part, Target, TrackedRead, Walk};

use super::files::{Blind, Finder, Reach, Touched};
use super::request::operand;
use crate::fs::Place;
use crate::git::{Commits, Repository};
use crate::{FileSystem, Kind, path, sensitive, wildcard};

/// The files that one pathspec selects.
struct Pathspec {
    /// An absolute path, in which `*` matches any text. It selects what it matches and everything below.
    pattern: String,
    is_exclusion: bool,
}

impl Pathspec {
    /// Returns `None` for syntax that is not interpreted here.
    fn parse(text: &str, directory: &str) -> Option<Self> {
        let excluded = [":!", ":^", ":(exclude)"].iter().find_map(|magic| text.strip_prefix(magic));
        let text = excluded.unwrap_or(text);
        let is_plain = !text.starts_with(':') && !text.contains(['?', '[', '\\']);
        is_plain
            .then(|| Self { pattern: path::normalize(&path::join(directory, text)), is_exclusion: excluded.is_some() })
    }

    fn matches(&self, file: &str) -> bool {
        path::is_within(file, &self.pattern) || wildcard::matches_stars(&self.pattern, file)
    }
}

impl Finder<'_> {
    /// Adds the files that `read` names by `REVISION:PATH`, and those that it can print and a deny or ask rule covers.
    /// `is_head_stable` is whether no other command of the line can move `HEAD`.
    pub(super) fn add_tracked_reads(
        &self,
        read: &TrackedRead,
        part: &Part,
        is_head_stable: bool,
        touched: &mut Touched,
    ) {
        if !self.guarded && read.revision_paths.is_empty() {
            return;
        }
        let mut add_all = || {
            let mut directories = part.directories.iter();
            part.directories.first()?;
            directories.try_for_each(|directory| self.add_reads_in(directory, read, part, is_head_stable, touched))
        };
        if add_all().is_none() {
            let what = "the tracked files of a repository whose index or history cannot be listed".to_owned();
            touched.blind.push(Blind { access: Access::Read, what });
        }
    }

    /// Adds the untracked files that `part` could print after another command of the line has staged them.
    pub(super) fn add_staged_reads(&mut self, part: &Part, touched: &mut Touched) {
        for directory in &part.directories {
            if let Some(repository) = Repository::discover(directory, self.fs) {
                let walk = Walk { skips_ignored: true, exclude_dirs: vec![".git".into()], ..Walk::default() };
                self.add(&operand(Access::Read, Target::Path(repository.root), Some(walk)), touched);
            }
        }
    }

    fn add_reads_in(
        &self,
        directory: &str,
        read: &TrackedRead,
        part: &Part,
        is_head_stable: bool,
        touched: &mut Touched,
    ) -> Option<()> {
        let directory = self.locate(directory).ok()?;
        let directory = directory.real();
        let Some(repository) = Repository::discover(directory, self.fs) else { return Some(()) };
        let mut named_trees = Vec::new();
        for text in &read.revision_paths {
            let base = if text.starts_with("./") || text.starts_with("../") { directory } else { &repository.root };
            let file = path::normalize(&path::join(base, text));
            touched.add_git_read(file.clone(), Reach::Named, sensitive::is_secret(&file));
            if self.fs.kind(&file) != Some(Kind::File) {
                named_trees.push(Pathspec { pattern: file, is_exclusion: false });
            }
        }
        if !self.guarded || (read.prints_only_operands && named_trees.is_empty()) {
            return Some(());
        }

        // Without `--`, git takes an operand for a path if it exists, and fails if it is also a revision.
        let words = || part.spellings.iter().flat_map(|spelling| spelling.text.split(' '));
        let has_separator = words().any(|word| word == "--");
        let is_path = |operand: &&String| !has_separator && self.fs.kind(&path::join(directory, operand)).is_some();
        let texts = read.pathspecs.iter().chain(read.ambiguous_operands.iter().filter(is_path));
        let pathspecs: Option<Vec<Pathspec>> = texts.map(|text| Pathspec::parse(text, directory)).collect();
        // `git show` prints a blob whatever the pathspecs are.
        let is_object_id = |word: &str| word.len() >= 4 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        let pathspecs = pathspecs.filter(|_| !(words().any(|word| word == "show") && words().any(is_object_id)));
        let (exclusions, inclusions): (Vec<_>, Vec<_>) =
            pathspecs.into_iter().flatten().partition(|pathspec| pathspec.is_exclusion);
        let matches = |pathspecs: &[Pathspec], file: &str| pathspecs.iter().any(|pathspec| pathspec.matches(file));
        let is_printed = |file: &String| {
            let is_selected = (inclusions.is_empty() || matches(&inclusions, file)) && !matches(&exclusions, file);
            matches(&named_trees, file) || (is_selected && !read.prints_only_operands)
        };

        let mut listings = vec![self.fs.list_tracked(&repository.git_directory)?];
        if read.includes_history || words().any(|word| word.starts_with("--ca") || word.starts_with("--stag")) {
            let is_recent = is_head_stable && self.reads_only_head(part, directory);
            let commits = if is_recent { Commits::HeadAndParents } else { Commits::All };
            listings.push(self.fs.list_committed(&repository, commits)?);
        }
        let to_absolute = |relative_path: &str| path::join(&repository.root, relative_path);
        for listing in listings {
            let is_guarded =
                |relative_path: &str| self.judge.is_read_guarded(&Place::plain(to_absolute(relative_path)));
            let guarded = listing.filter_paths((self.judge.get_guard_digest(), &repository.root), is_guarded);
            for file in guarded.iter().map(|relative_path| to_absolute(relative_path)).filter(is_printed) {
                touched.add_git_read(file, Reach::Visited, false);
            }
        }
        Some(())
    }

    /// Returns whether `part` is a `git diff` or `git show` that can print no commit but `HEAD` and its parents.
    fn reads_only_head(&self, part: &Part, directory: &str) -> bool {
        const FLAGS: [&str; 8] = ["HEAD", "--cached", "--staged", "--no-color", "--no-pager", "--stat", "-p", "-w"];
        part.spellings.iter().filter(|spelling| spelling.computed_from.is_none()).any(|spelling| {
            let words: Vec<&str> = spelling.text.split(' ').take_while(|word| *word != "--").collect();
            let ["git", "diff" | "show", arguments @ ..] = &words[..] else { return false };
            let is_path = |word: &str| {
                !word.starts_with('-')
                    && spelling.text.split(' ').all(|word| word != "--")
                    && self.fs.kind(&path::join(directory, word)).is_some()
            };
            arguments.iter().all(|word| FLAGS.contains(word) || word.starts_with("-U") || is_path(word))
        })
    }
}

/// Returns whether `part` can give git a file that it does not track yet.
pub(super) fn can_stage_files(part: &Part) -> bool {
    let is_staging = |word: &str| matches!(word, "add" | "stage" | "stash" | "update-index");
    let mut arguments = part.spellings.iter().filter_map(|spelling| spelling.text.strip_prefix("git "));
    !part.is_read_only() && arguments.any(|arguments| arguments.split(' ').any(is_staging))
}

/// Returns whether `part` can apply or discard an entry of a stash that other checkouts share.
pub(super) fn uses_shared_stash(part: &Part, cwd: &str, fs: &dyn FileSystem) -> bool {
    let takes_entry = |spelling: &askup_shell::Spelling| {
        let Some(arguments) = spelling.text.strip_prefix("git ") else { return false };
        let mut words = arguments.split(' ').filter(|word| !word.starts_with('-'));
        let names_stash = |word: &str| word.trim_matches(['\'', '"']).trim_start_matches("refs/").starts_with("stash");
        let is_commit_id = |word: &str| word.len() >= 7 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        match (words.next(), words.next()) {
            (Some("stash"), Some("pop" | "drop" | "clear" | "branch")) => true,
            (Some("stash"), Some("apply")) => !words.next().is_some_and(is_commit_id),
            (Some("stash"), Some(_)) => spelling.computed_from.is_some_and(|offset| offset <= "git stash ".len()),
            (Some("update-ref"), Some(reference)) => names_stash(reference),
            (Some("reflog"), Some("delete" | "expire" | "drop")) => {
                arguments.contains("--all") || words.any(names_stash)
            }
            _ => false,
        }
    };
    let mut directories = part.directories.iter().map(String::as_str).chain(part.directories.is_empty().then_some(cwd));
    part.spellings.iter().any(takes_entry)
        && directories
            .any(|directory| Repository::discover(directory, fs).is_some_and(|found| found.is_linked_worktree()))
}
