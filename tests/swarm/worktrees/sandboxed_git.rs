//! Git inside the sandbox, and the host's handling of what a sandboxed agent wrote.

use crate::agent;
use crate::support::{Finished, Process, World, eventually};

const SANDBOXED: &str = "sandbox = true\nheadless = true";

impl World {
    fn start_sandboxed(&self, keys: &str, script: &str) -> Process {
        self.start_swarm(&[&agent("b", &format!("{SANDBOXED}\n{keys}"), &format!("set -e\n{script}"))], &[])
    }

    #[track_caller]
    fn run_sandboxed(&self, keys: &str, script: &str) -> Finished {
        self.start_sandboxed(keys, script).finish().exits(0)
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn checkout_shows_the_agents_commits_and_index() {
    let world = World::with_repository();
    world.write_script(".git/hooks/commit-msg", "echo hooked >> \"$1\"");
    world.shell("echo mine > a.txt; git stash -q");
    let script = "test -z \"$(git stash list)$(git status -s)\"
        echo two > a.txt; git stash -q; git stash pop -q; git commit -qam one; git commit -q --amend -m two
        echo > b.txt; git add b.txt; git commit -qm three; git rebase -q --force-rebase HEAD~2
        git repack -qd; echo > staged.txt; git add staged.txt";
    world.run_sandboxed("", script);
    assert_eq!(world.shell("git log --format=%s; git status -s"), "three hooked\ntwo hooked\nfirst\nA  staged.txt");
    assert_eq!(world.shell("git fsck --no-dangling; git show stash:a.txt; git for-each-ref refs/askup"), "mine");
}

#[test]
#[ignore = "needs bubblewrap"]
fn only_the_own_branch_moves_and_other_work_is_saved() {
    let world = World::with_repository();
    let script =
        "echo two > a.txt; git commit -qam agent; git update-ref refs/heads/main HEAD; git tag v1; git branch side
        echo draft > a.txt; git stash -q
        ! git config core.fsmonitor evil && ! touch \"$(git rev-parse --git-path hooks)/pre-commit\" && ! touch .git";
    let run = world.run_sandboxed("worktree = true", script);
    assert!(run.stdout.contains("stash-0 is on no branch"), "{run:#?}");
    assert_eq!(world.shell("git log --format=%s main; git tag; git branch --list side; git stash list"), "first");
    assert_eq!(world.shell("git show $(git for-each-ref --format='%(refname)' refs/askup):a.txt"), "draft");
    assert!(world.run(&["diff", "b"]).exits(0).stdout.contains("+two"));
}

#[test]
#[ignore = "needs bubblewrap"]
fn commits_cross_in_both_directions_while_the_agent_runs() {
    let world = World::with_repository();
    let script = "echo > b.txt; git add -A; git commit -qm agent
        until git rev-parse -q --verify origin/topic && git cat-file -e main:person.txt; do sleep 0.02; done 2>/dev/null
        git merge -q --no-edit main; cat person.txt";
    let run = world.start_sandboxed("worktree = true", script);
    eventually("the agent's commit", || world.shell("git log --branches --format=%s").contains("agent").then_some(()));
    world.shell("echo > person.txt; git add -A; git commit -qm person; git fetch -q . main:refs/remotes/origin/topic");
    world.shell("git gc -q");
    run.finish().exits(0);
    world.run(&["merge", "b"]).exits(0);
    world.assert_no_worktree_is_left();
}

#[test]
#[ignore = "needs bubblewrap"]
fn agents_that_share_a_checkout_lose_no_commit() {
    let world = World::with_repository();
    let script = "echo > $ASKUP_AGENT.txt
        until git add $ASKUP_AGENT.txt && git commit -qm $ASKUP_AGENT -- $ASKUP_AGENT.txt; do sleep 0.02; done";
    world.run_sandboxed("count = 3", script);
    assert_eq!(world.shell("git ls-tree --name-only main | grep b-; git status -s"), "b-1.txt\nb-2.txt\nb-3.txt");
}

#[test]
#[ignore = "needs bubblewrap"]
fn forged_object_is_not_published() {
    let world = World::with_repository();
    let script = r#"store() { echo "$(git rev-parse --git-path objects)/$(echo $1 | sed 's/../&\//')"; }
        claimed=$(echo honest | git hash-object -w --stdin); actual=$(echo forged | git hash-object -w --stdin)
        mv -f "$(store $actual)" "$(store $claimed)"
        git update-ref HEAD $(git commit-tree -p HEAD -m forged $(printf '100644 blob %s\ta.txt\n' $claimed | git mktree))"#;
    let run = world.start_sandboxed("", script).finish();
    assert!(run.stdout.contains("could not be published"), "{run:#?}");
    assert_eq!(world.shell("git fsck --no-dangling; git log --all --format=%s"), "first");
}

#[test]
#[ignore = "needs bubblewrap"]
fn nested_repository_never_runs_on_the_host() {
    let world = World::with_repository();
    let marker = world.root().join("marker");
    let script = format!(
        "git init -q nested; cd nested; echo '* filter=x' > .gitattributes; git add -A
         git -c user.name=a -c user.email=a@example.com commit -qm nested
         git config core.fsmonitor 'touch {0}'; git config filter.x.clean 'touch {0}'; echo >> .gitattributes
         cd ..; git update-index --add --cacheinfo 160000,$(git -C nested rev-parse HEAD),nested; git commit -qm link || true",
        marker.display()
    );
    for keys in ["worktree = true", ""] {
        world.run_sandboxed(keys, &script);
    }
    world.shell("git status; git diff");
    for command in [&["diff", "b"][..], &["worktrees", "--clean"], &["merge", "b"], &["discard", "b"]] {
        world.run(command);
    }
    assert!(!marker.exists());
}

#[test]
#[ignore = "needs bubblewrap"]
fn hooks_filters_drivers_and_verify_stay_in_a_sandbox() {
    let world = World::with_repository();
    let marker = world.root().join("home/marker");
    world.write("probe.sh", "");
    world.shell("echo '*.dat filter=upper' > .gitattributes; echo 'a.txt merge=both' >> .gitattributes");
    world.shell("git add -A; git commit -qm probe; git config merge.both.driver 'sh probe.sh; cat %B >> %A'");
    world.shell("git config filter.upper.smudge 'sh probe.sh; tr a-z A-Z'; git config filter.upper.clean 'sh probe.sh; tr A-Z a-z'");
    for hook in ["pre-commit", "pre-merge-commit", "commit-msg", "post-merge", "post-checkout", "reference-transaction"]
    {
        world.write_script(&format!(".git/hooks/{hook}"), "test ! -e probe.sh || sh probe.sh");
    }
    let script = format!(
        "echo 'touch {} 2>/dev/null; true' > probe.sh; echo $ASKUP_AGENT > a.txt; echo DATA > x.dat",
        marker.display()
    );
    world.run_sandboxed("worktree = true\ncount = 2\nverify = 'sh probe.sh; grep DATA x.dat'", &script);
    world.run(&["diff", "b-1"]).exits(0);
    world.run(&["merge", "--all"]).exits(0);
    world.assert_no_worktree_is_left();
    assert!(!marker.exists());
    assert_eq!(world.shell("cat a.txt x.dat; git show main:x.dat; git status -s"), "b-1\nb-2\nDATA\ndata");
}

#[test]
#[ignore = "needs bubblewrap"]
fn verify_cannot_move_the_target() {
    let world = World::with_repository();
    let script =
        "echo 'echo > extra.txt; git add extra.txt; git commit -qm extra; git branch -f main || true' > check.sh";
    world.run_sandboxed("worktree = true\nverify = 'sh check.sh'", script);
    world.write_script(".git/hooks/post-merge", "sh check.sh");
    world.run(&["merge", "b"]).exits(0);
    assert_eq!(world.shell("git ls-tree --name-only main"), ".gitignore\na.txt\ncheck.sh");
}

#[test]
#[ignore = "needs bubblewrap"]
fn submodule_can_be_committed_to_but_not_configured() {
    let world = World::with_repository();
    world.shell(
        "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib",
    );
    let script = "test -z \"$(git status -s)\"; if git -C lib config core.fsmonitor evil; then exit 1; fi
        echo $$ > lib/a.txt; date +%N >> lib/a.txt; git -C lib commit -qam inner; git commit -qam outer";
    world.run_sandboxed("", script);
    assert_eq!(world.shell("git status -s; git -C lib log -1 --format=%s"), "inner");
    world.run_sandboxed("merge = true\nallow = ['Merge']\nverify = 'test -s lib/a.txt'", script);
    assert_eq!(world.shell("git submodule -q update --no-fetch; git -C lib log --format=%s"), "inner\ninner\nfirst");
    world.assert_no_worktree_is_left();
}

#[test]
#[ignore = "needs bubblewrap and git-lfs"]
fn large_file_storage_works_from_worktree_to_target() {
    let world = World::with_repository();
    world.shell("git lfs install; git lfs track '*.bin'; echo old > old.bin; git add -A; git commit -qm lfs");
    let keys = "merge = true\nallow = ['Merge']\nverify = 'grep -x old old.bin && grep -x new new.bin'";
    world.run_sandboxed(keys, "grep -x old old.bin; echo new > new.bin; git add -A; git commit -qm new");
    assert_eq!(world.shell("git status -s; cat new.bin; git lfs ls-files -n"), "new\nnew.bin\nold.bin");
    world.shell("git lfs fsck");
    world.assert_no_worktree_is_left();
}

#[test]
#[ignore = "needs bubblewrap"]
fn sandboxed_parent_merges_its_child() {
    let world = World::with_repository();
    let script = "askup spawn --name child --worktree --wait -- sh -c 'echo x > child.txt'
        askup diff child | grep -x +x; askup merge child; git cat-file -e HEAD:child.txt; test -z \"$(git status -s)\"";
    world.run_sandboxed("worktree = true\nallow = ['Agent', 'Merge']\nmay_approve = ['Merge']", script);
    assert_eq!((world.list_worktree_states(), world.has("child.txt")), (vec!["b unmerged".into()], false));
}

#[test]
#[ignore = "needs bubblewrap"]
fn each_kind_of_repository_goes_from_worktree_to_target() {
    let layouts = [
        "git clone -q --bare ../old ../bare.git; git -C ../bare.git worktree add -q \"$PWD\" main",
        "git clone -q --shared ../old .",
        "git clone -q --depth 1 file://$PWD/../old .",
        "git clone -q --separate-git-dir ../separate ../old .; git update-index --split-index",
        "git init -q --object-format=sha256; cp ../old/a.txt ../old/.gitignore .; git add -A; git commit -qm first",
    ];
    for layout in layouts {
        let world = World::with_repository();
        world.shell("git commit -q --allow-empty -m second; cd ..; mv project old; mkdir project");
        world.shell(layout);
        world.run_sandboxed("", "git log >/dev/null; echo two > a.txt; git commit -qam direct");
        world.run_sandboxed("merge = true\nallow = ['Merge']\nverify = 'git log >/dev/null'", "echo three >> a.txt");
        assert_eq!(world.shell("git status -s; git show main:a.txt"), "two\nthree", "{layout}");
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn push_sends_the_latest_commit_and_never_another_branch() {
    let world = World::with_repository();
    world.shell("git init -q --bare ../remote.git; git remote add origin ../remote.git");
    let script = "git checkout -qb topic; git commit -q --allow-empty -m agent
        if askup exec -- git push -q origin HEAD; then exit 1; fi
        git checkout -q -B main; askup exec -- git push -q origin HEAD:refs/heads/topic; git rev-parse origin/topic";
    let run = world.run_sandboxed("allow = ['Bash(git push:*)']", script);
    assert!(run.stdout.contains("HEAD has left main"), "{run:#?}");
    assert_eq!(world.shell("git -C ../remote.git for-each-ref --format='%(refname:short) %(subject)'"), "topic agent");
}

#[test]
#[ignore = "needs bubblewrap"]
fn included_secret_is_hidden_unless_sandbox_read_names_it() {
    let world = World::with_repository();
    world.write(".worktreeinclude", ".env*");
    world.shell("echo '.env*' > .git/info/exclude; echo A=1 > .env; echo B=1 > .env.local");
    let check = "grep A=1 .env && ! grep B=1 .env.local";
    let keys = format!("merge = true\nallow = ['Merge']\nsandbox_read = ['.env']\nverify = '{check}'");
    world.run_sandboxed(&keys, "echo two > a.txt");
    assert_eq!(world.read("a.txt"), "two");
}

#[test]
#[ignore = "needs bubblewrap"]
fn child_cannot_run_parent_program_as_vendor() {
    let world = World::with_repository();
    world.write("vendor.sh", "echo > started");
    let script = "askup spawn --name child --kind acp --prompt task --wait -- sh vendor.sh || true";
    let run = world.run_sandboxed("allow = ['Agent']", script);
    assert!(run.stdout.contains("both a kind and a command") && !world.has("started"), "{run:#?}");
}

#[test]
#[ignore = "needs bubblewrap"]
fn child_directory_cannot_be_committed_symlink() {
    let world = World::with_repository();
    let script = format!(
        "ln -s {} sub; git add sub; git commit -qm link; rm sub; mkdir sub
        askup spawn --name child --worktree --cwd sub --wait -- touch escaped || true",
        world.project().display()
    );
    let run = world.run_sandboxed("worktree = true\nallow = ['Agent']", &script);
    assert!(run.stdout.contains("it is a symbolic link") && !world.has("escaped"), "{run:#?}");
}

#[test]
#[ignore = "needs bubblewrap"]
fn child_directory_cannot_become_symlink_while_child_is_queued() {
    let world = World::with_repository();
    let script =
        "mkdir sub; askup spawn --name child --cwd sub -- true; rmdir sub; ln -s .. sub; askup wait child || true";
    let table = agent("b", &format!("{SANDBOXED}\nallow = ['Agent']"), script);
    let run = world.swarm(&["parallel = 1\n", &table], &[]);
    assert!(run.stdout.contains("it is a symbolic link"), "{run:#?}");
}

#[test]
#[ignore = "needs bubblewrap"]
fn grandchild_gets_no_worktree_of_nested_repository() {
    let world = World::with_repository();
    let script = "git init -q nested; git -C nested commit -q --allow-empty -m first
        askup spawn --name child --cwd nested --wait -- askup spawn --name grandchild --worktree --wait -- true || true";
    let run = world.run_sandboxed("allow = ['Agent']", script);
    assert!(run.stdout.contains("only from its parent's checkout"), "{run:#?}");
}

#[test]
#[ignore = "needs bubblewrap"]
fn child_in_nested_repository_cannot_read_project_secret() {
    let world = World::with_repository();
    world.write(".env", "hush\n");
    world.write("app/read.sh", "cat ../../.env ../../a.txt; echo finished\n");
    let script = "git init -q nested; askup spawn --name child --cwd nested --mode acceptEdits --wait -- sh ../read.sh";
    let run = world.run_sandboxed("cwd = 'app'\nallow = ['Agent']", script);
    assert!(run.stdout.contains("finished") && !run.stdout.contains("hush"), "{run:#?}");
}

#[test]
#[ignore = "needs bubblewrap"]
fn project_rules_apply_in_subdirectory_with_placeholders() {
    let world = World::with_repository();
    world.write(".askup/settings.json", r#"{"permissions":{"deny":["Bash(ls:*)"]}}"#);
    world.write("app/file", "");
    let run = world.start_sandboxed("cwd = 'app'", &format!("echo > ready; {}", crate::AWAIT_GO));
    world.read("app/ready");
    let check = Process::start(world.command(&["check", "--", "ls"]).current_dir(world.project().join("app"))).finish();
    world.write("app/go", "");
    run.finish().exits(0);
    assert!(check.stdout.starts_with("deny"), "{check:#?}");
}

#[test]
fn sandbox_read_refuses_symlink_in_project() {
    let world = World::with_repository();
    world.write("../home/private/key", "hush\n");
    world.shell("ln -s ../home/private link");
    for path in ["link", "link/", "link/key"] {
        let run = world.start_sandboxed(&format!("sandbox_read = ['{path}']"), "true").finish();
        assert!(run.stderr.contains("is a symbolic link that an agent could replace"), "{run:#?}");
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn merge_into_running_sandbox_follows_no_link_in_its_checkout() {
    let world = World::with_repository();
    // This `git` tries the write that git would make if a directory became a link after its own check.
    let git = world.shell("command -v git");
    let script = format!(
        "case $* in *'read-tree -m -u'*) touch ~/tried; touch link/escaped 2>/dev/null ;; esac\nexec {git} \"$@\""
    );
    world.write_script("../bin/git", &script);
    let script =
        "set -e; ln -s ~ link; askup spawn --name child --merge --wait -- sh -c 'echo > new.txt'; test -e new.txt";
    world.write("swarm.toml", agent("b", &format!("{SANDBOXED}\nworktree = true\nallow = ['Merge']"), script));
    let search_path = format!("{}/bin:{}", world.root().display(), std::env::var("PATH").unwrap());
    Process::start(world.command(&["run", "swarm.toml"]).env("PATH", search_path)).finish().exits(0);
    assert!(world.has("../home/tried") && !world.has("../home/escaped"));
}

#[test]
#[ignore = "needs bubblewrap and ssh-keygen"]
fn merged_commits_are_signed_with_a_key_that_the_agent_cannot_read() {
    let world = World::with_repository();
    world.shell(
        "ssh-keygen -q -t ed25519 -N '' -f ~/signer; echo \"* $(cat ~/signer.pub)\" > ~/signers; git tag before
        git config gpg.format ssh; git config gpg.ssh.allowedSignersFile ~/signers
        git config user.signingKey ~/signer.pub; git config commit.gpgSign true",
    );
    let script = "test ! -r ~/signer; echo > b.txt; git add b.txt; git commit -qm one; echo > left.txt";
    world.run_sandboxed("merge = true\nallow = ['Merge']", script);
    assert_eq!(world.shell("git log --format=%G? before..main"), "G\nG\nG");
}
