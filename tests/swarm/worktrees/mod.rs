//! Worktrees, review, the merge queue, and git inside the sandbox.

mod creation;
mod kills;
mod queue;
mod requests;
mod review;
mod sandboxed_git;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::agent;
use crate::support::World;

const COMMIT_OWN_FILE: &str = r#"echo "$ASKUP_AGENT" > "$ASKUP_AGENT.txt"; git add -A; git commit -qm "$ASKUP_AGENT""#;

impl World {
    /// Creates a project whose branch `main` has one commit, with `a.txt`, and which ignores `*.local`.
    fn with_repository() -> Self {
        let world = Self::new();
        world.write("a.txt", "one\n");
        world.write(".gitignore", "swarm.toml\n*.local\n");
        world.shell("git config --global init.defaultBranch main");
        world.commit_all();
        world
    }

    /// Runs one agent with a worktree, which must succeed.
    #[track_caller]
    fn run_worktree_agent(&self, name: &str, keys: &str, script: &str) {
        self.swarm(&[&agent(name, &format!("worktree = true\n{keys}"), &format!("set -e\n{script}"))], &[]).exits(0);
    }

    fn write_script(&self, path: &str, script: &str) {
        let path = self.write(path, format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    #[track_caller]
    fn list_worktrees(&self) -> Vec<Value> {
        self.run(&["worktrees", "--json"]).exits(0).json()
    }

    /// Returns `AGENT STATE` for each worktree, sorted.
    #[track_caller]
    fn list_worktree_states(&self) -> Vec<String> {
        let format_row = |row: &Value| format!("{} {}", row["agent"].as_str().unwrap(), row["state"].as_str().unwrap());
        let mut states: Vec<String> = self.list_worktrees().iter().map(format_row).collect();
        states.sort();
        states
    }

    #[track_caller]
    fn assert_no_worktree_is_left(&self) {
        assert_eq!(self.list_worktree_states(), [""; 0]);
        assert_eq!(self.shell("git for-each-ref 'refs/heads/askup*/*'"), "");
        assert_eq!(self.shell("git worktree list").lines().count(), 1);
    }
}
