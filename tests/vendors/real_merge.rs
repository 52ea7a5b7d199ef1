//! The vendors' real programs, from sandboxed worktrees to the target branch.

use serde_json::Value;

use crate::harness::Stage;
use crate::models::{Conversation, Model, Step};
use crate::support::{ASKUP, Process, eventually};

const EXAMPLE_PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/merge/calc");

/// Runs `command` once for the task, and once more each time that the work is returned.
fn create_stage(command: &'static str) -> Stage {
    let choose_step = move |conversation: &Conversation| {
        let return_count = conversation.told.iter().filter(|text| text.contains("Your work was not merged")).count();
        conversation.next_of(&vec![Step::shell(command); 1 + return_count])
    };
    let stage = Stage::new(|_| Model::start(choose_step));
    let identity = "git config --global user.name t; git config --global user.email t@example.com";
    run_shell(
        &stage,
        &format!("{identity}; cp -r {EXAMPLE_PROJECT}/. .; git init -qb main; git add -A; git commit -qm first"),
    );
    stage
}

#[track_caller]
fn run_shell(stage: &Stage, script: &str) -> String {
    Process::start(stage.world.program("sh").args(["-ec", script])).finish().exits(0).stdout.trim().into()
}

#[test]
#[ignore = "needs bubblewrap, claude, codex and gemini"]
fn eight_agents_of_three_vendors_end_on_main() {
    let stage = create_stage("sh agent.sh");
    let mut swarm =
        "[defaults]\nprompt = 'Make your change.'\nmerge = true\nverify = 'sh test.sh'\ncwd = 'project'\n".to_owned();
    let names = ["negate", "square", "double", "halve", "min", "max", "rename", "average"];
    for (name, kind) in names.into_iter().zip(["claude", "codex", "gemini"].into_iter().cycle()) {
        swarm += &format!("[[agent]]\nname = '{name}'\nkind = '{kind}'\n");
    }
    let world = &stage.world;
    world.write("../swarm.toml", swarm);
    let run = Process::start(stage.program(ASKUP).args(["run", "../swarm.toml"]));

    // The second round is one of the two that conflict, and one of the two that fail together.
    for count in [8, 2] {
        assert!(world.pending(count).iter().all(|request| request["tool"] == "Merge"));
        world.run(&["approve", "--all"]).exits(0);
    }
    run.finish().exits(0);
    assert!(stage.model.heard("it conflicts in README.md") && stage.model.heard("FAILED: tests/average.sh"));
    let checks = "sh test.sh; ls lib | wc -l; git status -s; git branch; git worktree list | wc -l";
    assert_eq!(run_shell(&stage, checks), "all tests pass\n8\n* main\n1");
    assert!(["`min`", "`max`"].iter().all(|name| run_shell(&stage, "cat README.md").contains(name)));
}

#[test]
#[ignore = "needs bubblewrap and claude"]
fn review_returns_an_attempt_and_only_one_attempt_is_merged() {
    let stage = create_stage("echo $ASKUP_AGENT >> answer.txt");
    let (world, arguments) = (&stage.world, ["run", "--kind", "claude", "--prompt", "Answer.", "--count", "2"]);
    let run = Process::start(stage.program(ASKUP).args(arguments));
    let first_commits: Vec<Value> = world.pending(2).iter().map(|request| request["input"]["commit"].clone()).collect();
    let wait_for_new_commits = |count: usize| {
        let is_new = |request: &&Value| !first_commits.contains(&request["input"]["commit"]);
        eventually("a new request", || (world.pending(2).iter().filter(is_new).count() == count).then_some(()));
    };
    world.run(&["deny", "--agent", "answer-1", "--message", "Say it twice."]).exits(0);
    wait_for_new_commits(1);
    world.run(&["send", "answer-2", "Your work was not merged, so say it again."]).exits(0);
    wait_for_new_commits(2);
    assert!(stage.model.heard("Say it twice."));

    world.run(&["approve", "--agent", "answer-2"]).exits(0);
    assert!(run.finish().exits(0).stdout.ends_with("Next: askup discard answer-1\n"));
    assert_eq!(run_shell(&stage, "cat answer.txt"), "answer-2\nanswer-2");
}
