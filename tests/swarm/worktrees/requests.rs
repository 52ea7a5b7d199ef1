//! `merge = true`: from an agent's end, through a `Merge` request, to the target branch.

use super::COMMIT_OWN_FILE;
use crate::agent;
use crate::support::{Process, World};

#[test]
fn one_answer_merges_all_branches() {
    let world = World::with_repository();
    let keys = "count = 3\nmerge = true\nverify = 'echo passed; touch coverage.out'";
    let run = world.start_swarm(&[&agent("b", keys, "echo x > $ASKUP_AGENT.txt; touch notes.local")], &[]);
    let input = world.pending(3).remove(0)["input"].take();
    assert_eq!((&input["into"], &input["verify"]["output"]), (&"main".into(), &"passed".into()));
    assert_eq!((input["files"].as_array().unwrap().len(), &input["ignoredFiles"][0]), (1, &"notes.local".into()));
    world.run(&["approve", "--all"]).exits(0);
    assert!(run.finish().exits(0).stdout.ends_with("Merged into main: b-1, b-2, b-3\n"));
    assert_eq!(world.shell("git status -s; git ls-files 'b-*' '*.out'"), "b-1.txt\nb-2.txt\nb-3.txt");
    world.assert_no_worktree_is_left();
}

#[test]
fn changes_during_verify_are_saved_under_a_ref() {
    let world = World::with_repository();
    let keys = "merge = true\nallow = ['Merge']\nverify = 'echo edited > a.txt; echo created > new.txt'";
    let run = world.swarm(&[&agent("b", keys, COMMIT_OWN_FILE)], &[]).exits(0);
    let ref_name = world.shell("git for-each-ref --format='%(refname)' refs/askup/saved");
    assert_eq!(world.shell(&format!("git show {ref_name}:a.txt {ref_name}:new.txt")), "edited\ncreated");
    assert!(format!("{}{}", run.stdout, run.stderr).contains(&format!("saved as {ref_name}")));
    assert!(world.has("b.txt") && !world.has("new.txt"));
    world.assert_no_worktree_is_left();
}

#[test]
fn edit_made_while_verify_is_reverted_is_kept() {
    let world = World::with_repository();
    // This `git` edits the worktree once askup has saved its snapshot.
    let edit = "cd ~/.local/share/askup/worktrees/*/b-??????; echo late > a.txt; echo late > late.txt";
    let git = world.shell("command -v git");
    let script =
        format!("case $* in *update-ref*/verify-*) mkdir ~/edited 2>/dev/null && ({edit}) ;; esac\nexec {git} \"$@\"");
    world.write_script("../bin/git", &script);
    world.write(
        "swarm.toml",
        agent("b", "merge = true\nallow = ['Merge']\nverify = 'echo edited > a.txt'", COMMIT_OWN_FILE),
    );
    let search_path = format!("{}/bin:{}", world.root().display(), std::env::var("PATH").unwrap());
    Process::start(world.command(&["run", "swarm.toml"]).env("PATH", search_path)).finish().exits(0);
    assert_eq!(world.shell("git show $(git for-each-ref --format='%(refname)' refs/askup/saved):a.txt"), "late");
    assert_eq!(world.shell(&format!("cd {}; cat a.txt late.txt", world.list_worktrees()[0]["path"])), "one\nlate");
}

#[test]
fn answer_binds_the_commit() {
    let world = World::with_repository();
    let run = world.start_swarm(&[&agent("b", "merge = true", COMMIT_OWN_FILE)], &[]);
    world.pending(1);
    world.shell(&format!(
        "cd {}; echo x > later.txt; git add -A; git commit -qm later",
        world.list_worktrees()[0]["path"]
    ));
    world.run(&["approve", "--all"]).exits(0);
    run.finish().exits(0);
    assert!(world.has("b.txt") && !world.has("later.txt"));
    assert_eq!(world.list_worktree_states(), ["b unmerged"]);
}

#[test]
fn rule_must_cover_both_ends_of_a_rename() {
    let world = World::with_repository();
    let keys = "merge = true\nheadless = true\nallow = ['Merge(docs/**)']";
    let tables =
        [agent("adds", keys, "mkdir docs; echo > docs/new"), agent("moves", keys, "mkdir docs; git mv a.txt docs")];
    let output = world.swarm(&[&tables.concat()], &[]).exits(1).stdout;
    assert!(output.contains("Merged into main: adds\nNot merged:\n  moves: branch askup/moves-"), "{output}");
    assert!(output.ends_with("Next: askup diff moves\n"), "{output}");
    assert!(world.has("docs/new") && world.has("a.txt"));
}

#[test]
fn plain_command_that_fails_verify_stays_unmerged() {
    let world = World::with_repository();
    let run =
        world.swarm(&[&agent("b", "merge = true\nverify = 'echo red; false'", COMMIT_OWN_FILE)], &["--json"]).exits(1);
    assert_eq!(run.agent("b")["worktree"]["reason"], "verify (`echo red; false`) failed with exit status 1:\nred");
    assert_eq!(world.list_worktree_states(), ["b unmerged"]);
}

#[test]
fn dependent_agent_starts_from_merged_work() {
    let world = World::with_repository();
    let first = agent("first", "merge = true\nallow = ['Merge']", COMMIT_OWN_FILE);
    world.swarm(&[&first, &agent("second", "worktree = true\nafter = ['first']", "cat first.txt")], &[]).exits(0);
}

#[test]
fn example_ends_with_all_work_merged() {
    let world = World::new();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/merge/swarm.toml");
    let run = Process::start(world.command(&["run", example]).env("TMPDIR", world.root())).finish().exits(0);
    assert!(
        run.stdout.contains("it conflicts in README.md") && run.stdout.contains("FAILED: tests/average.sh"),
        "{run:#?}"
    );
    assert!(run.stdout.ends_with("average, double, halve, max, min, negate, rename, square\n"), "{run:#?}");
    let checks = "cd ../askup-scratch-*/calc; sh test.sh; ls lib | wc -l; git status -s; git branch";
    assert_eq!(world.shell(checks), "all tests pass\n8\n* main");
}

#[test]
fn change_to_a_protected_path_is_asked_despite_a_rule() {
    for path in [".mcp.json", ".worktreeinclude", "swarm.toml"] {
        let world = World::with_repository();
        let script = format!("echo > {path}; git add -f {path}");
        let run =
            world.swarm(&[&agent("b", "merge = true\nheadless = true\nallow = ['Merge']", &script)], &[]).exits(1);
        assert!(run.stdout.contains("the merge was denied"), "{path}: {run:#?}");
    }
}

#[test]
fn history_of_a_removed_worktree_belongs_to_its_project() {
    let world = World::with_repository();
    world.write(".askup/settings.local.json", r#"{"permissions":{"allow":["Merge","Edit(notes/**)"]}}"#);
    let ask = format!("{} ask", crate::support::ASKUP);
    let script = format!(
        r#"{ask} Write '{{"file_path":"'$PWD'/notes/a"}}'; {ask} Bash '{{"command":"make lint"}}'; {COMMIT_OWN_FILE}"#
    );
    let leader = world.serve(&[]);
    let run = world.start_swarm(&[&agent("b", "merge = true", &script)], &[]);
    world.pending(1);
    world.run(&["approve", "--all"]).exits(0);
    run.finish().exits(0);
    world.assert_no_worktree_is_left();

    assert_eq!(world.run(&["replay", "--json"]).exits(0).stdout, "");
    let suggest = |flags: &[&str]| world.run(&[&["suggest", "--min-saves", "1", "--json"], flags].concat()).exits(0);
    assert!(suggest(&["--apply"]).stdout.contains("make lint"));
    assert_eq!(suggest(&[]).stdout, "");

    drop(leader);
    let _leader = world.serve(&[]);
    let snapshot = askup_client::blocking::Approver::connect(world.client()).unwrap().snapshot().unwrap();
    assert_eq!(snapshot.agents[0].project, world.project());
}
