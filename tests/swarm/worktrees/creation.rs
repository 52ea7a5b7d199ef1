//! A worktree and a branch for each agent.

use std::path::Path;

use super::COMMIT_OWN_FILE;
use crate::agent;
use crate::support::{Process, World};

#[test]
fn only_a_worktree_with_no_work_is_removed() {
    let world = World::new();
    world.write("src/notes.txt", "one\n");
    world.write(".gitignore", "*.report\n");
    world.commit_all();
    let keys = "worktree = true\ncwd = 'src'";
    let tables = [
        agent("idle", keys, "test -e notes.txt"),
        agent("commits", keys, "echo two >> notes.txt; git commit -qam more"),
        agent("untracked", keys, "echo > new.txt; exit 1"),
        agent("ignored", keys, "echo > found.report"),
        agent("detached", keys, "git checkout -q --detach; git commit -q --allow-empty -m lost; git checkout -q -"),
    ];
    let run = world.swarm(&[&tables.concat()], &["--json"]).exits(1);
    let diffstat = |name| run.agent(name)["worktree"]["diffstat"].clone();
    assert_eq!(diffstat("commits"), "1 commit, 1 file changed, 1 insertion(+)");
    assert_eq!(
        (diffstat("untracked"), diffstat("ignored")),
        ("1 file changed, 1 insertion(+)".into(), "1 ignored path".into())
    );
    for (name, kept) in [("idle", false), ("commits", true), ("untracked", true), ("ignored", true), ("detached", true)]
    {
        assert_eq!(Path::new(run.agent(name)["dir"].as_str().unwrap()).exists(), kept, "{name}");
        assert_eq!(world.shell("git branch").contains(&format!("askup/{name}-")), kept, "{name}");
    }
    assert_eq!(world.shell("git status --porcelain"), "?? swarm.toml");
}

#[test]
fn a_worktree_keeps_the_checkouts_uncommitted_deny_rules() {
    let world = World::new();
    world.commit_all();
    world.write(".askup/settings.json", r#"{"permissions":{"deny":["Bash(ls:*)"]}}"#);
    let run = world.swarm(&[&agent("a", "worktree = true", "askup exec -- ls")], &["--json"]).exits(1);
    assert_eq!(run.agent("a")["code"], 126);
}

#[test]
fn a_worktree_needs_a_checkout() {
    let world = World::new();
    let run = world.swarm(&[&agent("a", "worktree = true", "touch ran")], &[]).exits(2);
    assert!(run.stderr.contains("needs a git checkout") && !world.has("ran"), "{run:#?}");
}

#[test]
fn bad_input_is_refused_before_anything_starts() {
    let cases = [
        ("rm -rf .git; git init -q", "worktree = true", "has no commit yet"),
        ("", "worktree = true\nbase = 'missing'", "\"missing\" is not a branch or commit"),
        ("git checkout -q --detach", "merge = true", "HEAD is detached"),
        ("git rev-parse HEAD > .git/MERGE_HEAD", "merge = true", "a merge is in progress"),
        ("git config --global --unset user.email; git config user.useConfigOnly true", "merge = true", "no identity"),
        ("", "merge = true\nmerge_strategy = 'octopus'", "swarm.toml:7: unknown merge strategy"),
    ];
    for (preparation, keys, expected) in cases {
        let world = World::with_repository();
        world.shell(preparation);
        let run = world.swarm(&[&agent("a", keys, "true")], &[]).exits(2);
        assert!(run.stderr.contains(expected), "{expected}: {run:#?}");
        world.assert_no_worktree_is_left();
    }
}

#[test]
fn included_files_and_setup_make_a_worktree_ready() {
    let world = World::with_repository();
    world.write(".worktreeinclude", "\u{feff}key.local\r\n\r\nconfig/*\r\n");
    for path in ["key.local", "other.local", "config/app.local", "config/unignored.txt"] {
        world.write(path, "value");
    }
    let script =
        "cat key.local config/app.local installed.local; test ! -e other.local; test ! -e config/unignored.txt";
    world.run_worktree_agent("a", "setup = 'touch installed.local'", script);
    world.assert_no_worktree_is_left();
}

#[test]
fn failed_step_is_named_and_leaves_nothing() {
    let cases = [
        ("setup = 'echo no space; exit 3'", "", "setup (`echo no space; exit 3`) failed with exit status 3"),
        ("", "printf '#!/bin/sh\\necho broken; exit 1' > $HOOK; chmod +x $HOOK", "the post-checkout hook failed"),
        (
            "",
            "echo '* filter=x' > .git/info/attributes; git config filter.x.required true; git config filter.x.smudge false",
            "smudge filter x failed",
        ),
    ];
    for (keys, preparation, expected) in cases {
        let world = World::with_repository();
        world.shell(&format!("HOOK=.git/hooks/post-checkout; {preparation}"));
        let run = world.swarm(&[&agent("a", &format!("worktree = true\n{keys}"), "true")], &[]).exits(1);
        assert!(run.stdout.contains(expected), "{expected}: {run:#?}");
        world.assert_no_worktree_is_left();
    }
}

#[test]
fn branch_named_askup_changes_the_prefix() {
    let world = World::with_repository();
    world.shell("git branch askup");
    world.run_worktree_agent("a", "", COMMIT_OWN_FILE);
    assert!(world.list_worktrees()[0]["branch"].as_str().unwrap().starts_with("askup-2/a-"));
}

#[test]
fn base_is_the_start_and_the_target() {
    let world = World::with_repository();
    world.shell("git checkout -qb release; echo old > a.txt; git commit -qam old; git checkout -q main");
    world.run_worktree_agent("b", "base = 'release'", &format!("grep old a.txt; {COMMIT_OWN_FILE}"));
    world.run(&["merge", "b"]).exits(0);
    assert_eq!((world.shell("git show release:b.txt"), world.has("b.txt")), ("b".into(), false));
}

#[test]
fn inherited_git_variables_do_not_reach_the_checkout() {
    let world = World::with_repository();
    world.write("swarm.toml", agent("b", "worktree = true", COMMIT_OWN_FILE));
    let variables = [("GIT_DIR", ".git"), ("GIT_INDEX_FILE", ".git/index"), ("GIT_WORK_TREE", "")];
    let variables = variables.map(|(name, path)| (name, world.project().join(path)));
    Process::start(world.command(&["run", "swarm.toml"]).envs(variables)).finish().exits(0);
    assert_eq!(world.shell("git log --format=%s; git status -s"), "first");
    assert_eq!(world.list_worktree_states(), ["b unmerged"]);
}

#[test]
fn submodule_needs_no_network_and_keeps_its_commits() {
    let world = World::with_repository();
    world.shell("git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib");
    world.shell("git commit -qm lib; rm -rf ../lib");
    world.run_worktree_agent("a", "verify = 'grep two lib/a.txt'", "grep one lib/a.txt; echo two > lib/a.txt");
    world.run(&["merge", "a"]).exits(0);
    world.assert_no_worktree_is_left();
    assert_eq!(world.shell("git submodule -q update --no-fetch; cat lib/a.txt"), "two");
}

#[test]
fn spawned_child_merges_into_its_parent() {
    let world = World::with_repository();
    let script = format!(
        "set -e; askup spawn --name child --worktree --wait -- sh -c 'echo x > child.txt'
         askup merge child; test -e child.txt; test ! -e {}/child.txt",
        world.project().display()
    );
    let keys = "worktree = true\nallow = ['Agent', 'Bash', 'Merge(child.txt)']\nmay_approve = ['Merge(child.txt)']";
    world.swarm(&[&agent("parent", keys, &script)], &["--unattended-timeout", "5"]).exits(0);
    assert_eq!(world.list_worktree_states(), ["parent unmerged"]);
}
