//! `askup diff`, `askup discard` and `askup worktrees --clean`.

use super::COMMIT_OWN_FILE;
use crate::support::World;

#[test]
fn diff_shows_all_work_whatever_the_attributes() {
    let world = World::with_repository();
    let script = "echo '* -diff' > .gitattributes; git add -A; git commit -qm hide; rm a.txt; echo added > 'new file'";
    world.run_worktree_agent("b", "", script);
    let status = "git -C \"$(git worktree list --porcelain | sed -n 's/^worktree //p' | tail -1)\" status -s";
    let status_before = world.shell(status);
    let patch = world.run(&["diff", "b"]).exits(0).stdout;
    assert!(["+* -diff", "-one", "+added"].iter().all(|line| patch.contains(line)), "{patch}");
    let diffstat = world.run(&["diff", "--stat", "b"]).exits(0).stdout;
    assert!(diffstat.ends_with(" 3 files changed, 2 insertions(+), 1 deletion(-)\n"), "{diffstat}");
    assert_eq!(world.shell(status), status_before);
}

#[test]
fn large_diff_becomes_a_diffstat() {
    let world = World::with_repository();
    world.run_worktree_agent("b", "", "seq 1500000 > large.txt");
    let diff = world.run(&["diff", "b"]).exits(0);
    assert!(diff.stdout.len() < 200 && diff.stderr.contains("larger than 8 MiB"), "{diff:#?}");
}

#[test]
fn merge_refuses_work_that_changed_after_review() {
    let world = World::with_repository();
    world.run_worktree_agent("b", "", COMMIT_OWN_FILE);
    world.run(&["diff", "b"]).exits(0);
    world.shell(&format!("echo later > {}/later.txt", world.list_worktrees()[0]["path"]));
    assert!(world.run(&["merge", "b"]).exits(1).stdout.contains("changed since it was reviewed"));
    world.run(&["diff", "b"]).exits(0);
    world.run(&["merge", "b"]).exits(0);
    assert!(world.has("later.txt"));
}

#[test]
fn merge_refuses_content_that_a_hook_adds_after_review() {
    let world = World::with_repository();
    world.run_worktree_agent("b", "", "echo two > a.txt");
    world.write_script(".git/hooks/pre-commit", "echo x > unseen.txt; git add unseen.txt");
    world.run(&["diff", "b"]).exits(0);
    assert!(world.run(&["merge", "b"]).exits(1).stdout.contains("changed since it was reviewed"));
}

#[test]
fn included_file_is_never_committed() {
    let world = World::with_repository();
    world.write(".worktreeinclude", "key.local");
    world.write("key.local", "secret");
    world.run_worktree_agent("b", "", "echo swarm.toml > .gitignore");
    assert!(!world.run(&["diff", "b"]).exits(0).stdout.contains("secret"));
    world.run(&["merge", "b"]).exits(0);
    assert_eq!(world.shell("git ls-files"), ".gitignore\na.txt");
}

#[test]
fn discard_prints_a_commit_with_all_the_work() {
    let world = World::with_repository();
    world.run_worktree_agent("b", "", &format!("{COMMIT_OWN_FILE}; echo draft > draft.txt"));
    world.run(&["worktrees", "--clean"]).exits(0);
    assert_eq!(world.list_worktree_states(), ["b unmerged"]);
    let output = world.run(&["discard", "b"]).exits(0).stdout;
    world.assert_no_worktree_is_left();
    let commit = output.split_whitespace().last().unwrap();
    assert_eq!(world.shell(&format!("git gc -q --prune=now; git show {commit}:b.txt {commit}:draft.txt")), "b\ndraft");
}

#[test]
fn clean_removes_empty_worktrees_and_those_merged_by_hand() {
    let world = World::with_repository();
    world.run_worktree_agent("b", "", COMMIT_OWN_FILE);
    world.run_worktree_agent("c", "", "touch report.local");
    world.shell("git merge -q $(git for-each-ref --format='%(refname)' 'refs/heads/askup/b-*')");
    assert_eq!(world.list_worktree_states(), ["b merged", "c empty"]);
    world.run(&["worktrees", "--clean"]).exits(0);
    world.assert_no_worktree_is_left();
}

#[test]
fn clean_keeps_a_worktree_that_git_has_lost_track_of() {
    for damage in ["rm -rf .git/worktrees", "git worktree move $path ../moved"] {
        let world = World::with_repository();
        world.run_worktree_agent("b", "", "echo draft > draft.txt");
        world.shell(&format!("path={}; {damage}", world.list_worktrees()[0]["path"]));
        world.run(&["worktrees", "--clean"]).exits(0);
        assert_eq!(world.list_worktree_states(), ["b unmerged"]);
        assert!(world.run(&["discard", "b"]).exits(2).stderr.contains("moved or pruned"));
    }
}
