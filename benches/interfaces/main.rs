//! One call through every interface: small, large and ten times larger, each beside its floor.
//!
//! `cargo bench --bench interfaces [-- CASE…]`, where a case is `small`, `write`, `script` or `rules`.
#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

mod adapters;
#[path = "../common/mod.rs"]
mod common;
mod processes;

use std::time::{Duration, Instant};

use askup_client::{Call, Decider, blocking};
use common::floors::{Disk, Echo};
use common::{World, header, median, process::time_process, row, shown, time};
use serde_json::{Value, json};

/// Each pair of cases runs for this long, and at least a few rounds.
const CASE_TIME: Duration = Duration::from_secs(4);
const LEAST_ROUNDS: usize = 9;

/// Makes the case's call once, and says how long it took.
type Interface<'a> = Box<dyn FnMut() -> Duration + 'a>;

/// A name, the interface if it can make the call, and its times.
type Timed<'a> = (&'static str, Option<Interface<'a>>, Vec<Duration>);

struct Case {
    world: World,
    call: Call,
    is_forwarded: bool,
}

impl Case {
    fn new(kind: &str, size: usize) -> Self {
        let world = common::world_with_presets();
        let project = world.project();
        world.write("chore.sh", "true\n");
        let line = |number| match number % 4 {
            0 => format!("cargo test --lib case_{number}\n"),
            1 => format!("grep -n name_{number} chore.sh | head -5\n"),
            2 => format!("echo {number} > notes/{number}.txt\n"),
            _ => format!("git log --oneline -{number} && ls src\n"),
        };
        let call = match kind {
            "forwarded" => Call::shell("sh chore.sh", &project),
            "script" => Call::shell(&(0..size).map(line).collect::<String>(), &project),
            "write" => {
                let text = "    println!(\"{}\", describe(&value));  \n".repeat(size * 1000 / 40);
                Call::new("Write", json!({ "file_path": project.join("big.rs"), "content": text }).into(), &project)
            }
            _ => Call::shell("grep -c true chore.sh", &project),
        };
        if kind == "rules" {
            let rule = |number| match number % 3 {
                0 => format!("Bash(make target{number}:*)"),
                1 => format!("Edit(./generated{number}/**)"),
                _ => format!("WebFetch(domain:site{number}.test)"),
            };
            let [allow, deny] = [0, 1].map(|first| (first..size).step_by(2).map(rule).collect::<Vec<_>>());
            let settings = json!({ "permissions": { "allow": allow, "deny": deny } });
            world.write("../home/.claude/settings.json", settings.to_string());
        }
        Self { world, call, is_forwarded: kind == "forwarded" }
    }

    fn input(&self) -> Value {
        self.call.input.fields().unwrap().into()
    }

    /// `None` where an interface has no such call.
    fn interfaces(&self) -> Vec<(&'static str, Option<Interface<'_>>)> {
        let (world, bytes) = (&self.world, self.call.input.as_str().as_bytes());
        let (disk, mut echo) = (Disk::new(world), Echo::new());
        let sync = std::rc::Rc::new(move || disk.sync(bytes.len()));
        let (sync_too, trips) = (sync.clone(), 1 + u32::from(self.is_forwarded));
        let cat = move || time_process(&mut world.program("/bin/cat"), bytes).0;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (asynchronous, blocking) =
            (runtime.block_on(world.client().connect()).unwrap(), blocking::Worker::connect(world.client()).unwrap());
        let ask_async = move || time(|| runtime.block_on(asynchronous.ask(self.call.clone())).unwrap());
        vec![
            ("floor: a socket and a sync", Some(Box::new(move || echo.round_trip() * trips + sync()))),
            ("Rust SDK, async", Some(Box::new(ask_async))),
            ("Rust SDK, blocking", Some(Box::new(move || time(|| blocking.ask(self.call.clone()).unwrap())))),
            ("`askup worker`", Some(processes::worker(self))),
            ("`askup mcp proxy`", Some(processes::mcp_proxy(self))),
            ("Claude Code adapter", Some(adapters::start(self, "claude"))),
            ("Codex adapter", Some(adapters::start(self, "codex"))),
            ("ACP adapter", Some(adapters::start(self, "acp"))),
            ("floor: `cat` and a sync", Some(Box::new(move || cat() + sync_too()))),
            ("`askup ask`", Some(processes::ask(self))),
            ("`askup exec`", processes::exec(self)),
            ("`askup hook claude`", processes::hook(self, "claude")),
            ("`askup hook codex`", processes::hook(self, "codex")),
            ("`askup hook gemini`", processes::hook(self, "gemini")),
            ("`askup check`, no leader", processes::check(self)),
        ]
    }

    /// Starts the leader and its approver, which last as long as the first value. The leader's record shows that each
    /// interface's call is allowed, and by whom.
    fn prepare(&self) -> (impl Sized, Vec<Timed<'_>>) {
        let leader = self.world.serve(&["--allowed-tools", "mcp__known"]);
        let (client, (stop, stopped)) = (self.world.client(), tokio::sync::oneshot::channel::<()>());
        std::thread::spawn(|| {
            common::block_on(futures_util::future::select(Box::pin(common::allow_everything(client, || {})), stopped));
        });
        let (person, mut last) = (blocking::Approver::connect(self.world.client()).unwrap(), None);
        let mut interfaces: Vec<_> = self.interfaces().into_iter().map(|(name, call)| (name, call, vec![])).collect();
        for (name, interface, _) in
            interfaces.iter_mut().filter(|(name, ..)| !name.starts_with("floor") && !name.ends_with("no leader"))
        {
            let Some(interface) = interface else { continue };
            interface();
            let ended = person.run(async |person| person.history().await).unwrap().pop().unwrap();
            let decision = ended.decision.as_ref().unwrap();
            assert!(last.replace(ended.ticket) != Some(ended.ticket), "{name} did not reach the leader");
            assert!(
                decision.is_allow() && (decision.by == Decider::Person) == self.is_forwarded,
                "{name}: {decision:?}"
            );
        }
        ((stop, leader), interfaces)
    }
}

/// Each interface's name, and its medians in both cases. The interfaces and the cases all take turns.
fn measure(cases: &[Case; 2]) -> Vec<(&'static str, [Option<Duration>; 2])> {
    let [(_first, mut small), (_second, mut large)] = cases.each_ref().map(Case::prepare);
    let start = Instant::now();
    for _ in (0..).take_while(|round| *round < LEAST_ROUNDS || start.elapsed() < CASE_TIME) {
        for (_, interface, times) in small.iter_mut().chain(&mut large) {
            times.extend(interface.as_mut().map(|interface| interface()));
        }
    }
    let medians = |((name, _, small), (_, _, large)): (Timed, Timed)| {
        (name, [small, large].map(|times| (!times.is_empty()).then(|| median(times))))
    };
    small.into_iter().zip(large).map(medians).collect()
}

fn main() {
    if std::env::args().any(|argument| argument == processes::MCP_SERVER) {
        return processes::serve_mcp();
    }
    let pairs = [
        [("small", 0, "allowed by a rule"), ("forwarded", 0, "forwarded")],
        [("write", 800, "0.8 MB write"), ("write", 8000, "8 MB")],
        [("script", 2000, "2,000 lines"), ("script", 20_000, "20,000")],
        [("rules", 10_000, "10,000 rules"), ("rules", 100_000, "100,000")],
    ];
    let pairs: Vec<_> = pairs.into_iter().filter(|[(kind, ..), _]| common::is_chosen(kind)).collect();
    let columns: Vec<_> =
        pairs.iter().map(|pair| measure(&pair.map(|(kind, size, _)| Case::new(kind, size)))).collect();
    header(&Vec::from_iter(["interface"].into_iter().chain(pairs.iter().flatten().map(|(.., title)| *title))));
    for (place, (name, _)) in columns[0].iter().enumerate() {
        let cells = columns.iter().zip(&pairs).flat_map(|(column, [(_, size, _), _])| match column[place].1 {
            [Some(small), Some(large)] if *size > 0 => {
                [shown(small), format!("{} ({:.1}×)", shown(large), large.div_duration_f64(small))]
            }
            times => times.map(|time| time.map_or_else(String::new, shown)),
        });
        row([name.to_string()].into_iter().chain(cells));
    }
}
