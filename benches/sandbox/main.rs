//! What the sandbox costs: each command beside Anthropic's sandbox runtime, its start, a download and a warm build.
//!
//! `ASKUP_TOOLS=… cargo bench --bench sandbox [-- FILES]`, after `.ci/install/sandbox.sh`
#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../common/mod.rs"]
mod common;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use common::{ASKUP, Process, World, header, median, row, shown};

const HIDDEN_FILE_COUNT: usize = 1600;
const DOWNLOAD_MEBIBYTES: usize = 512;
const ROUNDS: usize = 5;

/// Runs `script` in `sh`, on the host or in a sandbox, and returns the numbers that it prints.
fn read_numbers(world: &World, is_sandboxed: bool, script: &str) -> Vec<f64> {
    let mut command = world.program(if is_sandboxed { ASKUP } else { "env" });
    command.args(is_sandboxed.then_some("sandbox")).args(["--", "sh", "-ec", script]);
    for (name, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        command.env(
            name,
            std::env::var_os(name).map_or_else(|| std::env::home_dir().unwrap().join(default), PathBuf::from),
        );
    }
    Process::start(&mut command).finish().exits(0).stdout.split_whitespace().map(|word| word.parse().unwrap()).collect()
}

fn create_project(paths: impl Iterator<Item = String>) -> World {
    let world = World::new();
    world.write("spawn.mjs", include_str!("spawn.mjs"));
    world.write(".gitignore", "data\n");
    paths.for_each(|path| drop(world.write(&path, "")));
    read_numbers(
        &world,
        false,
        "git init -q; git add .; git -c user.name=b -c user.email=b@example.com commit -qm first",
    );
    world
}

/// Returns the time from starting `askup sandbox` to its command's first action.
fn measure_start(world: &World) -> Duration {
    median((0..ROUNDS).map(|_| {
        let start = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        Duration::from_secs_f64(read_numbers(world, true, "date +%s.%N")[0]) - start
    }))
}

/// Returns the time of one command on the host, under the sandbox runtime, and as a vendor's child in askup's sandbox.
fn measure_command(world: &World) -> [Duration; 3] {
    let runtime = PathBuf::from(std::env::var_os("ASKUP_TOOLS").unwrap())
        .join("sandbox/node_modules/@anthropic-ai/sandbox-runtime/dist/index.js");
    read_numbers(world, false, &format!("node spawn.mjs bare; node spawn.mjs runtime {}", runtime.display()));
    // The script stands in for a vendor. It does not speak ACP, so the agent fails once it has measured.
    world.write(
        "swarm.toml",
        "[[agent]]\nname = 'a'\nkind = 'acp'\nprompt = 'p'\ncommand = ['node', 'spawn.mjs', 'askup']",
    );
    let _leader = world.serve(&[]);
    world.run(&["run", "swarm.toml"]);
    ["bare", "runtime", "askup"]
        .map(|name| Duration::from_secs_f64(fs::read_to_string(world.project().join(name)).unwrap().parse().unwrap()))
}

/// Starts a server for the downloads, at an address that a sandbox reaches only through the proxy.
fn start_download_server() -> String {
    let listener = TcpListener::bind("127.0.0.2:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let block = vec![0; 1 << 20];
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", DOWNLOAD_MEBIBYTES << 20).unwrap();
            (0..DOWNLOAD_MEBIBYTES).for_each(|_| stream.write_all(&block).unwrap());
        }
    });
    address
}

fn main() {
    let [file_count] = common::numbers([200_000]);
    let small = create_project(std::iter::empty());
    let large = create_project((0..file_count).map(|index| format!("data/{}/{index}.c", index / 500)));
    let hidden = create_project((0..HIDDEN_FILE_COUNT).map(|index| format!("data/{index}/.env")));

    header(&["project", "sandbox start", "bare `sh -c`", "added by `srt`", "added by askup"]);
    for (name, world) in [
        ("small".into(), &small),
        (format!("{file_count} files"), &large),
        (format!("{HIDDEN_FILE_COUNT} hidden files"), &hidden),
    ] {
        let (start, [bare, runtime, askup]) = (measure_start(world), measure_command(world));
        row([name, shown(start), shown(bare), shown(runtime.saturating_sub(bare)), shown(askup.saturating_sub(bare))]);
    }

    header(&["work", "on the host", "in the sandbox"]);
    let address = start_download_server();
    small.write(
        "../home/.config/askup/settings.json",
        format!(r#"{{"permissions":{{"allow":["Network({address})"]}}}}"#),
    );
    for (name, flag) in [("download over HTTP", ""), ("download through `CONNECT`", "--proxytunnel")] {
        let script = format!(
            "for round in 1 2 3; do curl -fsS {flag} -o /dev/null -w '%{{speed_download}} ' http://{address}/; done"
        );
        let rates = [false, true]
            .map(|is_sandboxed| format!("{:.2} GB/s", median(read_numbers(&small, is_sandboxed, &script)) / 1e9));
        row([name.to_owned()].into_iter().chain(rates));
    }
    small.write("Cargo.toml", "[package]\nname = 'sample'\nedition = '2024'\n[workspace]\n");
    small.write(
        "src/main.rs",
        (0..2000).map(|index| format!("pub fn f{index}() {{ println!(\"{index}\"); }}\n")).collect::<String>()
            + "fn main() {}",
    );
    let script = format!(
        "cargo build -q 2>&-; for round in $(seq {ROUNDS}); do date +%s.%N; touch src/main.rs; cargo build -q 2>&-; done; date +%s.%N"
    );
    let measure_build = |is_sandboxed| {
        let times = read_numbers(&small, is_sandboxed, &script);
        shown(Duration::from_secs_f64(median(times.array_windows().map(|[start, end]| end - start))))
    };
    row(["warm `cargo build`".to_owned(), measure_build(false), measure_build(true)]);
}
