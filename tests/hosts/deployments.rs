//! Accounts with limits, and leaf nodes.

use std::fs;

use crate::listed;
use crate::nats::{Nats, find_free_port, team};
use crate::support::World;

fn approve_across_hosts((laptop, laptop_url): (&World, &str), (host, host_url): (&World, &str)) {
    let _leader = host.serve(&["--nats", host_url]);
    let worker = host.ask_shell("a", "make deploy");
    listed(laptop, laptop_url, 1);
    laptop.run(&["approve", "--nats", laptop_url, "--all"]).exits(0);
    worker.finish().exits(0);
}

#[test]
#[ignore = "needs nats-server"]
fn account_that_requires_byte_limits_accepts_streams() {
    let limits = "max_bytes_required: true, max_file: 64MB, disk_max_stream_bytes: 8MB";
    let account = format!("accounts {{ team {{ jetstream {{ {limits} }}, users: [{{ user: u, password: p }}] }} }}");
    let nats = Nats::start(1, &format!("{account}\nno_auth_user: u\n"));
    let (laptop, hosts) = team(1);
    approve_across_hosts((&laptop, &nats.url()), (&hosts[0], &nats.url()));
}

#[test]
#[ignore = "needs nats-server"]
fn server_with_little_storage_accepts_streams() {
    let nats = Nats::start_with_config("jetstream { store_dir: STORE, max_file_store: 100MB }");
    let (laptop, hosts) = team(1);
    approve_across_hosts((&laptop, &nats.url()), (&hosts[0], &nats.url()));
}

#[test]
#[ignore = "needs nats-server"]
fn leaf_node_reaches_jetstream_of_its_hub() {
    let port = find_free_port();
    let hub = Nats::start_with_config(&format!(
        "jetstream {{ store_dir: STORE, domain: hub }}\nleafnodes {{ listen: 127.0.0.1:{port} }}"
    ));
    let leaf = Nats::start_with_config(&format!("leafnodes {{ remotes: [{{ url: \"nats://127.0.0.1:{port}\" }}] }}"));
    let (laptop, hosts) = team(1);
    assert!(hosts[0].run(&["pending", "--nats", &leaf.url()]).exits(2).stderr.contains("relay/domain"));
    fs::write(hosts[0].state().path().join("relay/domain"), "\u{feff}hub\r\n").unwrap();
    approve_across_hosts((&laptop, &hub.url()), (&hosts[0], &leaf.url()));
}
