//! Kills at any moment lose nothing, and never leave the target on a tree that did not pass.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use super::COMMIT_OWN_FILE;
use crate::agent;
use crate::support::{World, eventually};

/// Logs each tree that passes. The third agent's work never does.
const VERIFY: &str = "test ! -e b-3.txt && git rev-parse HEAD^{tree} >> ~/passed";

/// Commits five times, and repeats a commit that finds the index or the branch locked.
const PERSON: &str = "for number in 1 2 3 4 5; do
    echo $number > person-$number.txt
    until git add person-$number.txt && git commit -qm person-$number -- person-$number.txt; do sleep 0.05; done
    sleep 0.1
done 2>/dev/null";

/// Gives the checkout a stash, an unstaged change, a staged file and an untracked file.
fn create_busy_repository() -> World {
    let world = World::with_repository();
    world.shell(
        "echo stashed > a.txt; git stash -q; echo unstaged > a.txt; echo > staged; git add staged; echo > untracked",
    );
    world
}

#[track_caller]
fn assert_nothing_is_lost(world: &World) {
    assert_eq!(world.shell("git show stash:a.txt; cat a.txt"), "stashed\nunstaged");
    assert_eq!(world.shell("git status -s"), "M a.txt\nA  staged\n?? untracked");
    let passed = world.shell("cat ~/passed 2>/dev/null || true");
    for line in world.shell("git log -g --format='%T %gs' main").lines().filter(|line| line.contains("askup: merge")) {
        assert!(passed.contains(&line[..40]), "{line} did not pass");
    }
}

/// `ASKUP_TEST_SEEDS` sets the number of seeds.
#[test]
fn random_kills_lose_nothing() {
    for seed in 0..std::env::var("ASKUP_TEST_SEEDS").map_or(6, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        let (world, mut random) = (create_busy_repository(), fastrand::Rng::with_seed(seed));
        let mut pause = || thread::sleep(Duration::from_millis(random.u64(..900)));
        let keys =
            format!("count = 4\nworktree = true\nverify = '{VERIFY}'\nallow = ['Merge']\nmerge = {}", seed % 2 == 0);
        let script = format!("set -e; {COMMIT_OWN_FILE}; touch ~/$ASKUP_AGENT.committed");
        thread::scope(|scope| {
            let (leader, run) = (world.serve(&[]), world.start_swarm(&[&agent("b", &keys, &script)], &[]));
            scope.spawn(|| world.shell(PERSON));
            let mut victims = [leader, run];
            victims.rotate_left(seed as usize / 2 % 2);
            for victim in victims {
                pause();
                drop(victim);
            }
            let _leader = world.start(&["serve"]);
            eventually("the runners to end", || {
                world.list_worktree_states().iter().all(|state| !state.ends_with("running")).then_some(())
            });
            let merge = world.start(&["merge", "--all"]);
            pause();
            merge.signal(Signal::KILL);
        });
        eventually("the rest to be merged", || {
            world.run(&["merge", "--all"]);
            world.run(&["worktrees", "--clean"]);
            world.list_worktree_states().iter().all(|state| state == "b-3 unmerged").then_some(())
        });
        world.run(&["shutdown"]);
        assert_nothing_is_lost(&world);
        assert_eq!(world.shell("git ls-files 'person-*'").lines().count(), 5);
        for number in (1..=4).filter(|number| world.has(&format!("../home/b-{number}.committed"))) {
            assert_eq!(world.has(&format!("b-{number}.txt")), number != 3);
            assert!(world.shell("git log --branches --format=%s").lines().any(|line| line == format!("b-{number}")));
        }
        assert_eq!(world.shell("git worktree list").lines().count(), 1 + world.list_worktrees().len());
    }
}

#[test]
fn next_command_finishes_a_half_written_checkout() {
    let world = create_busy_repository();
    let script =
        "for name in 1 2 3; do echo $name > $name.txt; done; git rm -q .gitignore; git add -A; git commit -qm b";
    world.shell("echo swarm.toml > .git/info/exclude");
    world.run_worktree_agent("b", "", script);
    // In the person's checkout, the filter kills `askup merge` and its own process group, which is updating the files.
    let filter = "if test -d .git && test -e ~/armed; then pid=$(cat ~/armed); rm ~/armed; kill -9 $pid 0; fi; cat";
    world.write_script("../home/filter", filter);
    world.shell("echo '2.txt filter=kill' > .git/info/attributes; git config filter.kill.smudge ~/filter");
    kill_merge_when_armed(&world);
    assert!(world.has("1.txt") && !world.has("3.txt") && world.has(".git/index.lock"));

    assert_eq!(world.list_worktree_states(), ["b merged"]);
    assert_eq!(world.shell("cat 1.txt 2.txt 3.txt; git worktree list | wc -l"), "1\n2\n3\n2");
    assert_nothing_is_lost(&world);
}

#[test]
fn next_command_undoes_a_move_that_was_killed_before_the_branch_moved() {
    let world = create_busy_repository();
    world.run_worktree_agent("b", "", COMMIT_OWN_FILE);
    let hook = "if grep -q refs/heads/main && test -e ~/armed; then pid=$(cat ~/armed); rm ~/armed; kill -9 $pid 0; fi";
    world.write_script(".git/hooks/reference-transaction", hook);
    kill_merge_when_armed(&world);

    assert_eq!(world.list_worktree_states(), ["b unmerged"]);
    assert_nothing_is_lost(&world);
    world.run(&["merge", "b", "--verify", VERIFY]).exits(0);
    assert_nothing_is_lost(&world);
}

/// Runs `askup merge`, whose `verify` writes its process id to `~/armed` for a hook or filter to kill.
#[track_caller]
fn kill_merge_when_armed(world: &World) {
    let verify = format!("{VERIFY}; until test -s ~/merge.pid; do sleep 0.02; done; cp ~/merge.pid ~/armed");
    let merge = world.start(&["merge", "b", "--verify", &verify]);
    world.write("../home/merge.pid", merge.child.id().to_string());
    merge.finish().exits(137);
}
