//! What agents, people, hooks and the model do, at random.

use std::sync::Arc;
use std::time::Duration;

use askup_classifier::{Judgement, Match, NoAnswer};
use askup_hooks::{Decided, Denied, Opinion, Outcome, PreToolOutcome, Report};
use askup_leader::machine::query::QueryOutput;
use askup_leader::machine::{Finding, Input, Task};
use askup_protocol::{
    AgentSpec, Answer, Behavior, Budget, Call, Decider, Destination, Exit, Launch, Layer, Mode, ModeChange, Op, Post,
    Purpose, Response, RuleSet, Ruling, RunSpec, Selector, Source, Teach, Ticket, ToLeader, Update, Usage,
};

use crate::client::{Actor, DIR};
use crate::oracle::{DESCRIPTION, LIMITED_PROGRAMS, rule};
use crate::world::{GUEST, PEOPLE, World, pid};

const PROGRAMS: [&str; 6] = ["p0", "p1", "p2", "p3", "p4", "p5"];
const MODES: [Mode; 5] = [Mode::Default, Mode::AcceptEdits, Mode::Auto, Mode::DontAsk, Mode::Plan];

impl World {
    pub fn step(&mut self) {
        let client = self.random.usize(..self.clients.len());
        match self.random.u8(..140) {
            112..128 => {
                let is_lost = self.one_in(40);
                self.complete_query(is_lost);
            }
            128..131 => self.end_calls(client, 1),
            131..139 => self.report_usage(),
            139 => self.change_settings(),
            0..22 => self.ask(),
            22..27 => self.spawn(),
            27..34 => self.person_acts(),
            34..42 => self.agent_acts(),
            42..52 => self.finish_job(),
            52..74 => {
                let count = self.random.usize(1..8);
                self.connect(client);
                self.exchange(client, count);
            }
            74..82 => self.exchange_all(),
            82..89 => self.sync(),
            89..94 => {
                let longest = if self.random.u8(..4) == 0 { 70_000 } else { 500 };
                self.now = self.now + Duration::from_millis(self.random.u64(..longest));
                self.handle(Input::Tick);
            }
            94 => {
                let open =
                    self.clients[client].waiting.iter().filter(|(_, message)| matches!(message, ToLeader::Post(_)));
                let seq = self.random.choice(open.map(|(seq, _)| *seq).collect::<Vec<_>>());
                seq.and_then(|seq| self.clients[client].release(seq));
            }
            95..98 => {
                self.clients[client].disconnect().into_iter().for_each(|conn| self.handle(Input::Disconnected(conn)))
            }
            98 => self.crash(true),
            99 => self.crash(false),
            100..106 => self.mail(),
            106..110 => self.overrule(),
            110 => self.change_settings(),
            _ => match (self.runners(), self.random.u8(..4)) {
                (runners, 0) => self.random.choice(runners).into_iter().for_each(|runner| self.kill_runner(runner)),
                (runners, 1) => self.random.choice(runners).into_iter().for_each(|runner| self.end_runner(runner)),
                _ => {}
            },
        }
    }

    /// The runners whose agents have started, and that have not ended.
    pub fn runners(&self) -> Vec<Actor> {
        self.actors.iter().filter(|actor| actor.agent.is_some() && actor.acting.is_none()).copied().collect()
    }

    /// Its agent's processes are gone, and it reports so.
    pub fn end_runner(&mut self, Actor { client, agent, .. }: Actor) {
        self.actors.retain(|actor| actor.client != client);
        let client = &mut self.clients[client];
        client.waiting.keys().copied().collect::<Vec<_>>().into_iter().for_each(|seq| drop(client.release(seq)));
        client.operate(None, Op::End { agent: agent.unwrap(), exit: Exit::with_code(0) });
    }

    fn kill_runner(&mut self, Actor { client, .. }: Actor) {
        self.actors.retain(|actor| actor.client != client);
        self.environment.exited_pids.insert(pid(client));
        let client = &mut self.clients[client];
        client.is_dead = true;
        client.waiting.clear();
        client.leases.clear();
        client.disconnect().into_iter().for_each(|conn| self.handle(Input::Disconnected(conn)));
    }

    /// Ends up to `count` running calls of a client.
    pub fn end_calls(&mut self, client: usize, count: usize) {
        let client = &mut self.clients[client];
        for ticket in client.leases.drain(..count.min(client.leases.len())).collect::<Vec<_>>() {
            client.operate(None, Op::ReleaseLease(ticket));
        }
    }

    fn report_usage(&mut self) {
        let Some(Actor { client, agent: Some(agent), .. }) = self.random.choice(self.runners()) else { return };
        let client = &mut self.clients[client];
        client.token_count += self.random.u64(..100);
        let usage = Some(Usage { input_tokens: client.token_count, ..Usage::default() });
        client.operate(None, Op::Report { agent, report: askup_protocol::Report { usage, ..Default::default() } });
    }

    fn create_budget(&mut self) -> Budget {
        Budget { max_tokens: self.one_in(4).then(|| self.random.u64(50..300)), max_cost_micros: None }
    }

    fn mail(&mut self) {
        let (Actor { client, acting, .. }, text) = (self.actor(), self.random.u64(..).to_string());
        let op = match self.actor().agent.filter(|_| self.random.bool()) {
            Some(to) => Op::Send { to: to.to_string(), text, interrupt: false },
            None => Op::Recv { wait: false, limit: None },
        };
        self.clients[client].operate(acting, op);
    }

    /// The person overrules a denial, and its agent retries, or another tries the same call.
    fn overrule(&mut self) {
        let Some(denial) = self.random.choice(self.oracle.denials()).filter(|denial| denial.call.tool == "Bash") else {
            return;
        };
        self.oracle.overruled.insert(denial.ticket, Arc::clone(&denial));
        self.clients[0].operate(None, Op::Overrule(denial.ticket));
        self.exchange(0, usize::MAX);
        for _ in 0..self.random.u8(..3) {
            let own = self.actors.iter().find(|actor| actor.agent == denial.agent_id).copied();
            let actor = own.filter(|_| !self.one_in(4)).unwrap_or_else(|| self.actor());
            self.post_as(actor, Purpose::Ask(denial.call.clone()));
        }
    }

    fn change_settings(&mut self) {
        // What was decided under the old rules is checked against those.
        self.commit();
        let rules = RuleSet { allow: self.rules(6), ask: self.rules(12), deny: self.rules(12) };
        self.oracle.settings = rules.clone();
        let concurrency = LIMITED_PROGRAMS.map(|(program, slots)| (rule(program), slots)).into();
        self.environment.settings =
            Some(Arc::new(Layer { concurrency, ..Layer::new(Source::CliArg, "the settings", rules) }));
        if self.query_results.iter().any(|(_, result)| matches!(result, Ok(QueryOutput::Evaluate(_)))) {
            self.oracle.count("stale evaluation");
        }
        self.handle(Input::SettingsChanged);
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.random.u8(..count) == 0
    }

    fn program(&mut self) -> &'static str {
        self.random.choice(PROGRAMS).unwrap()
    }

    /// Half the time the newest, which makes trees deep.
    fn actor(&mut self) -> Actor {
        let first = if self.random.bool() { self.actors.len() - 1 } else { 0 };
        self.actors[self.random.usize(first..self.actors.len())]
    }

    fn rules(&mut self, rarity: u8) -> Vec<String> {
        PROGRAMS.into_iter().filter(|_| self.one_in(rarity)).map(rule).collect()
    }

    fn spec(&mut self, name: String, launch: Launch) -> AgentSpec {
        let mut rules = RuleSet { allow: self.rules(3), ask: self.rules(20), deny: self.rules(20) };
        for ruling in [Ruling::Allow, Ruling::Deny] {
            if self.one_in(8) {
                rules.list_mut(ruling).push(DESCRIPTION.into());
            }
        }
        AgentSpec {
            mode: self.one_in(3).then(|| self.random.choice(MODES).unwrap()),
            layers: vec![Arc::new(Layer::new(Source::CliArg, "the simulation", rules))],
            may_approve: self.rules(2),
            budget: self.create_budget(),
            coordinator: self.one_in(6),
            headless: self.one_in(12),
            ..AgentSpec::new(name, launch, DIR)
        }
    }

    pub fn open_run(&mut self) {
        let agents = (0..self.random.usize(1..5)).map(|number| {
            let parent = (number > 0 && !self.one_in(4)).then(|| format!("a{}", self.random.usize(..number)));
            AgentSpec { parent, ..self.spec(format!("a{number}"), Launch::Command(vec!["agent".into()])) }
        });
        let agents = agents.collect();
        let run = RunSpec {
            parallel: self.random.bool().then(|| self.random.u32(1..4)),
            budget: self.create_budget(),
            ..RunSpec::default()
        };
        let op = Op::OpenRun { run, agents };
        self.clients[GUEST].operate(None, op);
    }

    fn post(&mut self, purpose: Purpose) {
        let actor = self.actor();
        self.post_as(actor, purpose);
    }

    fn post_as(&mut self, Actor { client, acting, .. }: Actor, purpose: Purpose) {
        let has_transcript = self.random.bool();
        let deadline = self.one_in(5).then(|| self.now + Duration::from_millis(self.random.u64(..5000)));
        let post = |seq| Post { acting, deadline, has_transcript, ..Post::new(seq, purpose) };
        self.clients[client].submit(|seq| ToLeader::Post(post(seq)));
    }

    fn ask(&mut self) {
        let call = Call::shell(self.program(), DIR);
        self.post(Purpose::Ask(call));
    }

    fn spawn(&mut self) {
        let name = format!("s{}", self.random.u32(..));
        let spec = self.spec(name, Launch::InProcess);
        self.post(Purpose::Spawn(spec.into()));
    }

    /// Mostly tickets that are on a person's screen, and sometimes stale ones.
    fn tickets(&mut self) -> Vec<Ticket> {
        let screen: Vec<_> = self.clients[self.random.usize(..PEOPLE)].screen.keys().copied().collect();
        let stale = self.random.choice(self.oracle.shown.keys().copied());
        screen.into_iter().chain(stale).filter(|_| self.random.bool()).collect()
    }

    fn response(&mut self) -> Response {
        match self.random.u8(..40) {
            0 => Response { stop: true, ..Response::deny() },
            1..12 => Response::deny(),
            12..18 => Response::allow().with_input(askup_protocol::Input::shell(self.program())),
            _ => Response::allow(),
        }
    }

    fn person_acts(&mut self) {
        let (tickets, mut response) = (self.tickets(), self.response());
        let op = match (self.random.u8(..10), self.actor().agent) {
            (0, _) => Op::Open(tickets),
            (1, Some(agent)) => {
                Op::Mode { agent: agent.to_string(), change: self.random.choice(MODES).map(ModeChange::To) }
            }
            _ => {
                response.teach = self.one_in(8).then(|| Teach {
                    rules: Some(vec![rule(self.program())]),
                    to: self.random.choice([Destination::Session, Destination::LocalSettings]).unwrap(),
                });
                if response.behavior == Behavior::Allow {
                    self.oracle.approvals.extend(tickets.iter().map(|ticket| (*ticket, Decider::Person)));
                }
                Op::Answer(Answer { select: Selector::Tickets(tickets), response })
            }
        };
        self.clients[self.random.usize(..PEOPLE)].operate(None, op);
    }

    /// Agents try to answer anything at all, their own requests included.
    fn agent_acts(&mut self) {
        let parent = self.random.choice(self.oracle.ancestors_of_askers()).filter(|_| !self.one_in(4));
        let parent = self.actors.iter().find(|actor| parent.is_some() && actor.agent == parent).copied();
        let actor = parent.unwrap_or_else(|| self.actors[self.random.usize(..self.actors.len())]);
        let Actor { client, agent: Some(agent), acting } = actor else { return };
        let select = if self.random.bool() { Selector::All } else { Selector::Tickets(self.tickets()) };
        let op = match self.random.u8(..20) {
            0 if acting.is_some() => Op::End { agent, exit: Exit::with_code(0) },
            0..4 => Op::PassUp(select),
            _ => Op::Answer(Answer { select, response: self.response().with_message(agent.to_string()) }),
        };
        self.clients[client].operate(acting, op);
    }

    pub fn finish_job(&mut self) {
        if self.jobs.is_empty() {
            return;
        }
        let job = self.jobs.swap_remove(self.random.usize(..self.jobs.len()));
        let (ticket, roll): (Ticket, _) = (job.case.ticket.parse().unwrap(), self.random.u8(..6));
        let hook = |opinion| {
            Finding::RequestHooks(Outcome {
                decided: Some(Decided { by: "hook".into(), opinion }),
                reports: Vec::new(),
            })
        };
        let pre_tool_hook =
            |opinion| Finding::PreToolHooks(PreToolOutcome::Decided(Decided { by: "hook".into(), opinion }));
        let finding = match (job.task, roll) {
            (Task::PreToolHooks, 0) if self.random.bool() => pre_tool_hook(Opinion::deny("no")),
            (Task::PreToolHooks, 0) => {
                self.oracle.hook_objections.insert((ticket, job.case.call.input));
                Finding::PreToolHooks(PreToolOutcome::Ask("hook crashed".into()))
            }
            (Task::PreToolHooks, _) => {
                self.oracle.count("pre-tool hook passed");
                self.oracle.hook_passes.insert((ticket, job.case.call.input));
                if roll == 1 {
                    self.oracle.approvals.insert((ticket, Decider::Hook));
                    let input = self.random.bool().then(|| askup_protocol::Input::shell(self.program()));
                    pre_tool_hook(Opinion::Allow { input, updates: Vec::new() })
                } else {
                    Finding::PreToolHooks(PreToolOutcome::NoObjection)
                }
            }
            (Task::RequestHooks, 0 | 1) => {
                self.oracle.approvals.insert((ticket, Decider::Hook));
                let input = (roll == 0).then(|| askup_protocol::Input::shell(self.program()));
                let update = Update::AddRules {
                    ruling: Ruling::Allow,
                    rules: vec![rule(self.program())],
                    to: Destination::Session,
                };
                hook(Opinion::Allow { input, updates: self.one_in(6).then_some(update).into_iter().collect() })
            }
            (Task::RequestHooks, 2) => hook(Opinion::deny("no")),
            (Task::RequestHooks, _) => {
                let report = Report { by: "hook".into(), what: "crashed".into(), failed: true };
                Finding::RequestHooks(Outcome { decided: None, reports: vec![report] })
            }
            (Task::DeniedHooks { .. }, _) => Finding::DeniedHooks(Denied::default()),
            (Task::Describe(_), 0) => Finding::Described(Err(NoAnswer::Unavailable("down".into())), Vec::new()),
            (Task::Describe(rules), 1 | 2) => {
                if rules[0].rule.ruling == Ruling::Allow {
                    self.oracle.approvals.insert((ticket, Decider::Classifier));
                }
                Finding::Described(Ok(vec![Match { index: 0, reason: "it fits".into() }]), Vec::new())
            }
            (Task::Describe(rules), _) => {
                if rules[0].rule.ruling != Ruling::Allow {
                    self.oracle.screened.insert((ticket, job.case.call.input));
                }
                Finding::Described(Ok(Vec::new()), Vec::new())
            }
            (Task::Classify { .. }, 0 | 1) => {
                self.oracle.approvals.insert((ticket, Decider::Classifier));
                Finding::Classified(Judgement::Allow, Vec::new())
            }
            (Task::Classify { .. }, 2) => Finding::Classified(Judgement::Unavailable("down".into()), Vec::new()),
            (Task::Classify { .. }, _) => Finding::Classified(Judgement::Block("no".into()), Vec::new()),
        };
        self.handle(Input::JobCompleted(job.id, Box::new(finding)));
    }
}
