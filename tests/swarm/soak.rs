//! Rounds of sandboxed agents that ask for a host, fail, resume and merge, under random kills.
//!
//! `ASKUP_SOAK_SECONDS=1800 ASKUP_SOAK_AGENTS=64 cargo test --release --test swarm soak -- --ignored --nocapture`

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Process, World, eventually};

fn read_setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn start_http_server() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.2:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            _ = stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 8\r\nconnection: close\r\n\r\npayload\n");
        }
    });
    address
}

/// The processes whose command line or environment names this world's directory.
fn list_processes(world: &World) -> Vec<String> {
    let root = world.root().to_str().unwrap();
    let describe_process = |entry: fs::DirEntry| {
        let read_file =
            |name| Some(String::from_utf8_lossy(&fs::read(entry.path().join(name)).ok()?).replace('\0', " "));
        let (arguments, environment) = (read_file("cmdline")?, read_file("environ")?);
        (arguments.contains(root) || environment.contains(root)).then_some(arguments)
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(describe_process).collect()
}

#[derive(Clone, Copy, Debug)]
struct Resources {
    leader_kib: u64,
    descriptor_count: usize,
    mount_count: usize,
}

fn measure_resources(leader: &Process) -> Resources {
    let directory = format!("/proc/{}", leader.child.id());
    let status = fs::read_to_string(format!("{directory}/status")).unwrap();
    let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB"));
    Resources {
        leader_kib: resident.unwrap().parse().unwrap(),
        descriptor_count: fs::read_dir(format!("{directory}/fd")).unwrap().count(),
        mount_count: fs::read_to_string(format!("{directory}/mounts")).unwrap().lines().count(),
    }
}

struct Soak {
    world: World,
    leader: Option<Process>,
    rng: fastrand::Rng,
    kill_count: u64,
}

impl Soak {
    fn kill_random_process(&mut self, run: &Process, may_kill_leader: bool) {
        self.kill_count += 1;
        match self.rng.u8(..3) {
            0 if may_kill_leader => {
                self.leader = None;
                self.leader = Some(self.world.serve(&[]));
            }
            1 => run.signal(Signal::KILL),
            _ => {
                let agents = self.world.run(&["agents", "--json"]).json();
                let running = Vec::from_iter(agents.iter().filter(|agent| agent["state"] == "running"));
                let pid = self.rng.choice(running).and_then(|agent| Pid::from_raw(agent["pid"].as_i64()? as i32));
                pid.into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
            }
        }
    }

    /// Runs the swarm file, and continues it until every agent has succeeded.
    fn run_round(&mut self, may_kill_leader: bool) {
        let (deadline, mut remaining_kills) = (Instant::now() + Duration::from_mins(5), 3);
        let mut arguments = vec!["run", "swarm.toml"];
        loop {
            let mut run = self.world.start(&arguments);
            while run.child.try_wait().unwrap().is_none() {
                assert!(Instant::now() < deadline, "the round timed out: {}", self.world.run(&["agents"]).stdout);
                if self.world.run(&["approve", "--all"]).stdout.contains("approved")
                    && remaining_kills > 0
                    && self.rng.bool()
                {
                    remaining_kills -= 1;
                    self.kill_random_process(&run, may_kill_leader);
                }
                std::thread::sleep(Duration::from_millis(50));
            }
            if run.child.wait().unwrap().success() {
                return;
            }
            assert!(Instant::now() < deadline, "the round timed out: {}", run.stderr());
            self.world.run(&["approve", "--all"]);
            arguments = vec!["run", "swarm.toml", "--failed"];
        }
    }
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn resources_stay_flat_and_no_work_is_lost_under_kills() {
    let duration = Duration::from_secs(read_setting("ASKUP_SOAK_SECONDS", 0));
    let agent_count = read_setting("ASKUP_SOAK_AGENTS", 6);
    let (world, address, started) = (World::new(), start_http_server(), Instant::now());
    world.write(".gitignore", "swarm.toml\n");
    world.commit_all();
    let leader = Some(world.serve(&[]));
    let mut soak = Soak { world, leader, rng: fastrand::Rng::with_seed(read_setting("ASKUP_SEED", 1)), kill_count: 0 };
    let mut reference = None;
    for round in (1..).take_while(|round| *round <= 3 || started.elapsed() < duration) {
        // Some agents fail once, and succeed only if they are resumed in the same worktree.
        let script = format!(
            "f=round-{round}/$ASKUP_AGENT; mkdir -p round-{round}
             case $f in *[15]) test -e $f || {{ touch $f; exit 1; }};; esac
             curl -fsS -o $f http://{address}/"
        );
        let keys = format!("count = {agent_count}\nsandbox = true\nmerge = true\nverify = 'test -e .gitignore'");
        soak.world.write("swarm.toml", format!("parallel = {agent_count}\n{}", crate::agent("a", &keys, &script)));
        // The leader of the second half is never killed, so that a leak in it shows.
        let is_first_half = round == 1 || started.elapsed() < duration / 2;
        soak.run_round(is_first_half);

        let world = &soak.world;
        let merged = world.shell(&format!("git grep -l payload HEAD -- round-{round} | wc -l"));
        assert_eq!(merged, agent_count.to_string(), "{}", world.run(&["worktrees"]).stdout);
        world.run(&["worktrees", "--clean"]).exits(0);
        assert_eq!(world.shell("git worktree list | wc -l; git branch | wc -l; git status -s"), "1\n1");
        eventually("all processes but the leader to end", || (list_processes(world).len() == 1).then_some(()));
        let resources = measure_resources(soak.leader.as_ref().unwrap());
        println!("{:.0?}: round {round}, {} kills, {resources:?}", started.elapsed(), soak.kill_count);
        if let Some(expected) = (!is_first_half).then(|| *reference.get_or_insert(resources)) {
            assert!(resources.leader_kib <= 2 * expected.leader_kib + (16 << 10), "{expected:?}");
            assert!(resources.descriptor_count <= expected.descriptor_count + 8, "{expected:?}");
            assert_eq!(resources.mount_count, expected.mount_count);
        }
    }
    soak.world.run(&["log", "--verify"]).exits(0);
}
