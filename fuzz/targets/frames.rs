//! Frames, decoded and fed to the real state machine. An input is a list of steps: who sends, a length, and a body.
//! Whatever is sent, nothing beats the leader's deny rule, and the machine recovers from what it recorded.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a panic is how a target reports")]

#[path = "../../crates/leader/tests/simulation/environment.rs"]
mod environment;
mod support;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use askup_leader::machine::{ConnId, Input, Machine, Options, Timeouts};
use askup_policy::{Places, Store};
use askup_protocol::record::{Key, LeaderOptions, Record};
use askup_protocol::{
    Acting, AgentSpec, Answer, Call, ClientId, Destination, Exit, Hello, Launch, Layer, ModeChange, Op, Post, Purpose,
    Response, RuleSet, RunSpec, Selector, Side, Source, Teach, Timestamp, ToLeader, VERSION, frame,
};

const SIDES: [Side; 4] = [Side::Approver, Side::Worker, Side::Worker, Side::Worker];

thread_local! {
    static STORE: Rc<Store> = Rc::new(Store::new(Places::default()));
}

fn recover(live: Vec<Record>, now: Timestamp) -> Machine {
    let rules = RuleSet { deny: vec!["Bash(forbidden:*)".into()], ..RuleSet::default() };
    let layers = vec![Layer::new(Source::CliArg, "the fuzzer", rules).into()];
    let options = Options::Given(Arc::new(LeaderOptions { layers, ..LeaderOptions::default() }));
    Machine::recover(options, Timeouts::default(), live, now)
}

/// Handles `input`, and completes every query that follows from it.
fn handle_input(machine: &mut Machine, now: Timestamp, input: Input) {
    let environment = environment::Environment::new(STORE.with(Rc::clone));
    machine.handle(now, input);
    while let Some((id, query)) = machine.pop_query() {
        machine.handle(now, Input::QueryCompleted(id, environment.run_query(&query)));
    }
}

/// Runs the steps, and gives the live records.
fn run(mut data: &[u8]) -> BTreeMap<Key, Record> {
    let (mut now, mut live) = (Timestamp(1_000_000), BTreeMap::new());
    let mut machine = recover(Vec::new(), now);
    for (number, side) in (0..).zip(SIDES) {
        let (conn, client, dir) = (ConnId(number.into()), ClientId(number.into()), "/p".into());
        let hello = Hello { client, open: Vec::new(), name: None, dir, coordinator: false, headless: false };
        handle_input(&mut machine, now, Input::Connected { conn, side, pid: Some(100 + number) });
        handle_input(&mut machine, now, Input::Received(conn, ToLeader::Hello { version: VERSION, hello }));
    }
    while let [who, length, rest @ ..] = data {
        let (body, rest) = rest.split_at(rest.len().min((*length).into()));
        data = rest;
        now = now + Duration::from_secs((who >> 2).into());
        let conn = ConnId((who & 3).into());
        let input = frame::decode(body).map_or(Input::Disconnected(conn), |message| Input::Received(conn, message));
        handle_input(&mut machine, now, input);
        let effects = machine.take_effects();
        for (_, message) in effects.early.decode().chain(effects.durable.decode()) {
            message.unwrap();
        }
        for record in effects.records {
            check(&record, &live);
            record.closes(|key| drop(live.remove(&key)));
            live.extend(record.key().map(|key| (key, record)));
        }
    }
    handle_input(&mut recover(live.values().cloned().collect(), now), now + Duration::from_secs(40), Input::Tick);
    live
}

fn check(record: &Record, live: &BTreeMap<Key, Record>) {
    let Record::Decided { ticket, decision, .. } = record else { return };
    let Some(Record::Posted { request, .. }) = live.get(&Key::Pending(*ticket)) else { unreachable!("decided twice") };
    if decision.is_allow() {
        let fields = decision.updated_input.as_ref().unwrap_or(&request.call.input).fields().unwrap();
        assert!(request.call.tool != "Bash" || fields.get("command").is_none_or(|command| command != "forbidden"));
    }
}

fn steps(messages: impl IntoIterator<Item = (u8, ToLeader)>) -> Vec<u8> {
    let step = |(who, message)| {
        let mut bytes = Vec::new();
        frame::encode(&message, &mut bytes).unwrap();
        [&[who, u8::try_from(bytes.len() - 4).unwrap()], &bytes[4..]].concat()
    };
    messages.into_iter().flat_map(step).collect()
}

/// A run with a parent, a child and two requests, followed by each operation in turn.
fn seeds() -> Vec<Vec<u8>> {
    let op = |seq, op| ToLeader::Op { seq, acting: None, op };
    let post = |seq, acting, purpose| {
        let deadline = Some(Timestamp(1_090_000));
        ToLeader::Post(Post { acting, deadline, ..Post::new(seq, purpose) })
    };
    let spec =
        |name, launch| AgentSpec { may_approve: vec!["Bash(make:*)".into()], ..AgentSpec::new(name, launch, "/p") };
    let agents = vec![spec("lead", Launch::Command(vec!["sh".into()]))];
    let mut start =
        steps([(1, op(1, Op::OpenRun { run: RunSpec { parallel: Some(2), ..RunSpec::default() }, agents }))]);
    let newest = |start: &[u8]| {
        run(start).into_keys().filter_map(|key| if let Key::Agent(id) = key { Some(id) } else { None }).max().unwrap()
    };
    let lead = newest(&start);
    let spawn = Purpose::Spawn(spec("child", Launch::InProcess).into());
    start.extend(steps([(2, op(1, Op::Attach(lead))), (2, post(2, None, spawn))]));
    let child = newest(&start);
    let acting = Some(Acting { agent: child, owner: ClientId(2) });
    start.extend(steps([
        (0, ToLeader::Watch { acting: None, settled: true }),
        (2, post(3, acting, Purpose::Ask(Call::shell("make", "/p")))),
        (3, post(1, None, Purpose::Ask(Call::shell("forbidden", "/p")))),
    ]));
    let tickets: Vec<_> = run(&start)
        .into_keys()
        .filter_map(|key| if let Key::Pending(ticket) = key { Some(ticket) } else { None })
        .collect();
    let teach = Some(Teach { rules: None, to: Destination::Session });
    let edit = Response::allow().with_input(askup_protocol::Input::shell("forbidden"));
    let ops = [
        Op::Answer(Answer { select: Selector::All, response: Response { teach, ..Response::allow() } }),
        Op::Answer(Answer { select: Selector::Agent("child".into()), response: edit }),
        Op::Answer(Answer { select: tickets.clone().into(), response: Response { stop: true, ..Response::deny() } }),
        Op::PassUp(Selector::Group("a".into())),
        Op::Overrule(tickets[0]),
        Op::Open(tickets),
        Op::Preview { rules: vec!["Bash".into()] },
        Op::Mode { agent: "lead".into(), change: Some(ModeChange::Next) },
        Op::Stop { agent: "lead".into() },
        Op::Wait { agent: "child".into() },
        Op::Send { to: "child".into(), text: "hello".into(), interrupt: false },
        Op::Recv { wait: true, limit: None },
        Op::Started { agent: lead, pid: 7, restarts: 0 },
        Op::End { agent: lead, exit: Exit::with_code(0) },
        Op::Status,
    ];
    let ends = ops.into_iter().flat_map(|each| [0, 2].map(|who| steps([(who, op(9, each.clone()))])));
    ends.map(|end| [&start[..], &end].concat()).collect()
}

libfuzzer_sys::fuzz_target!(init: support::plant(seeds()), |data: &[u8]| {
    frame::version(data);
    drop(frame::decode::<askup_protocol::FromLeader>(data));
    assert!(frame::bodies(data).map(|body| 4 + body.len()).sum::<usize>() <= data.len());
    run(data);
});
