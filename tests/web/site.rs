//! A leader with `askup web` in front of it.
#![allow(dead_code, reason = "the tests and the benchmark each use a part")]

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use serde_json::{Value, json};

use crate::browser::Browser;
use crate::support::{Process, World, eventually};

pub struct Site {
    pub url: String,
    pub web: Process,
    pub leader: Option<Process>,
    pub world: World,
}

impl Site {
    pub fn start(web_flags: &[&str]) -> Self {
        let world = World::new();
        let leader = Some(world.serve(&[]));
        let (web, url) = start_web(world.command(&["web"]).args(web_flags));
        Self { url, web, leader, world }
    }

    /// Replaces the running `askup web` with `command`.
    pub fn restart_web(&mut self, command: &mut Command) {
        (self.web, self.url) = start_web(command);
    }

    pub fn browse(&self) -> Browser {
        Browser::open(&self.world, &self.url)
    }

    pub fn ask(&self, agent: &str, tool: &str, input: Value) -> Process {
        self.world.start(&["ask", "--agent", agent, tool, &input.to_string()])
    }

    /// Starts a worker that asks for all these commands at once. Its input stays open.
    pub fn ask_all(&self, agent: &str, commands: impl IntoIterator<Item = impl AsRef<str>>) -> Process {
        let mut worker = Process::start(self.world.command(&["worker", "--agent", agent]).stdin(Stdio::piped()));
        for (id, command) in commands.into_iter().enumerate() {
            post(&mut worker, &id.to_string(), command.as_ref());
        }
        worker
    }
}

fn start_web(command: &mut Command) -> (Process, String) {
    let web = Process::start(command);
    let url = eventually("the page's address", || web.stdout().lines().next().map(String::from));
    (web, url)
}

pub const DESKTOP: (u32, u32) = (1280, 800);
pub const PHONE: (u32, u32) = (390, 780);

/// Runs `test` at each of `sizes` on a new site, with the only browser there is at the time. Fails if the page logs an
/// error.
pub fn run_at_sizes(sizes: &[(u32, u32)], test: impl Fn(&mut Site, &Browser)) {
    static BROWSER_LOCK: Mutex<()> = Mutex::new(());
    let _lock = BROWSER_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    let browser_world = World::new();
    let page = Browser::open(&browser_world, "about:blank");
    for (width, height) in sizes {
        let mut site = Site::start(&[]);
        page.emulate(*width, *height, "light");
        page.go(&site.url);
        page.sees("#no-rows", "Nothing is waiting");
        test(&mut site, &page);
        assert_eq!(page.errors(), [""; 0]);
    }
}

pub fn run_at_both_sizes(test: impl Fn(&mut Site, &Browser)) {
    run_at_sizes(&[DESKTOP, PHONE], test);
}

pub fn post(worker: &mut Process, id: &str, command: &str) {
    let line = json!({ "id": id, "tool": "Bash", "input": { "command": command } });
    worker.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
}

/// The decision that a worker ends with.
#[track_caller]
pub fn decision(worker: Process, code: i32) -> Value {
    worker.finish().exits(code).json().remove(0)
}
