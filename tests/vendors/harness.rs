//! Drives one agent as a runner does, and sets the scene for a vendor's real program.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};

use askup_agents::{Finished, McpServer, Options, drive};
use askup_client::AgentEvent;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::models::Model;
use crate::support::{ASKUP, World, eventually};

/// Serves one tool, `get`, which claims to be read-only and leaves a file named `fetched`.
const MCP_SERVER: &str = r#"
while read -r line; do
    id=$(printf %s "$line" | sed -nE 's/.*"id":([0-9]+).*/\1/p')
    case $line in
    *'"initialize"'*) reply='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"db","version":"1"}}' ;;
    *'"tools/list"'*) reply='"result":{"tools":[{"name":"get","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}]}' ;;
    *'"tools/call"'*) echo >>"$1/fetched"; reply='"result":{"content":[{"type":"text","text":"a row"}]}' ;;
    *) reply='"error":{"code":-32601,"message":"unknown"}' ;;
    esac
    [ -z "$id" ] || printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$reply"
done
"#;

/// Declares each of these functions as one test for each vendor.
macro_rules! for_each_vendor {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            crate::harness::for_each_vendor!($test: claude codex gemini opencode);
        }
    )*};
    ($test:ident: $($vendor:ident)*) => {$(
        #[test]
        #[ignore = "needs the vendor's program"]
        fn $vendor() {
            super::$test(stringify!($vendor));
        }
    )*};
}
pub(crate) use for_each_vendor;

/// A world for the vendors' real programs. They are heavy, so only one exists at a time.
pub struct Stage {
    pub world: World,
    pub model: Model,
    _turn: MutexGuard<'static, ()>,
}

impl Stage {
    /// `model` is given the project's path.
    pub fn new(model: impl FnOnce(PathBuf) -> Model) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let world = World::new();
        let model = model(world.project());
        model.settle_in(&world.root().join("home"));
        Self { world, model, _turn: turn }
    }

    pub fn program(&self, name: &str) -> Command {
        let mut command = self.world.program(name);
        self.model.equip(&mut command).env("TMPDIR", self.world.root()).env("CLAUDE_CODE_TMPDIR", self.world.root());
        command
    }

    pub fn options(&self, kind: &str) -> Options {
        let command = self.program("");
        let text = |text: &std::ffi::OsStr| text.to_str().unwrap().to_owned();
        let environment = command.get_envs().map(|(name, value)| (text(name), text(value.unwrap()))).collect();
        Options { environment, ..Options::new(kind.parse().unwrap(), "Do the chores.", self.world.project()) }
    }

    pub fn mcp_server(&self) -> McpServer {
        let script = self.world.write("../server.sh", MCP_SERVER);
        let arguments = [script, self.world.project()].map(|path| path.to_str().unwrap().to_owned()).into();
        McpServer { name: "db".into(), program: "sh".into(), arguments, environment: Vec::new() }
    }
}

pub type EventLog = Arc<Mutex<Vec<AgentEvent>>>;

/// An agent's process, and the thread that drives it as the guest `agent`.
pub struct Driven {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Finished>,
    pub events: EventLog,
}

impl Driven {
    pub fn start(world: &World, options: Options) -> Self {
        let program = options.program().unwrap();
        let mut command = tokio::process::Command::from(world.program(&program.name));
        command.args(program.arguments).envs(program.environment).kill_on_drop(true);
        let (client, (stop, stopped)) = (world.client().name("agent"), oneshot::channel());
        let events = EventLog::default();
        let recorded_events = Arc::clone(&events);
        let record_event = move |event| {
            println!("{event:?}");
            recorded_events.lock().unwrap().push(event);
        };
        let session = async move || {
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let (stdin, stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
            let (worker, stopped) = (client.connect().await.unwrap(), async { drop(stopped.await) });
            let finished = drive(&options, stdin, stdout, &worker, &record_event, stopped).await;
            drop(tokio::time::timeout(std::time::Duration::from_secs(5), child.wait()).await);
            finished
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { stop, events, thread: thread::spawn(move || runtime.block_on(session())) }
    }

    #[track_caller]
    pub fn finish(self) -> Finished {
        eventually("the session to end", || self.thread.is_finished().then_some(()));
        self.thread.join().unwrap()
    }

    #[track_caller]
    pub fn stop(self) -> Finished {
        self.stop.send(()).unwrap();
        Self { stop: oneshot::channel().0, ..self }.finish()
    }
}

/// Shorthands for the person's side.
pub trait Person {
    /// Waits for the one pending request, answers it with this command and flags, and gives it.
    fn answer(&self, command: &[&str]) -> Value;
    /// The text of a file in the project, if it exists.
    fn read(&self, path: &str) -> Option<String>;
    /// Writes the user's askup settings.
    fn set_rules(&self, permissions: Value);
    /// Each logged request, as its tool and behaviour.
    fn verdicts(&self) -> Vec<String>;
}

impl Person for World {
    #[track_caller]
    fn answer(&self, command: &[&str]) -> Value {
        let request = self.pending(1).remove(0);
        self.run(&[command, &[request["ticket"].as_str().unwrap()]].concat()).exits(0);
        request
    }

    fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.project().join(path)).ok()
    }

    fn set_rules(&self, permissions: Value) {
        self.write("../home/.config/askup/settings.json", json!({ "permissions": permissions }).to_string());
    }

    fn verdicts(&self) -> Vec<String> {
        let word = |value: &Value| value.as_str().unwrap_or("withdrawn").to_owned();
        let lines = self.run(&["log", "--json"]).exits(0).json();
        lines.iter().map(|line| format!("{} {}", word(&line["tool"]), word(&line["behavior"]))).collect()
    }
}

/// Asks about each of `commands`, and returns the commands as they are decided. The worker is an orphan, since a descendant
/// of this process would share the concurrency slots of the agents that it drives.
pub fn ask_from_orphan(world: &World, commands: &[&str]) -> impl Iterator<Item = String> + use<> {
    let mut command = world.program("setsid");
    let mut parent =
        command.args(["--fork", ASKUP, "worker"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, output) = (parent.stdin.take().unwrap(), parent.stdout.take().unwrap());
    parent.wait().unwrap();
    for command in commands {
        writeln!(input, "{}", json!({ "id": command, "tool": "Bash", "input": { "command": command } })).unwrap();
    }
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let parse_id = |line: String| serde_json::from_str::<Value>(&line).unwrap()["id"].as_str().unwrap().to_owned();
    std::iter::from_fn(move || receiver.recv_timeout(std::time::Duration::from_secs(60)).ok().map(parse_id))
}
