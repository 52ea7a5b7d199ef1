//! A leader with hooks and a scripted model, and agents that ask it.

use std::fs;
use std::sync::Arc;

use askup_client::{Approver, Ask, Behavior, Builder, Call, Decider, Decision, Error, Pending, Worker};
use serde_json::{Value, json};
use tokio::runtime::{Handle, Runtime};
use tokio::task::JoinHandle;

use crate::model::{self, Model};
use crate::support::{DEADLINE, Process, World, eventually};

pub const KEY: &str = "not-a-real-key-of-any-known-format";

/// A command that prints a `PermissionRequest` decision.
pub fn says(decision: Value) -> String {
    format!("echo '{}'", json!({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}}))
}

pub fn allows() -> String {
    says(json!({"behavior": "allow"}))
}

/// Starts a child, records its id, and waits until the test calls [`Rig::release`].
pub const WAITS: &str = "sleep 120 >/dev/null 2>&1 & echo $! >> started; until [ -e released ]; do sleep 0.05; done";

/// The `hooks` of a settings file, with one command for every tool.
pub fn hook(command: &str) -> Value {
    json!({"PermissionRequest": [{"hooks": [{"type": "command", "command": command, "timeout": 120}]}]})
}

pub struct Rig {
    leader: Option<Process>,
    flags: Vec<String>,
    pub model: Model,
    pub approver: Approver,
    runtime: Runtime,
    pub world: World,
}

/// A request that has been posted.
pub struct Asked(JoinHandle<Result<Decision, Error>>, Handle);

impl Rig {
    /// The settings get the scripted model, with one stage and a long time-out unless they say otherwise.
    pub fn start(mut settings: Value, flags: &[&str]) -> Self {
        let (world, model, runtime) = (World::new(), Model::start(), model::runtime());
        let defaults = json!({"api": "openai", "url": model.url, "model": "judge-1", "keyEnv": "JUDGE", "stages": "fast", "timeout": 300});
        for (key, value) in defaults.as_object().unwrap() {
            if settings["classifier"][key].is_null() {
                settings["classifier"][key] = value.clone();
            }
        }
        let file = world.write("../settings.json", settings.to_string());
        let flags: Vec<_> =
            ["--settings", file.to_str().unwrap()].iter().chain(flags).map(|&flag| flag.into()).collect();
        let leader = Some(serve(&world, &flags));
        let approver = runtime.block_on(world.client().connect_approver()).unwrap();
        Self { leader, flags, model, approver, runtime, world }
    }

    pub fn auto(settings: Value) -> Self {
        Self::start(settings, &["--mode", "auto"])
    }

    /// With SIGKILL. Gives what the leader had logged.
    pub fn kill_leader(&mut self) -> String {
        self.leader.take().unwrap().stderr()
    }

    pub fn restart(&mut self) {
        self.leader = None;
        self.leader = Some(serve(&self.world, &self.flags));
    }

    #[track_caller]
    pub fn wait<T>(&self, future: impl Future<Output = Result<T, Error>>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(DEADLINE, future).await }).unwrap().unwrap()
    }

    pub fn connect(&self, options: impl FnOnce(Builder) -> Builder) -> Worker {
        self.wait(options(self.world.client().name("worker")).connect())
    }

    pub fn agent(&self, name: &str) -> Worker {
        self.connect(|options| options.name(name))
    }

    pub fn coordinator(&self) -> Worker {
        self.connect(|options| options.coordinator(true))
    }

    pub fn headless(&self) -> Worker {
        self.connect(|options| options.headless(true))
    }

    pub fn shell(&self, command: &str) -> Call {
        Call::shell(command, self.world.project())
    }

    pub fn post(&self, worker: &Worker, ask: impl Into<Ask>) -> Asked {
        let (worker, ask) = (worker.clone(), ask.into());
        Asked(self.runtime.spawn(async move { worker.ask(ask).await }), self.runtime.handle().clone())
    }

    pub fn ask(&self, worker: &Worker, command: &str) -> Asked {
        self.post(worker, self.shell(command))
    }

    pub fn inbox(&self) -> Vec<Arc<Pending>> {
        self.wait(self.approver.snapshot()).pending
    }

    /// Waits for a request in the inbox whose reason or notes hold `words`.
    #[track_caller]
    pub fn pending(&self, words: &str) -> Arc<Pending> {
        eventually(&format!("a pending request that says {words:?}"), || {
            let says =
                |request: &Arc<Pending>| request.notes.iter().chain([&request.reason]).any(|text| text.contains(words));
            self.inbox().into_iter().find(says)
        })
    }

    /// Answers as the person, with `approve` or `deny`.
    #[track_caller]
    pub fn person(&self, verb: &str, request: &Pending) {
        self.world.run(&[verb, &request.ticket.to_string()]).exits(0);
    }

    /// Checks that this many requests have ended, and that no inbox ever had one of them.
    #[track_caller]
    pub fn never_shown(&self, count: usize) {
        let forwarded: Vec<_> = self.wait(self.approver.history()).iter().map(|settled| settled.forwarded).collect();
        assert_eq!(forwarded, vec![false; count]);
    }

    /// Waits until `count` hooks have run [`WAITS`], and gives the id of the last one's child.
    #[track_caller]
    pub fn started(&self, count: usize) -> String {
        eventually("a hook to start", || {
            let ids = fs::read_to_string(self.world.project().join("started")).ok()?;
            ids.lines().nth(count - 1).map(String::from)
        })
    }

    pub fn release(&self) {
        self.world.write("released", "");
    }
}

fn serve(world: &World, flags: &[String]) -> Process {
    Process::start(world.command(&["serve"]).args(flags).env("JUDGE", KEY)).ready()
}

#[track_caller]
pub fn is_gone(process: &str) {
    let state = || fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
    eventually("a hook's process to end", || state().is_empty().then_some(()));
}

impl Asked {
    #[track_caller]
    fn decided(self, behavior: Behavior, by: Decider) -> Decision {
        let decision =
            self.1.block_on(async { tokio::time::timeout(DEADLINE, self.0).await }).unwrap().unwrap().unwrap();
        assert_eq!((decision.behavior, decision.by), (behavior, by), "{decision:?}");
        decision
    }

    #[track_caller]
    pub fn allowed_by(self, by: Decider) -> Decision {
        self.decided(Behavior::Allow, by)
    }

    #[track_caller]
    pub fn denied_by(self, by: Decider) -> Decision {
        self.decided(Behavior::Deny, by)
    }

    /// Withdraws the request.
    pub fn cancel(self) {
        self.0.abort();
    }
}
