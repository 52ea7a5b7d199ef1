//! Runs `verify` in an agent's worktree, and takes out what it changed.

use std::path::Path;

use crate::create::Worktree;
use crate::error::{Error, IoContext, Result};
use crate::executor::{Executor, format_user_command};
use crate::git::{ANY_CHANGE, Git, join_paths};
use crate::storage::{create_private_directory, generate_suffix, remove_tree};
use crate::untrusted::UntrustedDirectory;

impl Worktree {
    /// Runs `verify` on the committed work, if there is one, and returns the end of its output.
    ///
    /// Changes made meanwhile are reverted, and `write_notice` is told which ref holds them.
    pub async fn verify(&self, executor: &impl Executor, write_notice: impl Fn(&str)) -> Result<Option<String>> {
        let options = &self.record.options;
        let Some(verify) = &options.verify else { return Ok(None) };
        let text = format_user_command(verify, &options.subdirectory);
        let output = self.create_step(&format!("verify (`{verify}`)")).run(executor, text, None).await;
        let revert_result = Box::pin(self.revert_changes(executor, write_notice)).await;
        output.and_then(|output| revert_result.map(|()| Some(output)))
    }

    /// The output of `verify` must not be committed as the agent's work, and cannot be told from a person's concurrent
    /// edit. So no file is overwritten: changed ones are moved out and then saved, and only missing ones are restored.
    async fn revert_changes(&self, executor: &impl Executor, write_notice: impl Fn(&str)) -> Result<()> {
        let (checkout, snapshot) = (&self.record.checkout, self.registry.read_work(&self.record).await?.snapshot);
        if !snapshot.is_dirty {
            return Ok(());
        }
        let (git, suffix) = (checkout.to_shared_git(), generate_suffix());
        let ref_name = format!("refs/askup/saved/{}/verify-{suffix}", self.record.id);
        let save_tree = async |tree: &str| {
            let message = "Save the changes made during verify";
            let commit = git.create_internal_commit(tree, &[&snapshot.head], message).await?;
            git.command(["update-ref", &ref_name, &commit]).run().await
        };
        save_tree(&snapshot.tree).await?;
        write_notice(&format!("changes made during verify are reverted, and saved as {ref_name}"));

        let directory = checkout.root.with_added_extension(format!("verify-{suffix}"));
        let (files, index) = (directory.join("files"), directory.join("index"));
        create_private_directory(&files)?;
        let open_directory = |path: &Path| UntrustedDirectory::open(path).with_path("open", path);
        let (source, destination) = (open_directory(&checkout.root)?, open_directory(&files)?);
        let mut moved_paths = git.list_changed_paths(&snapshot.head, &snapshot.tree, ANY_CHANGE).await?;
        // A file that cannot be moved stays, as uncommitted work.
        moved_paths.retain(|path| source.move_file(path, &destination).unwrap_or(false));
        let moved = Git::for_checkout(&checkout.git_directory, &files).with_setting("core.splitIndex=false");
        let moved = moved.without_project_code(&checkout.read_config().await?).with_index(&index);
        moved.command(["read-tree", &snapshot.tree]).run().await?;
        let update = moved.command(["update-index", "--add", "--replace", "-z", "--stdin"]);
        update.with_input(join_paths(&moved_paths)).run().await?;
        let tree = moved.command(["write-tree"]).read_text().await?;
        if tree != snapshot.tree {
            save_tree(&tree).await?;
        }
        remove_tree(&directory).await?;
        let text = "git checkout-index --all --quiet --index; exit 0".into();
        self.create_step("reverting the output of verify").run(executor, text, None).await?;
        // A later commit must not record the deletion of a file that was only moved out.
        let mut modified_paths = git.list_changed_paths(&snapshot.head, &snapshot.tree, "MT").await?.into_iter();
        match modified_paths.find(|path| checkout.root.join(path).symlink_metadata().is_err()) {
            Some(path) => Err(Error::Invalid(format!(
                "cannot restore {} after verify; it is saved in {ref_name}",
                path.display()
            ))),
            None => Ok(()),
        }
    }
}
