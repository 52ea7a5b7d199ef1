//! `askup merge` and the queue behind it.

use super::COMMIT_OWN_FILE;
use crate::agent;
use crate::support::World;

#[test]
fn batch_is_verified_once_and_bisected_on_failure() {
    for (check, expected_status, max_runs) in [("true", 0, 1), ("test ! -e b-11.txt", 1, 6)] {
        let world = World::with_repository();
        world.run_worktree_agent("b", "count = 16", COMMIT_OWN_FILE);
        world.run(&["merge", "--all", "--verify", &format!("echo run >> ~/runs; {check}")]).exits(expected_status);
        assert!(world.read("../home/runs").lines().count() <= max_runs);
        assert_eq!(world.shell("git ls-files 'b-*'").lines().count(), 16 - expected_status as usize);
        assert_eq!(world.list_worktree_states(), ["b-11 unmerged"][..expected_status as usize]);
        assert_eq!(world.shell("git status -s"), "");
    }
}

#[test]
fn conflict_keeps_one_branch_and_names_the_path() {
    let world = World::with_repository();
    world.run_worktree_agent("b", "count = 2", "echo $ASKUP_AGENT > a.txt");
    assert!(world.run(&["merge", "--all"]).exits(1).stdout.contains("b-2: not merged: it conflicts in a.txt"));
    assert_eq!(world.read("a.txt"), "b-1");
    assert_eq!(world.list_worktrees()[0]["reason"], "it conflicts in a.txt");
}

#[test]
fn uncommitted_files_are_never_overwritten() {
    let world = World::with_repository();
    world.run_worktree_agent("edits", "", "echo agent > a.txt");
    world.run_worktree_agent("adds", "", "echo agent > new.txt");
    world.run_worktree_agent("forces", "", "echo agent > key.local; git add -f key.local");
    world.run_worktree_agent("nests", "", "mkdir notes; echo agent > notes/one");
    world.run_worktree_agent("fine", "", COMMIT_OWN_FILE);
    world.shell("for file in a.txt new.txt key.local notes staged.txt; do echo mine > $file; done; git add staged.txt");
    let output = world.run(&["merge", "--all"]).exits(1).stdout;
    for path in ["a.txt", "new.txt", "key.local", "notes"] {
        assert!(output.contains(&format!("uncommitted changes to {path}\n")), "{output}");
        assert_eq!(world.read(path), "mine");
    }
    assert_eq!(world.shell("git status -s -uno; cat fine.txt"), "M a.txt\nA  staged.txt\nfine");
}

#[test]
fn target_that_moves_during_verify_is_verified_again() {
    let world = World::with_repository();
    world.run_worktree_agent("b", "", COMMIT_OWN_FILE);
    let commit = format!("cd {}; echo x > person.txt; git add -A; git commit -qm person", world.project().display());
    world.run(&["merge", "b", "--verify", &format!("echo run >> ~/runs; test -e person.txt || ({commit})")]).exits(0);
    assert_eq!(world.read("../home/runs"), "run\nrun");
    assert_eq!(world.shell("git log -1 --format=%s main^; git status -s; cat b.txt"), "person\nb");
}

#[test]
fn each_strategy_builds_its_history_and_signs_it() {
    let histories =
        [("merge", "Merge\nperson\nfirst"), ("rebase", "two\none\nperson\nfirst"), ("squash", "one\nperson\nfirst")];
    for (strategy, expected) in histories {
        let world = World::with_repository();
        world.run_worktree_agent(
            "b",
            "",
            "for name in one two; do echo > $name; git add -A; git commit -qm $name; done",
        );
        world.shell("git commit -q --allow-empty -m person; git tag before");
        let signer = "cat >/dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; echo '-----BEGIN PGP SIGNATURE-----'";
        world.write_script("../home/signer", signer);
        world.shell("git config gpg.program ~/signer; git config commit.gpgSign true");
        world.run(&["merge", "b", "--strategy", strategy]).exits(0);
        assert_eq!(world.shell("git log --first-parent --format=%s | cut -d' ' -f1"), expected);
        world.shell(
            "for commit in $(git rev-list before..main); do git cat-file commit $commit | grep -q ^gpgsig; done",
        );
        assert!(world.has("one") && world.has("two"));
        world.assert_no_worktree_is_left();
    }
}

#[test]
fn hooks_can_edit_the_message_or_reject_the_merge() {
    let world = World::with_repository();
    world.run_worktree_agent("b", "count = 2", COMMIT_OWN_FILE);
    world.write_script(".git/hooks/pre-merge-commit", "! test -e b-2.txt || { echo not today; exit 1; }");
    world.write_script(".git/hooks/commit-msg", "printf '\\nReviewed-by: hook\\n' >> \"$1\"");
    world.write_script(".git/hooks/post-merge", "git diff --name-only ORIG_HEAD > ~/merged");
    assert!(world.run(&["merge", "--all"]).exits(1).stdout.contains("not today"));
    assert!(world.shell("git log -1 --format=%b").ends_with("Reviewed-by: hook"));
    assert_eq!(world.read("../home/merged"), "b-1.txt");
}

#[test]
fn merge_driver_resolves_a_conflict() {
    let world = World::with_repository();
    world.shell("echo 'a.txt merge=both' > .gitattributes; git add -A; git commit -qm attributes");
    world.shell("git config merge.both.driver 'cat %B >> %A'");
    world.run_worktree_agent("b", "count = 2", "echo $ASKUP_AGENT > a.txt");
    world.run(&["merge", "--all"]).exits(0);
    assert_eq!(world.read("a.txt"), "b-1\nb-2");
    world.assert_no_worktree_is_left();
}

#[test]
fn bad_input_is_refused_before_anything_changes() {
    let world = World::with_repository();
    world.run_worktree_agent("b", "", "echo two > a.txt");
    let cases: [(&str, &[&str], &str); 6] = [
        ("", &["missing"], "no agent named missing"),
        ("", &["b", "--into", "main~0"], "no local branch \"main~0\""),
        ("git checkout -q --detach", &["b"], "HEAD is detached"),
        ("mkdir .git/rebase-merge", &["--all"], "a rebase is in progress"),
        (
            "rmdir .git/rebase-merge; git checkout -q main; git rev-parse HEAD > .git/MERGE_HEAD",
            &["b"],
            "a merge is in",
        ),
        ("rm .git/MERGE_HEAD ~/.gitconfig; git config user.useConfigOnly true", &["b"], "no identity"),
    ];
    for (preparation, arguments, expected) in cases {
        world.shell(preparation);
        let merge = world.run(&[&["merge"], arguments].concat()).exits(2);
        assert!(merge.stderr.contains(expected), "{expected}: {merge:#?}");
        assert_eq!(world.shell("git log --all --format=%s"), "first");
    }
}

#[test]
fn agent_without_a_grant_cannot_merge_or_discard() {
    let world = World::with_repository();
    world.run_worktree_agent("b", "", COMMIT_OWN_FILE);
    let script = "unset ASKUP_AGENT; ! askup merge b && ! askup merge --all && ! askup discard b";
    world.swarm(&[&agent("intruder", "may_approve = ['Bash(ls)']", script)], &[]).exits(0);
    assert_eq!((world.has("b.txt"), world.list_worktree_states()), (false, vec!["b unmerged".into()]));
}
