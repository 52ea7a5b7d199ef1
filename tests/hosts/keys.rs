//! Keys and credentials. None of this needs a server.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use crate::nats::{key_of, trust};
use crate::support::World;

#[test]
fn a_key_is_made_once_and_kept_private() {
    let world = World::new();
    assert_eq!(key_of(&world), key_of(&world));
    assert_ne!(key_of(&world), key_of(&World::new()));
    let path = world.state().path().join("relay/signing-key");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let read = serde_json::json!({ "file_path": path }).to_string();
    assert!(world.run(&["check", "Read", &read]).stdout.contains("askup's own state"));
}

#[test]
fn trust_is_given_listed_and_revoked() {
    let (world, other) = (World::new(), World::new());
    let (key, list) = (key_of(&other), || world.run(&["key", "list"]).exits(0).stdout);
    ["host", "host", "person"].into_iter().for_each(|role| trust(&world, role, "box", &other));
    assert_eq!(list(), format!("host   box:{key}\nperson box:{key}\n"));
    for (peer, complaint) in [
        (format!("other:{key}"), "already trusted under the name box"),
        (format!("box:{}", key_of(&World::new())), "another key is called box"),
        (format!("me:{}", key_of(&world)), "own key"),
        (format!("box:{}", &key[1..]), "cut short"),
    ] {
        assert!(world.run(&["key", "trust", "--as", "host", &peer]).exits(2).stderr.contains(complaint), "{peer}");
    }
    world.run(&["key", "revoke", "box"]).exits(0);
    assert_eq!(list(), "");
}

#[test]
fn the_file_of_trusted_keys_can_be_edited() {
    let (world, key) = (World::new(), key_of(&World::new()));
    key_of(&world);
    let path = world.state().path().join("relay/trusted");
    fs::write(&path, format!("\u{feff}# CI\r\n\r\n  Host\tci:{key}  # the big one\r\n")).unwrap();
    assert_eq!(world.run(&["key", "list"]).exits(0).stdout, format!("host   ci:{key}\n"));
    fs::write(&path, format!("\nadmin ci:{key}\n")).unwrap();
    assert!(world.run(&["key", "list"]).exits(2).stderr.contains("trusted:2: a key is trusted as"));
}

#[test]
fn a_password_in_the_url_is_refused_and_not_repeated() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("nats://me:hunter2@{}", server.local_addr().unwrap());
    let refusal = World::new().run(&["serve", "--nats", &url]).exits(2).stderr;
    assert!(refusal.contains("relay/login") && !refusal.contains("hunter2"), "{refusal}");
}

#[test]
fn an_agent_can_use_neither_the_keys_nor_nats() {
    let world = World::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = server.local_addr().unwrap();
    let script = format!("askup key; askup key list; askup approve --all --nats {url}; askup join --nats {url}");
    world.write("swarm.toml", format!("[[agent]]\nname = 'a'\ncommand = '{script}'"));
    let _leader = world.serve(&[]);
    let output = world.run(&["run", "swarm.toml"]).exits(1).stdout;
    assert_eq!(output.matches("a process of an agent cannot use --nats").count(), 4, "{output}");
}
