//! Swarms of scripted agents, through the real program.

mod control;
mod example;
mod messages;
mod processes;
mod run;
mod sandbox;
mod soak;
#[path = "../support/mod.rs"]
mod support;
mod tree;
mod worktrees;

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Signal};
use serde_json::Value;
use support::{Finished, Process, World, eventually};

/// A table of the swarm file, for an agent that runs `script` in `sh`.
fn agent(name: &str, keys: &str, script: &str) -> String {
    format!("[[agent]]\nname = '{name}'\ncommand = '''\n{script}\n'''\n{keys}\n")
}

/// Waits for the test to create the file `go`. It holds its slot meanwhile.
const AWAIT_GO: &str = "until [ -e go ]; do sleep 0.02; done";

impl World {
    fn start_swarm(&self, tables: &[&str], flags: &[&str]) -> Process {
        self.write("swarm.toml", tables.concat());
        Process::start(self.command(&["run", "swarm.toml"]).args(flags))
    }

    #[track_caller]
    fn swarm(&self, tables: &[&str], flags: &[&str]) -> Finished {
        self.start_swarm(tables, flags).finish()
    }

    fn has(&self, path: &str) -> bool {
        self.project().join(path).exists()
    }

    /// Waits for a file of the project to end in a line feed, and gives its text without that.
    #[track_caller]
    fn read(&self, path: &str) -> String {
        let text = || Some(fs::read_to_string(self.project().join(path)).ok()?.strip_suffix('\n')?.to_owned());
        eventually(&format!("the file {path}"), text)
    }

    #[track_caller]
    fn pid(&self, path: &str) -> Pid {
        Pid::from_raw(self.read(path).parse().unwrap()).unwrap()
    }

    /// Waits until the leader lists an agent with this name and state.
    #[track_caller]
    fn agent_in_state(&self, name: &str, state: &str) -> Value {
        eventually(&format!("{name} to be {state}"), || {
            self.run(&["agents", "--json"])
                .json()
                .into_iter()
                .find(|agent| agent["name"] == name && agent["state"] == state)
        })
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        Process::start(self.program("sh").args(["-ec", script])).finish().exits(0).stdout.trim().into()
    }

    /// Makes the project a git checkout with one commit.
    fn commit_all(&self) {
        self.shell("git config --global user.name t; git config --global user.email t@example.com");
        self.shell("git init -q; git add .; git commit -q --allow-empty -m first");
    }
}

impl Finished {
    /// An agent's line in the output of `askup run --json`.
    #[track_caller]
    fn agent(&self, name: &str) -> Value {
        self.json().into_iter().find(|agent| agent["name"] == name).ok_or_else(|| format!("{name}: {self:#?}")).unwrap()
    }
}

fn is_alive(process: Pid) -> bool {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.as_raw_pid()));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

fn kill(process: Pid) {
    rustix::process::kill_process(process, Signal::KILL).unwrap();
}

#[test]
fn the_published_schema_is_current() {
    let published = fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("schemas/swarm.json")).unwrap();
    let published: Value = serde_json::from_slice(&published).unwrap();
    assert_eq!(published, askup_swarm::schema(), "run `askup schema swarm > schemas/swarm.json`");
}
