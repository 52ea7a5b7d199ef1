//! One contender's turn: a fresh server, a decider in a process of its own, and closed-loop workers in this one.

use std::cell::{Cell, RefCell};
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};

use askup_client::Call;
use clap::ValueEnum;

use crate::common::{self, Process, World, calls, percentile, process};
use crate::{Contender, askup, nats, valkey};

const WARM_UP: Duration = Duration::from_millis(250);
const DISTINCT_CALLS: usize = 20_000;

#[derive(Clone, Copy)]
pub struct Figures {
    pub rate: f64,
    pub p50: Duration,
    pub p99: Duration,
    /// The server's, for each round trip.
    pub cpu: Duration,
    pub megabytes: f64,
}

/// One worker, with its own connection.
pub trait Client: 'static {
    /// Posts the call with this place in the list, waits for its answer, and checks it.
    async fn round_trip(&mut self, call: usize);
}

pub struct Trial {
    contender: Contender,
    workers: usize,
    pub world: World,
    is_traced: bool,
}

impl Trial {
    pub fn new(contender: Contender, workers: usize) -> Self {
        Self { contender, workers, world: common::world_with_presets(), is_traced: false }
    }

    pub fn run(&self, length: Duration) -> Figures {
        self.measure(length).0
    }

    /// Tracing slows the server down, so it has a turn of its own.
    pub fn syncs_per_round_trip(self) -> f64 {
        Self { is_traced: true, ..self }.measure(Duration::from_millis(500)).1
    }

    fn syncs(&self) -> usize {
        std::fs::read_to_string(self.world.root().join("syncs")).map_or(0, |trace| trace.matches("sync(").count())
    }

    fn server(&self, program: &str) -> Command {
        if !self.is_traced {
            return self.world.program(program);
        }
        let mut strace = self.world.program("strace");
        strace.args(["-D", "-f", "--seccomp-bpf", "-e", "trace=fsync,fdatasync", "-o", "../syncs", program]);
        strace
    }

    fn decider(&self, address: &str) -> Option<Process> {
        let mut command = self.world.program(std::env::current_exe().unwrap());
        command.args(["--decide", self.contender.to_possible_value()?.get_name(), "--address", address]);
        self.is_forwarded().then(|| Process::start(&mut command).ready())
    }

    fn is_forwarded(&self) -> bool {
        !matches!(self.contender, Contender::Settled | Contender::Xadd)
    }

    fn calls<T>(&self, convert: impl Fn(Call) -> T) -> Rc<[T]> {
        let (make, dir) = (if self.is_forwarded() { calls::open } else { calls::allowed }, self.world.project());
        (0..DISTINCT_CALLS).map(|number| convert(make(number, &dir))).collect()
    }

    /// The figures, and the syncs for each round trip.
    fn measure(&self, length: Duration) -> (Figures, f64) {
        let (world, forwarded) = (&self.world, self.is_forwarded());
        let as_json = || self.calls(|call| serde_json::to_vec(&call).unwrap().into());
        match self.contender {
            Contender::Askup | Contender::Settled => {
                let (server, address) = askup::start(self.server(common::ASKUP), world);
                self.load_askup(&server, &address, length)
            }
            Contender::Valkey | Contender::Xadd => {
                let ((server, address), calls) = (valkey::start(self.server("valkey-server"), world), as_json());
                let connect = async |number| valkey::Worker::connect(&address, number, calls.clone(), forwarded).await;
                common::block_on(self.load(&server, &address, length, connect))
            }
            Contender::Nats => common::block_on(async {
                let ((server, address), calls) = (nats::start(self.server("nats-server"), world).await, as_json());
                let connect = async |number| nats::Worker::connect(&address, number, calls.clone()).await;
                self.load(&server, &address, length, connect).await
            }),
        }
    }

    pub fn load_askup(&self, leader: &Process, address: &str, length: Duration) -> (Figures, f64) {
        let calls = self.calls(|call| call);
        let connect =
            async |number| askup::Worker::connect(&self.world, number, calls.clone(), self.is_forwarded()).await;
        common::block_on(self.load(leader, address, length, connect))
    }

    async fn load<C: Client>(
        &self,
        server: &Process,
        address: &str,
        length: Duration,
        connect: impl AsyncFn(usize) -> C,
    ) -> (Figures, f64) {
        let (_decider, pid) = (self.decider(address), server.child.id());
        let shared = Rc::new((Cell::new(0), RefCell::new(Vec::new())));
        let (mut clients, mut tasks) = (Vec::new(), tokio::task::JoinSet::<()>::new());
        for number in 0..self.workers {
            clients.push(connect(number).await);
        }
        for mut client in clients {
            let shared = shared.clone();
            tasks.spawn_local(async move {
                let (next, times) = &*shared;
                loop {
                    let start = Instant::now();
                    client.round_trip(next.replace((next.get() + 1) % DISTINCT_CALLS)).await;
                    times.borrow_mut().push(start.elapsed());
                }
            });
        }
        tokio::time::sleep(WARM_UP).await;
        shared.1.borrow_mut().clear();
        let (syncs, cpu, start) = (self.syncs(), process::cpu(pid), Instant::now());
        tokio::time::sleep(length).await;
        let (mut times, elapsed) = (shared.1.take(), start.elapsed());
        assert!(tasks.try_join_next().is_none(), "a worker failed");
        let figures = Figures {
            rate: times.len() as f64 / elapsed.as_secs_f64(),
            cpu: (process::cpu(pid) - cpu) / times.len() as u32,
            p50: percentile(&mut times, 50),
            p99: percentile(&mut times, 99),
            megabytes: process::peak_megabytes(pid),
        };
        (figures, (self.syncs() - syncs) as f64 / times.len() as f64)
    }
}
