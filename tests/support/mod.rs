//! A private leader, home and project for each end-to-end test.
#![allow(dead_code, reason = "each test program uses a different part")]

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use askup_client::{Builder, StateDir};
use serde_json::Value;
use tempfile::TempDir;

pub const ASKUP: &str = env!("CARGO_BIN_EXE_askup");
pub const DEADLINE: Duration = Duration::from_secs(90);

/// Waits until `probe` gives a value, and fails the test at the deadline.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(2));
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

/// Scratch directories: `home`, `project` and `state`. Commands start in `project` with a clean environment.
pub struct World {
    root: PathBuf,
    _scratch: TempDir,
}

impl World {
    pub fn new() -> Self {
        let scratch = tempfile::Builder::new().prefix("askup-").tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        for name in ["home", "project"] {
            fs::create_dir(root.join(name)).unwrap();
        }
        Self { root, _scratch: scratch }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn project(&self) -> PathBuf {
        self.root.join("project")
    }

    pub fn state(&self) -> StateDir {
        StateDir::new(self.root.join("state"))
    }

    /// Writes a file, at a path relative to the project.
    pub fn write(&self, path: &str, text: impl AsRef<[u8]>) -> PathBuf {
        let path = self.project().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// Any program, in this world.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.project()).env_clear().stdin(Stdio::null());
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.root.join("home"));
        command.env("ASKUP_DIR", self.state().path());
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(ASKUP);
        command.args(arguments);
        command
    }

    pub fn start(&self, arguments: &[&str]) -> Process {
        Process::start(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Finished {
        self.start(arguments).finish()
    }

    /// Starts `askup serve` with these flags, and waits until it is ready.
    #[track_caller]
    pub fn serve(&self, flags: &[&str]) -> Process {
        Process::start(self.command(&["serve"]).args(flags)).ready()
    }

    /// Starts `askup ask` for a shell command.
    pub fn ask_shell(&self, agent: &str, command: &str) -> Process {
        self.start(&["ask", "--agent", agent, "Bash", &serde_json::json!({ "command": command }).to_string()])
    }

    /// Waits until exactly `count` requests are pending, and gives their JSON lines.
    #[track_caller]
    pub fn pending(&self, count: usize) -> Vec<Value> {
        eventually(&format!("{count} pending requests"), || {
            let listed = self.run(&["pending", "--json"]);
            (listed.code == 0).then(|| listed.json()).filter(|lines| lines.len() == count)
        })
    }

    /// Options for the SDK to reach this world's leader.
    pub fn client(&self) -> Builder {
        Builder::default().state_dir(self.state()).dir(self.project())
    }
}

/// A child process whose output is collected. Dropping it kills it.
pub struct Process {
    pub child: Child,
    stdout: flow::Lines,
    stderr: flow::Lines,
}

#[derive(Debug)]
pub struct Finished {
    /// The exit status, or 128 plus the signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) =
            (flow::collect(child.stdout.take().unwrap()), flow::collect(child.stderr.take().unwrap()));
        Self { child, stdout, stderr }
    }

    /// All whole lines of standard output so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits for a leader's `ready` line.
    #[track_caller]
    pub fn ready(mut self) -> Self {
        eventually("the leader to be ready", || {
            assert!(self.child.try_wait().unwrap().is_none(), "the leader exited: {}", self.stderr());
            self.stdout().starts_with("ready").then_some(())
        });
        self
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the process to exit.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        use std::os::unix::process::ExitStatusExt;
        drop(self.child.stdin.take());
        let status = eventually("a process to exit", || self.child.try_wait().unwrap());
        eventually("its output to end", || (self.stdout.ended() && self.stderr.ended()).then_some(()));
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap();
        Finished { code, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
        if thread::panicking() {
            let tail = |text: String| {
                text.lines().rev().take(20).collect::<Vec<_>>().into_iter().rev().collect::<Vec<_>>().join("\n")
            };
            eprintln!("--- process {} printed:\n{}\n{}", self.child.id(), tail(self.stdout()), tail(self.stderr()));
        }
    }
}

impl Finished {
    /// Standard output, as JSON lines.
    #[track_caller]
    pub fn json(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Fails the test unless the exit status is `code`.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self:#?}");
        self
    }
}

mod flow {
    use std::sync::{Arc, Mutex};

    use super::{BufRead, BufReader, Read, thread};

    pub struct Lines(Arc<Mutex<String>>, thread::JoinHandle<()>);

    pub fn collect(stream: impl Read + Send + 'static) -> Lines {
        let text = Arc::new(Mutex::new(String::new()));
        let shared = Arc::clone(&text);
        let reader = thread::spawn(move || {
            let (mut stream, mut line) = (BufReader::new(stream), Vec::new());
            while stream.read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
                shared.lock().unwrap().push_str(&String::from_utf8_lossy(&line));
                line.clear();
            }
        });
        Lines(text, reader)
    }

    impl Lines {
        pub fn text(&self) -> String {
            self.0.lock().unwrap().clone()
        }

        pub fn ended(&self) -> bool {
            self.1.is_finished()
        }
    }
}
