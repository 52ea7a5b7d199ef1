//! Finds and checks out submodules.

use std::path::{Component, Path, PathBuf};

use crate::config::Config;
use crate::error::{Error, Result};
use crate::git::{Git, format_path, split_at_tab, split_fields, to_path, to_text};
use crate::repository::Checkout;
use crate::storage::{create_private_directory, remove_tree};

const MAX_GITFILE_BYTES: u64 = 8192;

/// Returns the path and commit of each gitlink in the index of a checkout that has a `.gitmodules` file.
pub(crate) async fn list_gitlinks(checkout: &Checkout) -> Result<Vec<(PathBuf, String)>> {
    if !checkout.root.join(".gitmodules").exists() {
        return Ok(Vec::new());
    }
    let listing = checkout.to_git().command(["ls-files", "--stage", "-z"]).run().await?;
    let entries = split_fields(&listing).filter_map(split_at_tab);
    let gitlinks = entries.filter_map(|(metadata, path)| {
        let commit = metadata.strip_prefix(b"160000 ")?.split(|byte| *byte == b' ').next()?;
        Some((to_path(path), to_text(commit)))
    });
    Ok(gitlinks.collect())
}

/// Returns the submodule checked out at `root`, if its git directory is inside the git directory of `parent`, where no
/// sandboxed agent can write.
pub(crate) fn find_submodule(parent: &Checkout, root: &Path) -> Option<Checkout> {
    let text = askup_os::bounded_read::read_to_string(&root.join(".git"), MAX_GITFILE_BYTES).ok()?;
    let git_directory = root.join(text.strip_prefix("gitdir: ")?.trim_end()).canonicalize().ok()?;
    let is_trusted =
        git_directory.starts_with(parent.git_directory.join("modules")) && root.canonicalize().ok()? == root;
    is_trusted.then(|| Checkout { root: root.into(), common_directory: git_directory.clone(), git_directory })
}

/// Returns the submodules that are checked out, each after those nested in it.
pub(crate) async fn list_submodules(checkout: &Checkout) -> Result<Vec<Checkout>> {
    let mut found = vec![checkout.clone()];
    let mut index = 0;
    while let Some(parent) = found.get(index).cloned() {
        let gitlinks = list_gitlinks(&parent).await?;
        found.extend(gitlinks.iter().filter_map(|(path, _)| find_submodule(&parent, &parent.root.join(path))));
        index += 1;
    }
    Ok(found.into_iter().skip(1).rev().collect())
}

/// How the submodules of a new checkout are populated.
pub(crate) struct SubmoduleSources<'a> {
    /// Git directories whose own submodule repositories can be cloned, without the network.
    pub git_directories: Vec<PathBuf>,
    /// Whether a submodule that none of them has is cloned from the URL in `.gitmodules`.
    pub may_fetch: bool,
    pub config: &'a Config,
    /// Whether a sandboxed agent may have written the content.
    pub is_untrusted: bool,
}

/// Checks out the submodules of `checkout`, recursively, replacing any that are there.
pub(crate) async fn check_out_submodules(checkout: &Checkout, sources: &SubmoduleSources<'_>) -> Result<()> {
    for (path, commit) in list_gitlinks(checkout).await? {
        let Some(name) = read_submodule_name(checkout, &path).await? else { continue };
        let candidates = sources.git_directories.iter().map(|directory| directory.join("modules").join(&name));
        let candidates: Vec<PathBuf> = candidates.filter(|directory| directory.join("HEAD").is_file()).collect();
        match find_repository_with_commit(&candidates, &commit).await? {
            Some(origin) => {
                let git_directory = checkout.git_directory.join("modules").join(&name);
                let root = checkout.root.join(&path);
                let submodule = Checkout { root, common_directory: git_directory.clone(), git_directory };
                clone_submodule(origin, &submodule, &commit, sources).await?;
                let nested = SubmoduleSources { git_directories: candidates, ..*sources };
                Box::pin(check_out_submodules(&submodule, &nested)).await?;
            }
            None if sources.may_fetch => {
                // Initializing writes the shared configuration, which git does not wait for.
                let _lock = checkout.lock_administration().await?;
                let git = Git::discover(&checkout.root).with_hooks().with_variable("GIT_LITERAL_PATHSPECS", "1");
                git.command(["submodule", "--quiet", "update", "--init", "--recursive", "--"]).arg(&path).run().await?;
            }
            None => {}
        }
    }
    Ok(())
}

async fn read_submodule_name(checkout: &Checkout, path: &Path) -> Result<Option<PathBuf>> {
    let arguments =
        ["config", "--blob", ":.gitmodules", "--no-includes", "-z", "--get-regexp", r"^submodule\..*\.path$"];
    let listing = checkout.to_git().command(arguments).read_optional_text().await?.unwrap_or_default();
    let suffix = format!(".path\n{}", format_path(path));
    let name = listing.split('\0').find_map(|entry| entry.strip_prefix("submodule.")?.strip_suffix(&suffix));
    let is_plain = |name: &PathBuf| name.components().all(|component| matches!(component, Component::Normal(_)));
    Ok(name.filter(|name| !name.is_empty()).map(PathBuf::from).filter(is_plain))
}

async fn find_repository_with_commit<'a>(git_directories: &'a [PathBuf], commit: &str) -> Result<Option<&'a Path>> {
    for directory in git_directories {
        if Git::for_objects(directory).resolve_commit(commit).await?.is_some() {
            return Ok(Some(directory));
        }
    }
    Ok(None)
}

async fn clone_submodule(
    origin: &Path,
    submodule: &Checkout,
    commit: &str,
    sources: &SubmoduleSources<'_>,
) -> Result<()> {
    let Checkout { root, git_directory, .. } = submodule;
    if !root.canonicalize().is_ok_and(|real| real == *root) {
        return Err(Error::Invalid(format!("the submodule {} is not a plain directory", root.display())));
    }
    remove_tree(root).await?;
    remove_tree(git_directory).await?;
    let parent = git_directory.parent().unwrap_or(git_directory);
    create_private_directory(parent)?;
    let git = Git::discover(parent).with_setting("protocol.file.allow=always");
    let clone = git.command(["clone", "--quiet", "--no-checkout", "--separate-git-dir"]);
    clone.args([git_directory, Path::new("--"), origin, root]).run().await?;
    let git = submodule.to_git_for(sources.config, sources.is_untrusted);
    git.command(["checkout", "--quiet", "--force", "--detach", commit]).run().await?;
    let origin_url = Git::for_objects(origin).command(["config", "remote.origin.url"]).read_optional_text().await?;
    if let Some(url) = origin_url {
        git.command(["config", "--", "remote.origin.url", &url]).run().await?;
    }
    Ok(())
}

/// Keeps `commit` of a worktree's submodule reachable as `ref_name` after the worktree's own repository is removed.
pub(crate) async fn save_submodule_commit(
    worktree: &Checkout,
    submodule: &Checkout,
    commit: &str,
    ref_name: &str,
) -> Result<()> {
    let relative_path = submodule.git_directory.strip_prefix(&worktree.git_directory).unwrap_or(Path::new("modules"));
    let primary = Some(worktree.common_directory.join(relative_path)).filter(|path| path.join("HEAD").is_file());
    let (git_directory, refs) =
        primary.as_ref().map_or((&submodule.git_directory, "--remotes"), |path| (path, "--all"));
    let mut unreachable = Git::for_objects(git_directory).command(["rev-list", "--max-count=1", commit, "--not", refs]);
    let output = unreachable.read_output().await?;
    if output.status.success() && output.stdout.is_empty() {
        return Ok(());
    }
    submodule.to_shared_git().command(["update-ref", ref_name, commit]).run().await?;
    // The superproject can hold the objects of a submodule that its main checkout has not initialized.
    let git = Git::for_objects(primary.as_ref().unwrap_or(&worktree.common_directory));
    let arguments = ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"];
    let fetch = git.with_setting("protocol.file.allow=always").command(arguments);
    fetch.arg(&submodule.git_directory).arg(format!("+{ref_name}:{ref_name}")).run().await.map(drop)
}
