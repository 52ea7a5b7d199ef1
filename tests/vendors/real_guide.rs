//! Follows the guide word for word, with the real Claude Code and a person who allows everything.

use std::path::Path;

use crate::harness::Stage;
use crate::markdown::Page;
use crate::models::{Model, Step};
use crate::support::{ASKUP, Process, eventually};

#[test]
#[ignore = "needs claude, bubblewrap and make"]
fn every_example_of_guide_runs() {
    let stage = Stage::new(|_| {
        Model::start(|conversation| {
            let first = Step::shell("echo changed > \"$(git branch --show-current | tr / -).txt\"");
            let follow_up = conversation.was_told("Also add a test").then(|| Step::shell("echo test > follow-up.txt"));
            conversation.next_of(&Vec::from_iter([first].into_iter().chain(follow_up)))
        })
    });
    let (world, guide) = (&stage.world, Page::read("docs/guide.md"));
    let search_path = format!("{}:{}", Path::new(ASKUP).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let run_script = |script: &str| {
        let mut shell = Process::start(
            stage.program("bash").args(["-exc", script]).env_remove("CLAUDE_CODE_TMPDIR").env("PATH", &search_path),
        );
        eventually(script, || {
            world.run(&["approve", "--all"]);
            shell.child.try_wait().unwrap()
        });
        shell.finish().exits(0).stdout
    };
    world.write("Makefile", "test:\n\ttest -e Makefile\n");
    run_script("git config --global user.name test; git config --global user.email test@example.com");
    run_script("git init -q; git add .; git commit -qm first");

    for (language, text) in &guide.blocks {
        match language.as_str() {
            "toml" => drop(world.write("swarm.toml", text)),
            _ => drop(run_script(text)),
        }
    }
    let files = run_script("git ls-tree --name-only HEAD");
    for (name, is_expected) in
        [("askup-fix", true), ("askup-login", true), ("follow-up.txt", true), ("askup-manual", false)]
    {
        assert_eq!(files.contains(name), is_expected, "{name} in {files}");
    }
    assert_eq!(run_script("git worktree list").lines().count(), 1);
}
