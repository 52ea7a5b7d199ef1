//! The README's swarm.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Finished, Process, World};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/chores");

fn start(world: &World, flags: &[&str]) -> Process {
    Process::start(world.command(&["run", &format!("{EXAMPLE}/swarm.toml")]).args(flags).env("TMPDIR", world.root()))
}

fn scratch_copy(run: &Finished) -> PathBuf {
    run.stderr.lines().find_map(|line| line.strip_prefix("askup: working in a scratch copy: ")).unwrap().into()
}

#[test]
fn it_ends_by_itself_with_no_terminal() {
    let world = World::new();
    let run = start(&world, &[]).finish().exits(0);
    for shown in
        ["* allowed: Bash sort", "* denied: Bash cat ../wages.txt", "* waiting: Bash rm draft.txt", "askup approve "]
    {
        assert!(run.stdout.contains(shown), "{shown}: {run:#?}");
    }
    assert!(run.stdout.contains("Requests: 11 allowed, 7 denied, 3 of them forwarded."), "{run:#?}");
    let copy = scratch_copy(&run);
    assert_eq!(fs::read_to_string(copy.join("pears/varieties.txt")).unwrap(), "Comice\nConference\nWilliams\n");
    assert!(copy.join("pears/draft.txt").exists() && copy.join(".git").exists());
    assert!(!Path::new(EXAMPLE).join("orchard/.git").exists());
    let log = world.run(&["log", "--json"]).exits(0).json();
    assert_eq!(log.iter().filter(|request| request["by"] == "timeout").count(), 3);
}

#[test]
fn one_answer_settles_its_group() {
    let world = World::new();
    let run = start(&world, &["--unattended-timeout", "10m"]);
    let group = world.pending(3)[0]["group"].as_str().unwrap().to_owned();
    world.run(&["approve", "--group", &group]).exits(0);
    let copy = scratch_copy(&run.finish().exits(0));
    for fruit in ["apples", "pears", "plums"] {
        assert!(!copy.join(fruit).join("draft.txt").exists());
        assert!(Path::new(EXAMPLE).join("orchard").join(fruit).join("draft.txt").exists());
    }
}
