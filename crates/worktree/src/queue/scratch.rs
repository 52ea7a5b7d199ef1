//! The worktree in which the queue runs hooks, merge drivers and `verify`.

use super::Queue;
use super::entry::QueueEntry;
use crate::config::Config;
use crate::create::{add_checkout, plan_checkout};
use crate::error::Result;
use crate::include::copy_included_files;
use crate::private::PrivateGit;
use crate::remove::remove_checkout;
use crate::repository::Checkout;
use crate::storage::{generate_suffix, read_json, remove_file, write_json_durably};
use crate::submodule::{SubmoduleSources, check_out_submodules};

const SCRATCH_FILE: &str = "scratch.json";

/// Makes the scratch worktree's `HEAD` the commit `head`, and its index and files the tree of `content`.
///
/// The host does this, so that no code that ran there earlier has a say in what is verified. Ignored files stay, as
/// build caches. If the entries are sandboxed, filters are left to the script that runs next.
pub(super) async fn prepare(
    queue: &Queue,
    config: &Config,
    entries: &[&QueueEntry],
    head: &str,
    content: &str,
) -> Result<Checkout> {
    let (source, is_untrusted) = (&entries[0].record.source, entries[0].record.is_sandboxed);
    let path = queue.directory.join(SCRATCH_FILE);
    let scratch = match read_json(&path)? {
        Some(scratch) => scratch,
        None => {
            let scratch = plan_checkout(source, &format!("merge-queue-{}", generate_suffix()))?;
            write_json_durably(&path, &scratch)?;
            add_checkout(&scratch, &["--detach", head]).await.map(|()| scratch)?
        }
    };
    let git = scratch.to_git_for(config, is_untrusted).with_setting("core.sparseCheckout=false");
    git.command(["update-ref", "--no-deref", "HEAD", head]).run().await?;
    git.command(["read-tree", "--reset", "-u", content]).run().await?;
    git.command(["clean", "--quiet", "--force", "--force", "-d"]).run().await?;
    let worktrees = entries.iter().map(|entry| entry.record.checkout.git_directory.clone());
    let git_directories = worktrees.chain([source.git_directory.clone(), source.common_directory.clone()]).collect();
    check_out_submodules(&scratch, &SubmoduleSources { git_directories, may_fetch: false, config, is_untrusted })
        .await?;
    copy_included_files(source, &scratch.root).await?;
    Ok(scratch)
}

pub(super) async fn remove(queue: &Queue) -> Result<()> {
    let path = queue.directory.join(SCRATCH_FILE);
    if let Some(scratch) = read_json::<Checkout>(&path)? {
        remove_checkout(&scratch).await?;
        PrivateGit::synchronize_checkout(&queue.registry.state_directory, &scratch.root).await?;
    }
    remove_file(&path)
}
