//! Durable round trips through askup, Valkey Streams and NATS JetStream, in shuffled, interleaved rounds on one disk.
//!
//! `cargo bench --bench round_trips [-- --help]`. The peers need `valkey-server` and `nats-server` on the PATH, and
//! counting syncs needs `strace`; `--alone` needs none of them.
#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

mod askup;
mod chart;
#[path = "../common/mod.rs"]
mod common;
mod endurance;
mod nats;
#[path = "../../tests/terminal/pty.rs"]
mod pty;
mod report;
mod trial;
mod valkey;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use common::floors::{Disk, Echo, SMALL};
use common::support;
use trial::{Figures, Trial};

#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// How long each contender runs in each round
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
    #[arg(long, value_delimiter = ',', default_value = "1,16,256")]
    workers: Vec<usize>,
    /// Run only these contenders, and count no syncs
    #[arg(long, value_delimiter = ',')]
    only: Vec<Contender>,
    /// Run askup with no peer
    #[arg(long, conflicts_with = "only")]
    alone: bool,
    /// Instead, run one leader for this long, with the inbox attached and a million decisions of history
    #[arg(long, value_name = "SECONDS")]
    endure: Option<u64>,
    /// Draw the rates in this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Be the decider of this contender, whose server is at `--address`
    #[arg(long, hide = true, requires = "address")]
    decide: Option<Contender>,
    #[arg(long, hide = true)]
    address: Option<String>,
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Contender {
    /// askup judges the request, forwards it to an approver, and returns the answer
    Askup,
    /// Valkey carries the request to a decider, and the answer back
    Valkey,
    /// NATS does the same
    Nats,
    /// askup settles the request by a rule
    Settled,
    /// Valkey stores the request, and nothing more
    Xadd,
}

/// Each contender's figures in each round, by the number of workers.
type Rounds = BTreeMap<(usize, Contender), Vec<Figures>>;

fn main() {
    let options = Options::parse();
    if let (Some(contender), Some(address)) = (options.decide, &options.address) {
        return common::block_on(contender.decide(address));
    }
    if let Some(seconds) = options.endure {
        return endurance::run(Duration::from_secs(seconds));
    }
    let mut contenders = match &options.only[..] {
        [] if options.alone => vec![Contender::Askup, Contender::Settled],
        [] => Contender::value_variants().to_vec(),
        only => only.to_vec(),
    };
    common::process::allow_many_files();
    let world = common::World::new();
    let (disk, mut echo, mut syncs, mut echoes) = (Disk::new(&world), Echo::new(), Vec::new(), Vec::new());
    let (mut rounds, length) = (Rounds::new(), Duration::from_secs_f64(options.seconds));
    for round in 1..=options.rounds {
        eprintln!("round {round} of {}", options.rounds);
        for &workers in &options.workers {
            fastrand::shuffle(&mut contenders);
            for &contender in &contenders {
                let figures = Trial::new(contender, workers).run(length);
                rounds.entry((workers, contender)).or_default().push(figures);
                for _ in 0..50 {
                    syncs.push(disk.sync(SMALL));
                    echoes.push(echo.round_trip());
                }
            }
        }
    }
    let results = report::Results::of(&rounds);
    results.print(|contender, workers| {
        (options.only.is_empty() && !options.alone).then(|| Trial::new(contender, workers).syncs_per_round_trip())
    });
    results.print_floors(syncs, echoes);
    if let Some(path) = options.chart {
        std::fs::write(path, chart::draw(&results)).unwrap();
    }
}

impl Contender {
    fn name(self) -> &'static str {
        match self {
            Self::Askup => "askup, forwarded",
            Self::Valkey => "Valkey, forwarded",
            Self::Nats => "NATS, forwarded",
            Self::Settled => "askup, settled by a rule",
            Self::Xadd => "Valkey, a bare XADD",
        }
    }

    async fn decide(self, address: &str) {
        let ready = || println!("ready");
        match self {
            Self::Askup | Self::Settled => askup::decide(address, ready).await,
            Self::Valkey | Self::Xadd => valkey::decide(address, ready).await,
            Self::Nats => nats::decide(address, ready).await,
        }
    }
}
