//! The medians of all rounds, as Markdown tables.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::common::{header, median, row, shown, spread, spread_header};
use crate::trial::Figures;
use crate::{Contender, Rounds};

/// Each of askup's rows, and a peer's that does no more.
const PAIRS: [(Contender, Contender); 3] =
    [(Contender::Askup, Contender::Valkey), (Contender::Askup, Contender::Nats), (Contender::Settled, Contender::Xadd)];

pub struct Results(pub BTreeMap<(usize, Contender), Figures>);

impl Results {
    pub fn of(rounds: &Rounds) -> Self {
        let medians = |all: &[Figures]| Figures {
            rate: median(all.iter().map(|figures| figures.rate)),
            p50: median(all.iter().map(|figures| figures.p50)),
            p99: median(all.iter().map(|figures| figures.p99)),
            cpu: median(all.iter().map(|figures| figures.cpu)),
            megabytes: median(all.iter().map(|figures| figures.megabytes)),
        };
        Self(rounds.iter().map(|(key, all)| (*key, medians(all))).collect())
    }

    pub fn print(&self, syncs: impl Fn(Contender, usize) -> Option<f64>) {
        header(&["workers", "contender", "a second", "p50", "p99", "server's CPU", "memory", "syncs"]);
        for (&(workers, contender), Figures { rate, p50, p99, cpu, megabytes }) in &self.0 {
            let syncs = syncs(contender, workers).map_or_else(String::new, |syncs| format!("{syncs:.3}"));
            let names = [workers.to_string(), contender.name().into(), format!("{rate:.0}")];
            let times = [p50, p99, cpu].map(|time| shown(*time));
            row(names.into_iter().chain(times).chain([format!("{megabytes:.0} MB"), syncs]));
        }
        header(&["workers", "askup", "peer", "ratio of rates", "ratio of p99"]);
        for (&(workers, contender), ours) in &self.0 {
            for (_, peer) in PAIRS.iter().filter(|(first, _)| *first == contender) {
                let Some(theirs) = self.0.get(&(workers, *peer)) else { continue };
                let ratios = [ours.rate / theirs.rate, ours.p99.div_duration_f64(theirs.p99)];
                let names = [workers.to_string(), contender.name().into(), peer.name().into()];
                row(names.into_iter().chain(ratios.map(|ratio| format!("{ratio:.2}"))));
            }
        }
    }

    pub fn print_floors(&self, syncs: Vec<Duration>, echoes: Vec<Duration>) {
        let floor = median(syncs.iter().copied()) + median(echoes.iter().copied());
        spread_header("floor");
        spread("write and `fdatasync`", syncs);
        spread("socket round trip", echoes);
        if let Some(settled) = self.0.get(&(1, Contender::Settled)) {
            println!(
                "\nA lone request that a rule settles takes {:.2} times their sum.",
                settled.p50.div_duration_f64(floor)
            );
        }
    }
}
