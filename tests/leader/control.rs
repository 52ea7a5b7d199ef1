//! Leases, budgets, askup's own requests, messages and resumption. The test's process is the runner.

use std::sync::Arc;

use askup_client::{
    AgentId, AgentInfo, AgentSpec, AgentState, Approver, Ask, Budget, Code, Decider, Exit, Launch, MergeCall,
    NetworkCall, Pending, Report, Response, RunSpec, Usage, WaitReason, Worker,
};
use rustix::process::Signal;
use serde_json::json;

use crate::block_on;
use crate::support::{Process, World, eventually};

/// Runs `sh hold.sh NAME`, which creates `NAME.started` and then runs until `NAME.done` exists.
fn start_limited_call(world: &World, name: &str) -> Process {
    world.start(&["exec", "--agent", name, "--", "sh", "hold.sh", name])
}

fn serve_with_one_slot(world: &World) -> Process {
    let settings = json!({"permissions": {"allow": ["Bash(sh:*)"]}, "concurrency": {"Bash(sh:*)": 1}});
    world.write("../home/.config/askup/settings.json", settings.to_string());
    world.write("hold.sh", "touch $1.started; until [ -e $1.done ]; do sleep 0.02; done");
    world.serve(&[])
}

fn wait_for_start(world: &World, name: &str) {
    eventually("the call to start", || world.project().join(format!("{name}.started")).exists().then_some(()));
}

fn wait_for_decisions(world: &World, count: usize) {
    eventually("the decisions", || (world.run(&["log", "--json"]).exits(0).json().len() == count).then_some(()));
}

#[test]
fn slot_passes_in_arrival_order_across_restart_and_kill() {
    let world = World::new();
    let leader = serve_with_one_slot(&world);
    let first = start_limited_call(&world, "a");
    wait_for_start(&world, "a");
    let _second = start_limited_call(&world, "b");
    wait_for_decisions(&world, 2);
    let _third = start_limited_call(&world, "c");
    wait_for_decisions(&world, 3);
    drop(leader);
    let _leader = world.serve(&[]);
    assert_eq!(world.run(&["pending", "--json"]).exits(0).stdout, "");
    assert!(!world.project().join("b.started").exists());

    first.signal(Signal::KILL);
    wait_for_start(&world, "b");
    assert!(!world.project().join("c.started").exists());
    world.write("b.done", "");
    wait_for_start(&world, "c");
}

#[test]
fn descendant_of_holder_borrows_its_slot() {
    let world = World::new();
    let _leader = serve_with_one_slot(&world);
    world.write("inner.done", "");
    world.write("outer.sh", format!("{} exec -- sh hold.sh inner; true", crate::support::ASKUP));
    world.run(&["exec", "--", "sh", "outer.sh"]).exits(0);
    wait_for_start(&world, "inner");
}

#[test]
fn dropping_guard_frees_slot() {
    let world = World::new();
    let _leader = serve_with_one_slot(&world);
    block_on(async {
        let worker = world.client().connect().await.unwrap();
        for _ in 0..3 {
            let decision = worker.ask(worker.shell("sh hold.sh")).await.unwrap();
            drop(worker.guard_lease(&decision).unwrap());
        }
    });
}

struct Runner {
    worker: Worker,
    person: Approver,
    agent: AgentId,
}

impl Runner {
    /// Attaches this process as the runner of a vendor's agent named `a`.
    async fn attach(world: &World, budget: Budget) -> Self {
        let person = world.client().connect_approver().await.unwrap();
        let launch = Launch::Vendor { kind: "claude".into(), command: Vec::new() };
        let spec = AgentSpec { budget, ..AgentSpec::new("a", launch, world.project()) };
        let worker = world.client().connect().await.unwrap();
        let agent = worker.spawn(spec).await.unwrap();
        worker.attach(agent).await.unwrap();
        Self { worker, person, agent }
    }

    fn report_tokens(&self, input_tokens: u64) {
        let usage = Some(Usage { input_tokens, ..Usage::default() });
        self.worker.report(self.agent, Report { usage, conversation_id: Some("c1".into()), ..Report::default() });
    }

    /// A new watch would come from below the runner, so this polls on the person's earlier connection.
    async fn wait_for_agent(&self, condition: impl Fn(&AgentInfo) -> bool) -> Arc<AgentInfo> {
        loop {
            match self.person.agents().await.unwrap().into_iter().find(|agent| condition(agent)) {
                Some(agent) => return agent,
                None => tokio::time::sleep(std::time::Duration::from_millis(5)).await,
            }
        }
    }
}

async fn next_pending(watch: &mut askup_client::Watch) -> Arc<Pending> {
    loop {
        if let askup_client::Event::Pending(pending) = watch.next().await.unwrap() {
            return pending;
        }
    }
}

async fn open_watch(world: &World) -> askup_client::Watch {
    let mut watch = world.client().connect_approver().await.unwrap().watch();
    watch.next().await.unwrap();
    watch
}

#[test]
fn exhausted_budget_pauses_calls_behind_one_request() {
    let world = World::new();
    let _leader = world.serve(&[]);
    block_on(async {
        let mut watch = open_watch(&world).await;
        let runner = Runner::attach(&world, Budget { max_tokens: Some(100), max_cost_micros: None }).await;
        let (worker, person) = (&runner.worker, &runner.person);
        runner.report_tokens(120);
        let approve = async {
            let request = next_pending(&mut watch).await;
            assert_eq!(request.call.input.fields().unwrap()["limit"].as_f64(), Some(100.0));
            runner.wait_for_agent(|agent| agent.waiting_for == Some(WaitReason::Budget)).await;
            assert_eq!(person.history().await.unwrap().len(), 1, "only the spawn is decided");
            person.answer(request.ticket, Response::allow()).await.unwrap();
        };
        let (first, second, ()) =
            tokio::join!(worker.ask(worker.shell("ls")), worker.ask(worker.shell("pwd")), approve);
        assert!(first.unwrap().is_allow() && second.unwrap().is_allow());
        assert_eq!(runner.wait_for_agent(|_| true).await.budget.unwrap().limit.max_tokens, Some(200));

        runner.report_tokens(200);
        let deny = async { person.answer(next_pending(&mut watch).await.ticket, Response::deny()).await.unwrap() };
        let (result, _) = tokio::join!(worker.await_budget(runner.agent), deny);
        assert!(result.is_err());
        runner.wait_for_agent(|agent| agent.state == AgentState::Stopping).await;
    });
}

#[test]
fn only_runner_posts_reserved_calls_and_nobody_edits_them() {
    let world = World::new();
    let _leader = world.serve(&[]);
    for tool in ["Network", "Merge", "Budget"] {
        assert!(world.run(&["ask", tool, r#"{"host":"a.test","port":443}"#]).exits(2).stdout.contains("reserved"));
    }
    block_on(async {
        let (mut watch, guest) = (open_watch(&world).await, world.client().connect().await.unwrap());
        let Runner { worker, person, agent } = Runner::attach(&world, Budget::default()).await;
        let call = NetworkCall { host: "a.test".into(), port: 443, private_address: false, settled: None }
            .to_call(world.project());
        let on_behalf = || Ask::new(call.clone()).on_behalf_of(agent);
        assert_eq!(worker.ask(call.clone()).await.unwrap_err().code(), Some(Code::Invalid));
        assert_eq!(guest.ask(on_behalf()).await.unwrap_err().code(), Some(Code::NotPermitted));
        let answer = async {
            let ticket = next_pending(&mut watch).await.ticket;
            assert!(
                person.answer(ticket, Response::allow().with_input(call.input.clone())).await.unwrap().won.is_empty()
            );
            person.answer(ticket, Response::allow()).await.unwrap();
        };
        assert!(tokio::join!(worker.ask(on_behalf()), answer).0.unwrap().is_allow());
    });
}

#[test]
fn merge_is_authorized_by_person_or_by_grant_of_ancestor() {
    let world = World::new();
    let _leader = world.serve(&["--disallowed-tools", "Merge(vendor/**)"]);
    block_on(async {
        let (program, person) =
            (world.client().connect().await.unwrap(), world.client().connect_approver().await.unwrap());
        let lead = program.subagent("lead", |spec| spec.may_approve.push("Merge(docs/**)".into())).await.unwrap();
        let child = lead.subagent("child", |_| {}).await.unwrap();
        let authorize = async |approver: &Approver, agent: &str, file: &str| {
            let call = MergeCall { files: vec![file.into()], ..MergeCall::default() }.to_call(world.project());
            let decision = approver.authorize_merge(agent, None, call).await.unwrap();
            decision.is_allow().then_some(decision.by)
        };
        assert_eq!(authorize(&person, "forgotten", "src/a").await, Some(Decider::Person));
        assert_eq!(authorize(&person, "child", "vendor/a").await, None);
        assert_eq!(authorize(&lead.approver(), "child", "docs/a").await, Some(Decider::Agent));
        assert_eq!(authorize(&lead.approver(), "child", "src/a").await, None);
        assert_eq!(authorize(&lead.approver(), "lead", "docs/a").await, None);
        assert_eq!(authorize(&child.approver(), "child", "docs/a").await, None);
    });
}

#[test]
fn resumed_agent_keeps_its_id_usage_and_unread_messages() {
    let world = World::new();
    let _leader = world.serve(&[]);
    block_on(async {
        let guest = world.client().connect().await.unwrap();
        let stranger = guest.subagent("stranger", |_| {}).await.unwrap();
        let runner = Runner::attach(&world, Budget::default()).await;
        runner.report_tokens(10);
        guest.send("a", "unread").await.unwrap();
        assert!(!runner.worker.end_if_idle(runner.agent, Exit::with_code(0)).await.unwrap());
        runner.worker.end(runner.agent, Exit::with_code(0)).await.unwrap();
        assert_eq!(guest.send("a", "late").await.unwrap_err().code(), Some(Code::Ended));
        assert!(stranger.resume("a", false).await.is_err());

        let resumed = guest.resume("a", false).await.unwrap().agent;
        assert_eq!((resumed.id, resumed.progress.conversation_id.as_deref()), (runner.agent, Some("c1")));
        let runner = Runner { worker: world.client().connect().await.unwrap(), ..runner };
        runner.worker.attach(runner.agent).await.unwrap();
        runner.report_tokens(5);
        assert_eq!(runner.worker.recv().await.unwrap().text, "unread");
        assert_eq!(runner.wait_for_agent(|agent| agent.name == "a").await.progress.usage.unwrap().input_tokens, 15);
    });
}

#[test]
fn message_reaches_one_reader_and_outlives_reader_that_vanishes() {
    let world = World::new();
    let _leader = world.serve(&[]);
    block_on(async {
        let connect = async || world.client().connect().await.unwrap();
        let (first, second) = (connect().await, connect().await);
        for text in ["one", "two"] {
            first.send("person", text).await.unwrap();
        }
        assert_eq!(first.fetch_messages(true, Some(1)).await.unwrap()[0].text, "one");
        assert_eq!(second.recv().await.unwrap().text, "two");
        assert_eq!(second.messages(false).await.unwrap(), []);
        drop(first);
        assert_eq!(second.recv().await.unwrap().text, "one");
    });
}

#[test]
fn zero_budget_is_refused() {
    let world = World::new();
    let _leader = world.serve(&[]);
    block_on(async {
        let run = RunSpec { budget: Budget { max_tokens: Some(0), max_cost_micros: None }, ..RunSpec::default() };
        let agents = vec![AgentSpec::new("a", Launch::InProcess, world.project())];
        let error = world.client().connect().await.unwrap().open_run(run, agents).await.unwrap_err();
        assert_eq!(error.code(), Some(Code::Invalid));
    });
}

#[test]
#[ignore = "needs bubblewrap"]
fn sandboxed_descendant_of_holder_borrows_its_slot() {
    let world = World::new();
    let _leader = serve_with_one_slot(&world);
    world.write("inner.done", "");
    world.write("outer.sh", "askup exec -- sh hold.sh inner; true");
    world.run(&["spawn", "--name", "a", "--sandbox", "--wait", "--", "askup", "exec", "--", "sh", "outer.sh"]).exits(0);
    wait_for_start(&world, "inner");
}
