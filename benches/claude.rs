//! What askup adds to a call of the real Claude Code, on a scripted model, beside a bare host that allows at once.
//!
//! `cargo bench --bench claude [-- ROUNDS CALLS]`. It needs `claude` on the PATH.
#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

mod common;
#[path = "../tests/vendors/models/mod.rs"]
mod models;

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use askup_agents::Options;
use common::{World, median, millis, process::time_process, spread, spread_header};
use models::{Model, Step};
use serde_json::{Value, json};

/// Claude Code's first calls are slow, whoever the host is.
const WARM_UP: usize = 10;

/// Starts Claude Code as askup does, and says yes to all that it asks. With `is_told_where`, it also has askup's callback,
/// which is the only message that names a call's directory.
fn bare_host(world: &World, mut command: Command, is_told_where: bool) {
    let program = Options::new("claude".parse().unwrap(), "", world.project()).program().unwrap();
    command.args(program.arguments).envs(program.environment).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut claude = command.spawn().unwrap();
    let mut input = claude.stdin.take().unwrap();
    let mut send = move |message: Value| input.write_all(format!("{message}\n").as_bytes()).unwrap();
    let hooks = if is_told_where { json!({ "PreToolUse": [{ "hookCallbackIds": ["place"] }] }) } else { json!({}) };
    let start = json!({ "subtype": "initialize", "hooks": hooks });
    send(json!({ "type": "control_request", "request_id": "start", "request": start }));
    send(json!({ "type": "user", "message": { "role": "user", "content": "Read the notes." } }));
    let mut asked = 0;
    let lines = BufReader::new(claude.stdout.as_mut().unwrap()).lines();
    let messages = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    for message in messages.take_while(|message| message["type"] != "result") {
        let answer = match message["request"]["subtype"].as_str() {
            Some("can_use_tool") => json!({ "behavior": "allow" }),
            Some("hook_callback") => {
                json!({ "hookSpecificOutput": { "hookEventName": "PreToolUse", "permissionDecision": "ask" } })
            }
            _ => continue,
        };
        let response = json!({ "subtype": "success", "request_id": message["request_id"], "response": answer });
        send(json!({ "type": "control_response", "response": response }));
        asked += 1;
    }
    claude.kill().and_then(|()| claude.wait()).unwrap();
    assert!(asked > WARM_UP, "Claude Code did not ask");
}

const HOSTS: [&str; 3] = ["a bare host", "a bare host with the callback", "askup"];

/// A model that holds each reply until it is told to go on, so that the hosts can take turns call by call.
struct Turnstile {
    model: Model,
    go: mpsc::Sender<()>,
    asked: mpsc::Receiver<Instant>,
}

impl Turnstile {
    fn new(notes: &[PathBuf]) -> Self {
        let steps: Vec<_> = notes.iter().map(|path| Step::tool("Read", json!({ "file_path": path }))).collect();
        let ((go, may_go), (ask, asked)) = (mpsc::channel(), mpsc::channel());
        let may_go = Mutex::new(may_go);
        let model = Model::start(move |conversation| {
            assert!(conversation.results.iter().all(|text| text.contains("a note")), "{:?}", conversation.results);
            ask.send(Instant::now()).unwrap();
            may_go.lock().unwrap().recv().unwrap();
            conversation.next_of(&steps)
        });
        Self { model, go, asked }
    }

    fn next_request(&self) -> Instant {
        self.asked.recv_timeout(common::DEADLINE).unwrap()
    }

    /// From the model's reply to its next request.
    fn time_call(&self) -> Duration {
        let start = Instant::now();
        self.go.send(()).unwrap();
        self.next_request() - start
    }
}

fn main() {
    let [rounds, calls] = common::numbers([10, 60]);
    let world = common::world_with_presets();
    let notes: Vec<_> = (0..WARM_UP + calls).map(|number| world.write(&format!("{number}.txt"), "a note")).collect();
    world.write(
        "swarm.toml",
        "[[agent]]\nname = 'reader'\nkind = 'claude'\nsandbox = false\nprompt = 'Read the notes.'",
    );
    let _leader = world.serve(&[]);

    let mut times = HOSTS.map(|_| Vec::new());
    for _ in 0..rounds {
        let turnstiles = HOSTS.map(|_| Turnstile::new(&notes));
        let mut commands = turnstiles.iter().zip(["claude", "claude", common::ASKUP]).map(|(turnstile, program)| {
            let mut command = world.program(program);
            turnstile.model.equip(&mut command).env("TMPDIR", world.root()).env("CLAUDE_CODE_TMPDIR", world.root());
            command
        });
        std::thread::scope(|scope| {
            for (host, turnstile) in turnstiles.iter().enumerate() {
                let (world, mut command) = (&world, commands.next().unwrap());
                scope.spawn(move || match host {
                    2 => drop(time_process(command.args(["run", "swarm.toml"]), b"")),
                    _ => bare_host(world, command, host == 1),
                });
                turnstile.next_request();
            }
            let mut order = [0, 1, 2];
            for call in 0..notes.len() {
                fastrand::shuffle(&mut order);
                for host in order {
                    let time = turnstiles[host].time_call();
                    times[host].extend((call >= WARM_UP).then_some(time));
                }
            }
            turnstiles.iter().for_each(|turnstile| turnstile.go.send(()).unwrap());
        });
    }
    let [bare, told, askup] = times.clone().map(|times| millis(median(times)));
    spread_header("from the model's reply to its next request");
    HOSTS.into_iter().zip(times).for_each(|(name, times)| spread(name, times));
    println!(
        "\naskup adds {:.2} ms to a bare host with the callback, and {:.2} ms to one without.",
        askup - told,
        askup - bare
    );
}
