//! Turns an agent's work into a commit that can be merged.

use serde::{Deserialize, Serialize};

use crate::create::Worktree;
use crate::diff::{Diffstat, compute_diffstat, find_merge_base};
use crate::error::{Error, Result};
use crate::executor::{Executor, quote};
use crate::git::{ANY_CHANGE, format_path};
use crate::registry::{Annotation, WorktreeRecord};
use crate::repository::to_ref;
use crate::status::Work;

/// The longest subject of a commit that askup writes, in characters.
const MAX_SUBJECT_LENGTH: usize = 72;

/// Puts `HEAD` back on the branch `$1`, or explains why the work cannot be committed.
const CHECK_HEAD: &str = r#"set -e
fail() { echo "$1" >&2; exit 1; }
for name in rebase-merge rebase-apply; do
    test ! -e "$(git rev-parse --git-path $name)" || fail 'a rebase is in progress; finish or abort it'
done
test -z "$(git ls-files --unmerged)" || fail 'some conflicts are unresolved; resolve them and run `git add`'
if test "$(git symbolic-ref -q HEAD)" != "$1"; then
    git merge-base --is-ancestor "$1" HEAD || fail "HEAD has left $1; put the work on that branch"
    git update-ref "$1" HEAD
    git symbolic-ref HEAD "$1"
fi
"#;

/// A commit of an agent's branch, and what merging it would change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Candidate {
    pub commit: String,
    pub into: String,
    /// Every changed path, with both paths of a rename.
    pub files: Vec<String>,
    pub diffstat: Diffstat,
    /// The ignored paths that the agent created, which are removed with the worktree.
    pub ignored_paths: Vec<String>,
}

impl WorktreeRecord {
    /// Returns the message of a commit that holds the agent's work.
    pub(crate) fn format_commit_message(&self) -> String {
        let summary = self.summary.as_deref().unwrap_or_default().trim().replace('\0', "");
        match summary.lines().next() {
            Some(line) if line.chars().count() <= MAX_SUBJECT_LENGTH => {
                format!("{line}\n\n{}", summary[line.len()..].trim()).trim_end().into()
            }
            _ => format!("Add the work of {}\n\n{summary}", self.agent).trim_end().into(),
        }
    }
}

impl Worktree {
    /// Records the agent's description of its work, for commit messages.
    pub fn set_summary(&mut self, summary: Option<String>) -> Result<()> {
        self.record.summary = summary;
        self.registry.write_record(&self.record)
    }

    /// Commits what is left uncommitted, with the repository's hooks. Returns `None` if nothing is left to merge.
    ///
    /// A failure that the agent can repair is an [`Error::Step`].
    pub async fn create_candidate(&self, into: &str, executor: &impl Executor) -> Result<Option<Candidate>> {
        let work = self.registry.read_work(&self.record).await?;
        self.commit_work(work, into, executor).await
    }

    /// Like [`Worktree::create_candidate`], but fails if the work is not what `askup diff` last showed.
    pub async fn create_reviewed_candidate(&self, into: &str, executor: &impl Executor) -> Result<Option<Candidate>> {
        let WorktreeRecord { id, agent, checkout, .. } = &self.record;
        let work = self.registry.read_work(&self.record).await?;
        let Some(reviewed) = self.registry.read_annotation(id, Annotation::ReviewedTree)? else {
            return self.commit_work(work, into, executor).await;
        };
        let changed =
            || Error::Invalid(format!("its work has changed since it was reviewed; run `askup diff {agent}` again"));
        if reviewed != work.snapshot.tree {
            return Err(changed());
        }
        let Some(candidate) = self.commit_work(work, into, executor).await? else { return Ok(None) };
        // A hook can change the content too. Only a clean filter's or a submodule's commit's doing is expected.
        let mut paths = checkout.to_shared_git().list_changed_paths(&reviewed, &candidate.commit, ANY_CHANGE).await?;
        let submodules = crate::submodule::list_gitlinks(checkout).await?;
        paths.retain(|path| submodules.iter().all(|(submodule, _)| submodule != path));
        if !paths.is_empty() && checkout.to_git().select_filtered_paths(&paths).await?.len() < paths.len() {
            return Err(changed());
        }
        let tree = checkout.to_shared_git().resolve_tree(&candidate.commit).await?;
        self.registry.mark_reviewed(&self.record, &tree).map(|()| Some(candidate))
    }

    async fn commit_work(&self, work: Work, into: &str, executor: &impl Executor) -> Result<Option<Candidate>> {
        let WorktreeRecord { id, checkout, branch, .. } = &self.record;
        if let Some(text) = self.format_commit_script(&work).await? {
            self.create_step("committing the remaining work").run(executor, text, None).await?;
        }
        let missing = |name: &str| Error::Invalid(format!("the branch {name} no longer exists"));
        let commit = checkout.resolve_branch(branch).await?.ok_or_else(|| missing(branch))?;
        checkout.resolve_branch(into).await?.ok_or_else(|| missing(into))?;
        let base = find_merge_base(checkout, into, &commit).await?;
        let is_merged = self.registry.read_annotation(id, Annotation::MergedCommit)?.as_ref() == Some(&commit);
        if base == commit || commit == self.record.base_commit || is_merged {
            return Ok(None);
        }
        let paths = checkout.to_shared_git().list_changed_paths(&base, &commit, ANY_CHANGE).await?;
        Ok(Some(Candidate {
            into: into.into(),
            files: paths.iter().map(format_path).collect(),
            diffstat: compute_diffstat(checkout, &base, &commit).await?,
            ignored_paths: self.record.select_new_ignored_paths(&work.snapshot.ignored_paths),
            commit,
        }))
    }

    /// Returns `None` if the branch already holds all the work.
    async fn format_commit_script(&self, work: &Work) -> Result<Option<String>> {
        let submodules = self.record.snapshot_submodules().await?;
        let snapshots = || submodules.iter().map(|(_, snapshot)| snapshot).chain([&work.snapshot]);
        if let Some(path) = snapshots().flat_map(|snapshot| &snapshot.nested_repositories).next() {
            let output = format!("{path} is a separate git repository; delete it, ignore it, or delete its .git");
            return Err(Error::Step { step: "committing the remaining work".into(), status: 1, output });
        }
        // The host does not see a sandbox's own `HEAD`, but sees its work as uncommitted if that has left the branch.
        if work.snapshot.head == work.tip && !snapshots().any(|snapshot| snapshot.is_dirty) {
            return Ok(None);
        }
        let message = quote(self.record.format_commit_message());
        let commit = format!("git diff --cached --quiet || git commit --quiet --message {message}");
        let mut text = format!("set -- {}\n{CHECK_HEAD}", quote(to_ref(&self.record.branch)));
        for (submodule, _) in &submodules {
            text += &format!("(cd {} && git add --all && {{ {commit}; }}) || exit\n", quote(&submodule.root));
        }
        // A copied file may be a secret, which the agent must not commit by editing `.gitignore`.
        let exclusions = work.snapshot.unignored_paths.iter().map(|path| quote(format!(":(exclude,literal){path}")));
        let exclusions = Vec::from_iter(exclusions).join(" ");
        Ok(Some(format!("{text}git add --all -- . {exclusions}\n{commit}\n")))
    }
}
