//! One inbox for many hosts.

use std::fs;

use askup_client::{Ask, Digest, Input, Loss, Response, Selector};
use serde_json::json;

use crate::nats::{Nats, hub, key_of, team};
use crate::pty::Pty;
use crate::support::{World, eventually};
use crate::{listed, runtime, says, text};

#[test]
#[ignore = "needs nats-server"]
fn a_group_spans_hosts_and_the_loser_is_told_who_won() {
    let (nats, (laptop, hosts)) = (Nats::single(), team(2));
    let (url, all) = (&nats.url(), [&laptop, &hosts[0], &hosts[1]]);
    let _leaders = all.map(|world| world.serve(&["--nats", url]));
    let asks = all.map(|world| world.ask_shell("a", &format!("make -C {}", world.project().display())));
    let other = hosts[0].ask_shell("b", "make install");
    let (group, alone): (Vec<_>, Vec<_>) = listed(&laptop, url, 4).into_iter().partition(|line| line["agent"] == "a");
    let mut names: Vec<_> = group.iter().map(|line| line["host"].as_str()).collect();
    names.sort_unstable();
    assert_eq!(names, [None, Some("box0"), Some("box1")]);

    let approved = laptop.run(&["approve", "--nats", url, "--group", &text(&group[0], "group")[..8]]).exits(0);
    assert_eq!(approved.stdout, "approved 3 requests\n");
    assert_eq!(laptop.run(&["pending", "--json", "--nats", url]).json().len(), 1);
    let [_, remote, _] = asks.map(|ask| ask.finish().exits(0).json().remove(0));
    let reason = format!("approved by the person, through the command line on laptop (key {:.8})", key_of(&laptop));
    assert_eq!(remote["reason"], reason);

    hosts[0].run(&["deny", "--all"]).exits(0);
    listed(&laptop, url, 0);
    let late = laptop.run(&["approve", "--nats", url, text(&alone[0], "ticket")]).exits(1);
    assert!(late.stderr.contains("already decided: deny by person"), "{late:?}");
    other.finish().exits(1);
}

#[test]
#[ignore = "needs nats-server"]
fn the_terminal_inbox_and_the_web_page_show_other_hosts() {
    let (nats, (laptop, hosts)) = (Nats::single(), team(2));
    let url = &nats.url();
    let _leaders: Vec<_> = hosts.iter().map(|host| host.serve(&["--nats", url])).collect();
    let asks: Vec<_> = hosts.iter().map(|host| host.ask_shell("a", "make deploy")).collect();
    listed(&laptop, url, 2);
    says(&laptop.start(&["web", "--nats", url]), "http://127.0.0.1:");
    let inbox = Pty::start(laptop.command(&["inbox", "--nats", url]), 140, 30);
    inbox.sees("box1");
    inbox.on("make deploy", "a");
    for ask in asks {
        assert!(ask.finish().exits(0).stdout.contains("the terminal inbox on laptop"));
    }
}

#[test]
#[ignore = "needs nats-server"]
fn an_answer_is_bound_to_its_digest_and_may_outgrow_the_payload_limit() {
    let (nats, (laptop, hosts)) = (Nats::start(1, "max_payload: 65536"), team(1));
    let url = &nats.url();
    let _leader = hosts[0].serve(&["--nats", url]);
    let input = |letter: &str| Input::from(json!({ "file_path": "big.txt", "content": letter.repeat(3 << 20) }));
    let runtime = runtime();
    let worker = runtime.block_on(hosts[0].client().connect()).unwrap();
    let ask = Ask::from(worker.tool("Write", input("a")));
    let decision = runtime.spawn(async move { worker.ask(ask).await.unwrap() });
    let hub = runtime.block_on(hub(&laptop, url));
    let request = eventually("the request", || runtime.block_on(hub.snapshot()).unwrap().pending.pop());
    assert!(request.call.input == input("a"));
    listed(&laptop, url, 1);

    let answer =
        |digest, response| runtime.block_on(hub.answer(Selector::Shown(vec![(request.ticket, digest)]), response));
    let wrong = answer(Digest(request.digest.0 ^ 1), Response::allow()).unwrap();
    assert!(matches!(&wrong.lost[..], [(_, Loss::NotPermitted(why))] if why.contains("another call")), "{wrong:?}");
    assert_eq!(answer(request.digest, Response::allow().with_input(input("b"))).unwrap().won, [request.ticket]);
    assert!(runtime.block_on(decision).unwrap().updated_input == Some(input("b")));
    assert_eq!(runtime.block_on(hub.history()).unwrap()[0].ticket, request.ticket);
}

#[test]
#[ignore = "needs nats-server"]
fn a_leader_starts_without_nats_and_outlasts_the_loss_of_its_data() {
    let (mut nats, (laptop, hosts)) = (Nats::single(), team(1));
    let url = &nats.url();
    nats.kill(0);
    let leader = hosts[0].serve(&["--nats", url]);
    let ask = hosts[0].ask_shell("a", "make");
    assert!(laptop.run(&["pending", "--nats", url]).exits(2).stderr.contains("cannot connect to NATS"));
    nats.revive();
    listed(&laptop, url, 1);
    // The reader makes the stream again first, so the host's next beat is stored as if nothing had happened.
    leader.signal(rustix::process::Signal::STOP);
    nats.wipe();
    nats.revive();
    listed(&laptop, url, 0);
    leader.signal(rustix::process::Signal::CONT);
    listed(&laptop, url, 1);
    laptop.run(&["deny", "--agent", "a@box0", "--nats", url]).exits(0);
    ask.finish().exits(1);
}

#[test]
#[ignore = "needs nats-server and openssl"]
fn credentials_and_tls_come_from_files_that_no_agent_is_given() {
    let (certificates, (laptop, hosts)) = (World::new(), team(1));
    let dir = certificates.project();
    let script = "new='req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        openssl $new -subj /CN=authority -keyout ca.key -out ca.pem &&
        openssl $new -subj /CN=server -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    assert!(certificates.program("sh").args(["-c", script]).output().unwrap().status.success());
    let tls = format!("tls {{ cert_file: {:?}, key_file: {:?} }}", dir.join("cert.pem"), dir.join("key.pem"));
    let nats = Nats::start(1, &format!("{tls}\nauthorization {{ user: me, password: hunter2 }}"));
    let url = &nats.url().replace("nats:", "tls:");
    let give = |name: &str, text: &[u8]| {
        [&laptop, &hosts[0]].map(|world| fs::write(world.state().path().join("relay").join(name), text).unwrap())
    };
    let refusal = || laptop.run(&["pending", "--nats", url]).exits(2).stderr;
    assert!(refusal().contains("certificate"), "{}", refusal());
    give("ca.pem", &fs::read(dir.join("ca.pem")).unwrap());
    assert!(refusal().contains("credentials go in"), "{}", refusal());
    give("login", b"me:hunter2\r\n");

    let _leader = hosts[0].serve(&[]);
    let join = hosts[0].start(&["join", "--nats", url]).ready();
    laptop.write("swarm.toml", "[[agent]]\nname = 'a'\ncommand = 'env'");
    let run = laptop.run(&["run", "swarm.toml", "--nats", url]).exits(0);
    assert!(run.stdout.contains("ASKUP_AGENT=a") && !(run.stdout + &run.stderr + &join.stderr()).contains("hunter2"));
}
