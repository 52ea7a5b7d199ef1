//! Swarms whose agents run on other hosts.

use std::collections::BTreeMap;
use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use crate::nats::{Nats, team};
use crate::proxy::Proxy;
use crate::support::{Finished, Process, World, eventually};
use crate::{listed, says, text};

/// A leader, and `askup join` with these flags.
fn join(host: &World, url: &str, flags: &[&str]) -> [Process; 2] {
    let leader = host.serve(&[]);
    [Process::start(host.command(&["join", "--nats", url]).args(flags)).ready(), leader]
}

fn by_name(run: &Finished) -> BTreeMap<String, Value> {
    run.json().into_iter().map(|agent| (text(&agent, "name").into(), agent)).collect()
}

#[test]
#[ignore = "needs nats-server"]
fn sixty_agents_on_three_hosts_are_answered_at_once() {
    let (nats, (laptop, hosts)) = (Nats::start(3, ""), team(3));
    let url = &nats.url();
    let _joins: Vec<_> = hosts.iter().map(|host| join(host, url, &["--slots", "20"])).collect();
    laptop.write(
        "swarm.toml",
        "[[agent]]\nname = 'w'\ncount = 60\ncommand = 'askup exec -- mkdir -p out && echo $ASKUP_AGENT | tee -a ran'",
    );
    let run = laptop.start(&["run", "swarm.toml", "--json", "--nats", url]);
    let waiting = listed(&laptop, url, 60);
    says(&run, &format!("askup approve {} --nats {url}", text(&waiting[0], "ticket")));
    let approved = laptop.run(&["approve", "--group", text(&waiting[0], "group"), "--nats", url]).exits(0);
    assert_eq!(approved.stdout, "approved 60 requests\n");

    let run = run.finish().exits(0);
    let agents = by_name(&run);
    assert_eq!(agents.len(), 60);
    for (index, host) in hosts.iter().enumerate() {
        let ran = fs::read_to_string(host.project().join("ran")).unwrap();
        assert_eq!(ran.lines().count(), 20);
        for name in ran.lines() {
            assert_eq!(
                (text(&agents[name], "host"), text(&agents[name], "output").trim()),
                (&*format!("box{index}"), name)
            );
            assert!(run.stderr.contains(&format!("| {name}\n")), "{name}");
        }
    }
}

#[test]
#[ignore = "needs nats-server"]
fn labels_order_families_and_the_hosts_own_rules_hold() {
    let (nats, (laptop, hosts)) = (Nats::single(), team(2));
    let url = &nats.url();
    hosts[1].write(".askup/settings.json", r#"{"permissions": {"deny": ["Bash(touch:*)"]}}"#);
    hosts[1].write("sub/here", "");
    laptop.write("sub/here", "");
    laptop.write("absent/here", "");
    let _joins = [join(&hosts[0], url, &["--label", "arm"]), join(&hosts[1], url, &["--label", "GPU"])];
    let swarm = r#"agent = [
        { name = "build", label = "arm", command = "true" },
        { name = "lead", after = ["build"], command = "askup recv" },
        { name = "child", parent = "lead", label = "gpu", cwd = "sub", command = "askup send lead $PWD" },
        { name = "asks", label = "gpu", allow = ["Bash(touch:*)"], command = "sh asks.sh" },
        { name = "does", label = "gpu", command = ["touch", "x"] },
        { name = "astray", label = "gpu", cwd = "absent", command = "true" },
        { name = "next", after = ["does"], command = "true" },
        { name = "last", after = ["next"], command = "true" },
    ]"#;
    laptop.write("swarm.toml", swarm);
    hosts[1].write("asks.sh", "askup exec -- touch x");
    let agents = by_name(&laptop.run(&["run", "swarm.toml", "--json", "--nats", url]).exits(1));
    let outcome = |name: &str| (text(&agents[name], "state"), agents[name]["host"].as_str());
    assert_eq!(["build", "lead", "child"].map(outcome), ["box0", "box1", "box1"].map(|host| ("done", Some(host))));
    assert!(text(&agents["lead"], "output").contains(hosts[1].project().join("sub").to_str().unwrap()));
    assert_eq!(agents["asks"]["code"], 126);
    assert!(text(&agents["does"], "detail").contains("denied by the deny rule Bash(touch:*)"));
    assert!(text(&agents["astray"], "detail").contains("is not a directory"));
    assert_eq!(["next", "last"].map(outcome), [("skipped", None); 2]);
    assert!(!hosts[1].project().join("x").exists());

    let again = by_name(&laptop.run(&["run", "swarm.toml", "--json", "--failed", "--nats", url]).exits(1));
    assert_eq!(again["build"]["detail"], "in an earlier run");
}

#[test]
#[ignore = "needs nats-server"]
fn a_host_that_has_joined_replaces_its_leader_and_relay_and_takes_its_own_tasks() {
    let (nats, (laptop, hosts)) = (Nats::single(), team(1));
    let (url, host) = (&nats.url(), &hosts[0]);
    host.write("swarm.toml", "[[agent]]\nname = 'a'\ncommand = 'askup exec -- touch x'");
    let leader = host.serve(&["--nats", url]);
    let join = host.start(&["join", "--nats", url]).ready();
    let run = host.start(&["run", "swarm.toml", "--nats", url]);
    says(&run, &format!("askup approve {} --nats", text(&host.pending(1)[0], "ticket")));
    listed(&laptop, url, 1);
    drop(leader);
    eventually("an answer through the new relay", || {
        (laptop.run(&["approve", "--all", "--nats", url]).stdout == "approved 1 request\n").then_some(())
    });
    assert!(run.finish().exits(0).stdout.contains("a@"));
    drop(join);
    host.run(&["shutdown"]).exits(0);
}

#[test]
#[ignore = "needs nats-server"]
fn a_lost_hosts_task_starts_again_only_if_it_is_repeatable() {
    let (nats, (laptop, hosts)) = (Nats::single(), team(2));
    let (url, proxy) = (&nats.url(), Proxy::to(&nats.ports));
    let command = "command = 'echo $ASKUP_AGENT >> ran; askup exec -- make'";
    laptop.write(
        "swarm.toml",
        format!("[[agent]]\nname = 'once'\n{command}\n[[agent]]\nname = 'safe'\nrepeatable = true\n{command}"),
    );
    let [first, _leader] = join(&hosts[0], &proxy.url, &["--slots", "2"]);
    let run = laptop.start(&["run", "swarm.toml", "--json", "--lost-after", "10", "--nats", url]);
    hosts[0].pending(2);
    let _second = join(&hosts[1], url, &[]);
    proxy.cut(true);
    says(&run, "box0 went silent, so safe goes to another host");
    assert_eq!(hosts[1].pending(1)[0]["agent"], "safe");

    proxy.cut(false);
    says(&first, "laptop has given a task up as lost");
    hosts[0].pending(0);
    hosts[1].run(&["approve", "--all", "--input", r#"{"command":"true"}"#]).exits(0);
    let agents = by_name(&run.finish().exits(1));
    assert_eq!((text(&agents["once"], "state"), text(&agents["once"], "host")), ("lost", "box0"));
    assert_eq!((text(&agents["safe"], "state"), text(&agents["safe"], "host")), ("done", "box1"));
    assert_eq!(fs::read_to_string(hosts[1].project().join("ran")).unwrap(), "safe\n");
}

#[test]
#[ignore = "needs nats-server"]
fn a_run_outlasts_nats_and_gets_all_output_once() {
    let (mut nats, (laptop, hosts)) = (Nats::start(1, "max_payload: 65536"), team(1));
    let url = &nats.url();
    laptop.write(
        "swarm.toml",
        "parallel = 1\n[[agent]]\nname = 'a'\ncount = 2\ncommand = 'askup exec -- touch x; seq 20000; touch over'",
    );
    let _join = join(&hosts[0], url, &["--slots", "2"]);
    let run = laptop.start(&["run", "swarm.toml", "--nats", url]);
    says(&run, "waiting:");
    nats.wipe();
    assert_eq!(
        hosts[0].run(&["approve", "--all", "--always"]).exits(0).stdout.lines().next(),
        Some("approved 1 request")
    );
    eventually("the first agent to end", || hosts[0].project().join("over").exists().then_some(()));
    nats.revive();
    let output = run.finish().exits(0).stdout;
    for prefix in ["a-1 | ", "a-2 | "] {
        let numbers = output.lines().filter_map(|line| line.strip_prefix(prefix)?.parse::<u32>().ok());
        assert!(numbers.eq(1..=20000), "{prefix}");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_host_that_leaves_hands_its_task_back_and_a_run_that_is_stopped_ends_it() {
    let (nats, (laptop, hosts)) = (Nats::single(), team(2));
    let url = &nats.url();
    laptop.write("swarm.toml", "agent = [{ name = 'a', repeatable = true, command = 'askup exec -- make' }, { name = 'b', label = 'none', command = 'true' }]");
    let [first, _leader] = join(&hosts[0], url, &[]);
    let run = laptop.start(&["run", "swarm.toml", "--json", "--nats", url]);
    hosts[0].pending(1);
    let _second = join(&hosts[1], url, &[]);
    first.signal(Signal::TERM);
    first.finish().exits(0);
    says(&run, "box0 left, so a goes to another host");
    hosts[1].pending(1);
    says(&run, "askup join --nats URL --label none");
    run.signal(Signal::INT);
    let agents = by_name(&run.finish().exits(1));
    assert_eq!(["a", "b"].map(|name| text(&agents[name], "state")), ["stopped", "skipped"]);
    hosts.iter().for_each(|host| drop(host.pending(0)));
}

#[test]
#[ignore = "needs nats-server"]
fn work_on_another_host_comes_back_as_a_branch() {
    let (nats, (laptop, hosts)) = (Nats::single(), team(1));
    let url = &nats.url();
    let run_shell = |world: &World, script: &str| {
        Process::start(world.program("sh").args(["-ec", script])).finish().exits(0).stdout
    };
    let identity = "git config --global user.name t; git config --global user.email t@example.com";
    run_shell(
        &laptop,
        &format!("{identity}; git init -q; echo swarm.toml > .gitignore; git add .; git commit -qm first"),
    );
    run_shell(&hosts[0], &format!("{identity}; git clone -q '{}' .", laptop.project().display()));
    let _join = join(&hosts[0], url, &[]);
    let command = "echo 1 > committed; git add .; git commit -qm second; echo 2 > untracked";
    laptop.write("swarm.toml", format!("[[agent]]\nname = 'a'\nmerge = true\ncommand = '{command}'"));
    laptop.run(&["run", "swarm.toml", "--nats", url]).exits(0);
    assert!(laptop.run(&["diff", "a"]).exits(0).stdout.contains("+++ b/untracked"));
    laptop.run(&["merge", "a"]).exits(0);
    assert_eq!(run_shell(&laptop, "cat committed untracked"), "1\n2\n");
    assert!(!hosts[0].project().join("committed").exists());
    laptop.run(&["shutdown"]);
}

#[test]
#[ignore = "needs nats-server"]
fn follow_ups_and_budgets_reach_another_host() {
    let (nats, (laptop, hosts)) = (Nats::single(), team(1));
    let url = &nats.url();
    let _join = join(&hosts[0], url, &[]);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/swarm/fake_agent.sh");
    let keys = format!("kind = 'acp', command = ['sh', '{script}'], prompt = 'HANG', sandbox = false");
    laptop.write("swarm.toml", format!("max_tokens = 2500\nagent = [{{ name = 'a', {keys} }}]"));
    let run = laptop.start(&["run", "swarm.toml", "--nats", url]);
    says(&run, "< HANG");
    let send = |flags: &[&str]| {
        let arguments = [&["send", "--nats", url, "a"], flags].concat();
        eventually("the agent to be listed", || (laptop.run(&arguments).code == 0).then_some(()));
    };
    send(&["second", "--interrupt"]);
    run.finish().exits(0);
    send(&["LOOP"]);
    let request = listed(&laptop, url, 1).remove(0);
    assert_eq!((text(&request, "tool"), &request["input"]["limit"]), ("Budget", &2500.0.into()));
    laptop.run(&["deny", text(&request, "ticket"), "--nats", url]).exits(0);
    assert_eq!(hosts[0].run(&["wait", "--json", "a"]).json()[0]["state"], "stopped");
}
