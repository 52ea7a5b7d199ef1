//! The latency of one project's decisions while other projects are slow, and the cost of directories that come and go.
//!
//! `cargo bench --bench isolation [latency|directories] [FILE_COUNT] [DIRECTORY_COUNT]`
#![expect(clippy::unwrap_used, reason = "a benchmark stops at its first error")]

mod common;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use askup_client::{Destination, Event, Response, Teach, Worker, blocking};
use common::floors::{Disk, Echo, SMALL};
use common::{World, median, process, shown};

const MEASUREMENT_TIME: Duration = Duration::from_secs(5);
const FILES_PER_DIRECTORY: usize = 1000;

fn main() {
    let [file_count, directory_count] = common::numbers([200_000, 10_000]);
    if common::is_chosen("latency") {
        measure_latency(file_count);
    }
    if common::is_chosen("directories") {
        measure_directories(directory_count);
    }
}

fn create_project(world: &World, name: &str) -> PathBuf {
    let directory = world.root().join(name);
    fs::create_dir_all(directory.join(".git")).unwrap();
    directory
}

/// Hard links make the tree quick to create.
fn create_tree(root: &Path, file_count: usize) {
    for index in 0..file_count {
        let (directory, name) =
            (root.join(format!("d{}", index / FILES_PER_DIRECTORY)), format!("f{}", index % FILES_PER_DIRECTORY));
        if index % FILES_PER_DIRECTORY == 0 {
            fs::create_dir(&directory).unwrap();
        }
        match index < FILES_PER_DIRECTORY {
            true => fs::write(directory.join(name), "").unwrap(),
            false => fs::hard_link(root.join("d0").join(&name), directory.join(&name)).unwrap(),
        }
    }
}

async fn consult_forever(worker: Worker, create_command: impl Fn(usize) -> String) {
    for index in 0..usize::MAX {
        worker.consult(worker.shell(&create_command(index))).await.unwrap();
    }
}

/// Answers a new command with "always" ten times a second.
async fn save_rules_forever(world: &World, worker: Worker) {
    let person = world.client().connect_approver().await.unwrap();
    let mut watch = person.watch();
    watch.next().await.unwrap();
    let response = Response { teach: Some(Teach { rules: None, to: Destination::LocalSettings }), ..Response::allow() };
    for index in 0.. {
        let call = worker.shell(&format!("tool{index} run"));
        let _request = worker.post(call.clone(), drop).unwrap();
        let ticket = loop {
            if let Event::Pending(request) = watch.next().await.unwrap()
                && request.call == call
            {
                break request.ticket;
            }
        };
        let outcome = person.answer(ticket, response.clone()).await.unwrap();
        assert!(!outcome.saved.is_empty(), "{outcome:?}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Prints the latency of decisions, and its floor under the same load.
fn time_decisions(world: &World, title: &str) {
    let worker = blocking::Worker::connect(world.client()).unwrap();
    let (disk, mut echo, mut times, mut floors) = (Disk::new(world), Echo::new(), Vec::new(), Vec::new());
    let end = Instant::now() + MEASUREMENT_TIME;
    while Instant::now() < end {
        let call = common::calls::allowed(times.len(), &world.project());
        times.push(common::time(|| assert!(worker.ask(call).unwrap().is_allow())));
        std::thread::sleep(Duration::from_millis(1));
        floors.push(echo.round_trip() + disk.sync(SMALL));
    }
    common::spread(title, times);
    common::spread(&format!("floor {title}: a socket and a sync"), floors);
}

fn measure_latency(file_count: usize) {
    let world = common::world_with_presets();
    let [searches, scripts, rules] = ["searches", "scripts", "rules"].map(|name| create_project(&world, name));
    create_tree(&searches, file_count);
    let _leader = world.serve(&[]);
    let script: String = (0..20_000).map(|line| format!("echo {line} > out{line}.txt\n")).collect();
    common::spread_header("a rule's decision");
    time_decisions(&world, "alone");
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let generate_load = async {
        let connect = async |directory: &Path| world.client().dir(directory).connect().await.unwrap();
        for _ in 0..32 {
            tokio::task::spawn_local(consult_forever(connect(&searches).await, |index| format!("rg pattern{index}")));
        }
        tokio::task::spawn_local(consult_forever(connect(&scripts).await, move |index| {
            format!("{script}echo {index}")
        }));
        tokio::select! {
            _ = stopped => {}
            () = save_rules_forever(&world, connect(&rules).await) => {}
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            time_decisions(&world, "under load");
            drop(stop);
        });
        common::block_on(generate_load);
    });
}

fn measure_directories(directory_count: usize) {
    let world = common::world_with_presets();
    let leader = world.serve(&[]);
    common::header(&["directories so far", "first decision in a new one, median", "leader's heap and stacks"]);
    common::block_on(async {
        let mut times = Vec::new();
        for index in 1..=directory_count {
            let directory = create_project(&world, &format!("project{index}"));
            let worker = world.client().dir(&directory).connect().await.unwrap();
            let start = Instant::now();
            assert!(worker.ask(worker.shell("pwd")).await.unwrap().is_allow());
            times.push(start.elapsed());
            fs::remove_dir_all(directory).unwrap();
            if index % directory_count.div_ceil(5) == 0 {
                let memory = format!("{:.1} MB", process::megabytes(leader.child.id(), "Anonymous:"));
                common::row([index.to_string(), shown(median(times.drain(..))), memory]);
            }
        }
    });
}
