//! Real NATS servers on loopback, and hosts that trust one person.
#![allow(dead_code, reason = "the tests and the benchmark use different parts")]

use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, iter};

use askup_client::Approver;
use askup_relay::Config;
use async_nats::jetstream::stream;
use tempfile::TempDir;

use crate::support::{Process, World, eventually};

pub struct Nats {
    pub ports: Vec<u16>,
    nodes: Vec<Option<Process>>,
    dir: TempDir,
}

impl Nats {
    pub fn single() -> Self {
        Self::start(1, "")
    }

    /// One server, or a cluster. `settings` is added to the configuration of each.
    pub fn start(count: usize, settings: &str) -> Self {
        let held: Vec<_> = iter::repeat_with(|| TcpListener::bind("127.0.0.1:0").unwrap()).take(2 * count).collect();
        let mut ports: Vec<u16> = held.into_iter().map(|socket| socket.local_addr().unwrap().port()).collect();
        let (route_ports, dir) = (ports.split_off(count), tempfile::tempdir().unwrap());
        let routes: Vec<_> = route_ports.iter().map(|port| format!("nats://127.0.0.1:{port}")).collect();
        for (node, (port, route_port)) in ports.iter().zip(route_ports).enumerate() {
            let store = dir.path().join(node.to_string());
            let mut text =
                format!("server_name: n{node}\nlisten: 127.0.0.1:{port}\njetstream {{ store_dir: {store:?} }}\n");
            if count > 1 {
                // A host behind a proxy must not learn of a way around it.
                text += &format!(
                    "cluster {{ name: test, listen: 127.0.0.1:{route_port}, routes: {routes:?}, no_advertise: true }}\n"
                );
            }
            fs::write(store.with_extension("conf"), text + settings).unwrap();
        }
        let mut nats = Self { nodes: ports.iter().map(|_| None).collect(), ports, dir };
        nats.revive();
        if count > 1 {
            nats.await_cluster();
        }
        nats
    }

    /// One server with only this configuration, in which `STORE` stands for a directory.
    pub fn start_with_config(config: &str) -> Self {
        let (port, dir) = (find_free_port(), tempfile::tempdir().unwrap());
        let config = config.replace("STORE", &format!("{:?}", dir.path()));
        fs::write(dir.path().join("0.conf"), format!("listen: 127.0.0.1:{port}\n{config}")).unwrap();
        let mut nats = Self { ports: vec![port], nodes: vec![None], dir };
        nats.revive();
        nats
    }

    /// Now and then a new cluster of nats-server 2.10 finds no peers for a stream, and stays so. It is started afresh.
    fn await_cluster(&mut self) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let connect =
            async { async_nats::jetstream::new(async_nats::connect(url_of(&self.ports[..1])).await.unwrap()) };
        let mut jetstream = runtime.block_on(connect);
        jetstream.set_timeout(Duration::from_secs(2));
        let probe =
            stream::Config { name: "PROBE".into(), num_replicas: self.ports.len(), ..stream::Config::default() };
        let mut began = Instant::now();
        eventually("the cluster to form", || {
            if began.elapsed() > Duration::from_secs(15) {
                self.wipe();
                self.revive();
                began = Instant::now();
            }
            runtime.block_on(jetstream.get_or_create_stream(probe.clone())).ok()
        });
    }

    pub fn url(&self) -> String {
        url_of(&self.ports)
    }

    pub fn kill(&mut self, node: usize) {
        self.nodes[node] = None;
    }

    /// Kills all servers, and removes what they stored.
    pub fn wipe(&mut self) {
        for node in 0..self.nodes.len() {
            self.kill(node);
            fs::remove_dir_all(self.dir.path().join(node.to_string())).unwrap();
        }
    }

    /// Starts each server that is not running.
    pub fn revive(&mut self) {
        for (node, process) in self.nodes.iter_mut().enumerate().filter(|(_, process)| process.is_none()) {
            let settings = self.dir.path().join(format!("{node}.conf"));
            *process = Some(Process::start(Command::new("nats-server").arg("--config").arg(settings)));
        }
        self.ports
            .iter()
            .for_each(|port| drop(eventually("NATS to listen", || TcpStream::connect(("127.0.0.1", *port)).ok())));
    }
}

pub fn find_free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn url_of(ports: &[u16]) -> String {
    ports.iter().map(|port| format!("nats://127.0.0.1:{port}")).collect::<Vec<_>>().join(",")
}

/// Makes `truster` trust the key of `other`, under this name and in this role.
pub fn trust(truster: &World, role: &str, name: &str, other: &World) {
    truster.run(&["key", "trust", "--as", role, &format!("{name}:{}", key_of(other))]).exits(0);
}

pub fn key_of(world: &World) -> String {
    world.run(&["key"]).exits(0).stdout.trim().split_once(':').unwrap().1.into()
}

/// A person's machine, called `laptop`, and hosts called `box0`, `box1` and so on.
pub fn team(hosts: usize) -> (World, Vec<World>) {
    let (laptop, hosts) = (World::new(), iter::repeat_with(World::new).take(hosts).collect::<Vec<_>>());
    for (index, host) in hosts.iter().enumerate() {
        trust(host, "person", "laptop", &laptop);
        trust(&laptop, "host", &format!("box{index}"), host);
    }
    (laptop, hosts)
}

pub async fn hub(world: &World, url: &str) -> Approver {
    askup_relay::hub(&Config::new(url, world.state()).unwrap()).await.unwrap()
}
