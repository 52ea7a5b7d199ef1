//! Shows the host's refs in a private git directory, and publishes the agent's own branch.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use super::mirror::Session;
use crate::error::{IoContext, Result};
use crate::git::{format_path, is_object_id};

/// Refs that belong to one git directory, or that hold other agents' unpublished work.
const UNSHARED_PREFIXES: [&str; 5] = ["refs/stash", "refs/askup/", "refs/bisect/", "refs/rewritten/", "refs/worktree/"];

/// Object ids by ref name.
pub(super) type Refs = BTreeMap<String, String>;

impl Session<'_> {
    fn read_packed_refs(&self) -> Refs {
        parse_refs(&self.private.read_text("packed-refs").unwrap_or_default())
    }

    fn read_loose_refs(&self) -> Refs {
        let read = |path| Some((format_path(&path), self.private.read_text(&path)?.trim().to_owned()));
        let refs = self.private.list_files("refs").into_iter().filter_map(read);
        refs.filter(|(name, id)| !name.ends_with(".lock") && is_object_id(id)).collect()
    }

    /// Returns the object id of a private ref or of `HEAD`.
    fn read_private_ref(&self, name: &str) -> Option<String> {
        let text = self.private.read_text(name).or_else(|| self.read_packed_refs().remove(name))?;
        match text.trim().strip_prefix("ref: ") {
            Some(target) => (name == "HEAD" && target != name).then(|| self.read_private_ref(target))?,
            None => Some(text.trim().to_owned()).filter(|id| is_object_id(id)),
        }
    }

    /// Writes the host's refs to the private `packed-refs`, and undoes the agent's changes to any but its own.
    ///
    /// Returns `false` if the file was locked.
    pub(super) async fn refresh_refs(&mut self) -> Result<bool> {
        let listing = self.git.command(["for-each-ref", "--format=%(objectname) %(refname)"]).read_text().await?;
        let mut host_refs = parse_refs(&listing);
        host_refs.retain(|name, _| !UNSHARED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
        let own_ref = &self.state.own_ref;
        let write = |file: &mut std::fs::File| {
            // `git pack-refs` in the sandbox moves private refs here.
            let mut refs = self.read_packed_refs();
            refs.retain(|name, _| name == own_ref || !self.state.host_refs.contains_key(name));
            refs.extend(host_refs.clone().into_iter().filter(|(name, _)| name != own_ref));
            let text: String = refs.iter().map(|(name, id)| format!("{id} {name}\n")).collect();
            file.write_all(text.as_bytes()).map(|()| true)
        };
        if !self.private.replace_file("packed-refs", write).with_path("write refs in", &self.mirror.directory)? {
            return Ok(false);
        }
        for (name, id) in self.read_loose_refs() {
            if name != self.state.own_ref && host_refs.contains_key(&name) {
                self.private.remove_file(&name).with_path("remove a ref in", &self.mirror.directory)?;
                self.state.displaced_commits.insert(id);
            }
        }
        self.state.host_refs = host_refs;
        Ok(true)
    }

    /// Follows the host's `HEAD` to another branch. Returns whether it had moved.
    pub(super) async fn follow_host_head(&mut self) -> Result<bool> {
        let own_ref = self.git.read_head_ref().await?.unwrap_or_else(|| "HEAD".into());
        if own_ref == self.state.own_ref {
            return Ok(false);
        }
        self.state.displaced_commits.extend(self.read_private_ref(&self.state.own_ref));
        let commit = self.git.resolve_commit("HEAD").await?;
        let write = || {
            let is_tip_written =
                commit.as_ref().map_or(Ok(true), |id| self.private.write_file(&own_ref, format!("{id}\n")));
            Ok::<_, std::io::Error>(
                is_tip_written?
                    && (own_ref == "HEAD" || self.private.write_file("HEAD", format!("ref: {own_ref}\n"))?),
            )
        };
        if write().with_path("write HEAD in", &self.mirror.directory)? {
            (self.state.own_ref, self.state.published) = (own_ref, commit);
        }
        Ok(true)
    }

    /// Moves the agent's branch on the side where it has not moved. `host_tip` was read before the index was.
    ///
    /// Returns `false` if the two sides still differ.
    pub(super) async fn synchronize_own_ref(&mut self, host_tip: Option<String>) -> Result<bool> {
        let private_tip = self.read_private_ref(&self.state.own_ref);
        let mut tip = host_tip.clone();
        if let Some(commit) = &private_tip
            && self.mirror.publishes
            && ![&self.state.published, &host_tip].contains(&&private_tip)
        {
            self.import_objects(&[commit]).await?;
            let new_tip = match host_tip.as_ref().filter(|_| host_tip != self.state.published) {
                Some(host_tip) => self.merge_diverged_tips(host_tip, commit).await?,
                None => commit.clone(),
            };
            let expected = host_tip.as_deref().unwrap_or_default();
            let arguments =
                ["update-ref", "--no-deref", "-m", "askup: publish", &self.state.own_ref, &new_tip, expected];
            self.git.command(arguments).detach().run().await?;
            tip = Some(new_tip);
            self.state.published = private_tip.clone();
        }
        if let Some(commit) = tip.as_ref().filter(|_| tip != private_tip) {
            let write = |file: &mut std::fs::File| {
                let is_unchanged = self.read_private_ref(&self.state.own_ref) == private_tip;
                Ok(is_unchanged && writeln!(file, "{commit}").map(|()| true)?)
            };
            let is_written = self.private.replace_file(&self.state.own_ref, write);
            if !is_written.with_path("write a ref in", &self.mirror.directory)? {
                return Ok(false);
            }
        }
        self.state.published = tip;
        Ok(true)
    }

    /// Joins commits that were made on both sides at once. On a conflict the host's wins, and the other is saved.
    async fn merge_diverged_tips(&mut self, host_tip: &str, private_tip: &str) -> Result<String> {
        if self.git.is_ancestor(host_tip, private_tip).await? {
            return Ok(private_tip.into());
        }
        let config = self.mirror.checkout.read_config().await?;
        let git = self.git.clone().without_project_code(&config).without_merge_drivers(&config);
        match git.command(["merge-tree", "--write-tree", host_tip, private_tip]).read_optional_text().await {
            Ok(Some(tree)) => {
                git.create_internal_commit(&tree, &[host_tip, private_tip], "Merge concurrent commits").await
            }
            _ => {
                self.state.displaced_commits.insert(private_tip.into());
                Ok(host_tip.into())
            }
        }
    }

    /// Fast-forwards the branch of an agent's worktree to `HEAD`, if the agent went on working on a private branch.
    pub(super) async fn adopt_private_head(&mut self) -> Result<()> {
        let (Some(head), Some(tip)) = (self.read_private_ref("HEAD"), self.state.published.clone()) else {
            return Ok(());
        };
        if head != tip && !self.state.host_refs.values().any(|id| *id == head) {
            self.import_objects(&[&head]).await?;
            if self.git.is_ancestor(&tip, &head).await? {
                self.git.command(["update-ref", &self.state.own_ref, &head, &tip]).detach().run().await?;
                self.state.published = Some(head);
            }
        }
        Ok(())
    }

    /// Gives each private branch, tag, stash entry and detached commit that no host ref contains a ref under `prefix`.
    ///
    /// Returns a notice for each.
    pub(super) async fn save_private_refs(&self, prefix: &str) -> Result<Vec<String>> {
        let mut refs = self.read_packed_refs();
        refs.extend(self.read_loose_refs());
        refs.retain(|name, _| !self.state.host_refs.contains_key(name) || *name == self.state.own_ref);
        let stash_log = self.private.read_text("logs/refs/stash").unwrap_or_default();
        let stash_entries = stash_log.lines().rev().filter_map(|line| line.split(' ').nth(1));
        let candidates = (stash_entries.zip(0..).map(|(id, index)| (format!("stash-{index}"), id.to_owned())))
            .chain(refs.into_iter().map(|(name, id)| (name.trim_start_matches("refs/").to_owned(), id)))
            .chain(self.read_private_ref("HEAD").map(|id| ("head".into(), id)))
            .chain(self.state.displaced_commits.iter().map(|id| (format!("commit-{}", &id[..12]), id.clone())));
        let mut seen: BTreeSet<String> = self.state.host_refs.values().chain(&self.state.published).cloned().collect();
        let mut notices = Vec::new();
        for (name, id) in candidates.filter(|(_, id)| is_object_id(id) && seen.insert(id.clone())).collect::<Vec<_>>() {
            let saved_ref = format!("{prefix}/{name}");
            match self.save_object(&saved_ref, &id).await {
                Ok(true) => notices.push(format!("the sandbox's {name} is on no branch; it is saved as {saved_ref}")),
                Ok(false) => {}
                Err(error) => notices.push(format!("the sandbox's {name} could not be saved: {error}")),
            }
        }
        Ok(notices)
    }

    async fn save_object(&self, saved_ref: &str, id: &str) -> Result<bool> {
        self.import_objects(&[id]).await?;
        let unreachable = ["rev-list", "--max-count=1", id, "--not", "--branches", "--tags", "--remotes"];
        if self.git.command(unreachable).args(&self.state.published).run().await?.is_empty() {
            return Ok(false);
        }
        self.git.command(["update-ref", saved_ref, id]).detach().run().await.map(|_| true)
    }
}

/// Parses lines of the form `ID NAME`.
fn parse_refs(text: &str) -> Refs {
    let pairs = text.lines().filter_map(|line| line.split_once(' '));
    pairs
        .filter(|(id, name)| is_object_id(id) && name.starts_with("refs/"))
        .map(|(id, name)| (name.into(), id.into()))
        .collect()
}
