//! The run's side: offers each family when its turn comes, grants it to one host, and follows it there.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use askup_protocol::{AgentId, AgentInfo, AgentState, Exit, RunId, RunSpec};
use askup_swarm::{Halt, Plan, Progress, Run, Task};
use askup_worktree::PackedWork;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::branches::BranchReceiver;
use super::budget::BudgetPool;
use super::family::{self, Family};
use super::news::Translation;
use super::{
    ANY, Assignment, Claim, End, OFFER_AGAIN, Offer, Order, Report, Word, move_paths, queue_subject, run_subject,
};
use crate::bus::{Bus, ELECTION, PAUSE};
use crate::call::{Incoming, Service, Session};
use crate::error::Result;
use crate::hub::Tagging;
use crate::keys::random_id;
use crate::{Config, Notices, Peer, Role};

/// The usual time that a host may be silent, while the run itself can reach NATS, before its tasks count as lost.
pub const LOST_AFTER: Duration = Duration::from_secs(30);
/// How many hosts a repeatable task is tried on.
const ATTEMPTS: u32 = 3;
/// Offers on the queue at once, for each label.
const OFFERS: usize = 64;

/// Starts a run whose agents are taken by hosts that have joined. `root` is what their directory stands for.
///
/// An agent starts once at most, unless its host is lost and it is repeatable.
pub async fn submit(config: &Config, mut plan: Plan, root: &Path, lost_after: Duration) -> Result<Run> {
    let (families, dependents) = family::split(&plan.tasks)?;
    move_paths(&mut plan, root, Path::new(""));
    let branches = BranchReceiver::new(&config.state_dir, root, &plan).await?;
    let (bus, began) = (Bus::connect(config).await?, Instant::now());
    while let Err(error) = bus.stream(super::stream()).await {
        if began.elapsed() > ELECTION {
            return Err(error);
        }
        sleep(PAUSE).await;
    }
    let (own, token, session) = (bus.keyring.own().key, random_id()?, Session::new()?);
    let (noticed, notices) = mpsc::unbounded_channel();
    let say = Notices::new(move |text| drop(noticed.send(text)));
    let service = Service::start(bus.clone(), session, run_subject(own, token), Role::Host, say.clone()).await?;
    // No leader issues these ids: a hub lists this host under tag zero.
    let id = RunId { host: own.tag(), number: u64::from(token as u16) };
    let agents: Vec<_> = (1..=plan.tasks.len() as u64).map(|number| AgentId { host: id.host, number }).collect();
    let dispatcher = Dispatcher {
        ends: vec![None; agents.len()],
        left: families.len(),
        entries: families.into_iter().map(|family| Entry { family, phase: Phase::Waiting, attempts: 0 }).collect(),
        agents: agents.clone(),
        queues: BTreeMap::new(),
        holds: HashMap::new(),
        news: Vec::new(),
        halt: None,
        budget: BudgetPool::new(plan.run.budget),
        branches,
        packs: Vec::new(),
        bus,
        session,
        token,
        id,
        plan,
        dependents,
        lost_after,
        say,
    };
    Ok(Run::driven_by(id, agents, |progress, halts| dispatcher.run(service, notices, progress, halts)))
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Waiting,
    Queued,
    Held,
    Over,
}

struct Entry {
    family: Family,
    phase: Phase,
    attempts: u32,
}

/// The families with one label whose turn has come.
#[derive(Default)]
struct Queue {
    behind: VecDeque<usize>,
    offered: BTreeMap<usize, Instant>,
    /// A host has taken one, or the person has been told that none does.
    is_accounted_for: bool,
}

struct Hold {
    host: Peer,
    claim: Claim,
    next_report: u64,
    heard: Instant,
}

struct Dispatcher {
    bus: Bus,
    session: Session,
    /// The run's name on NATS.
    token: u128,
    id: RunId,
    agents: Vec<AgentId>,
    plan: Plan,
    dependents: Vec<BTreeSet<usize>>,
    ends: Vec<Option<AgentState>>,
    entries: Vec<Entry>,
    left: usize,
    queues: BTreeMap<String, Queue>,
    holds: HashMap<usize, Hold>,
    halt: Option<Halt>,
    budget: BudgetPool,
    branches: BranchReceiver,
    /// Work that has arrived and is not yet unpacked, by task.
    packs: Vec<(usize, PackedWork)>,
    lost_after: Duration,
    news: Vec<Progress>,
    say: Notices,
}

impl Dispatcher {
    async fn run(
        mut self,
        mut service: Service<Word>,
        mut notices: mpsc::UnboundedReceiver<String>,
        progress: mpsc::Sender<Progress>,
        mut halts: mpsc::UnboundedReceiver<Halt>,
    ) {
        self.begin();
        let (mut ticks, mut offers, mut last_tick) = (interval(PAUSE), FuturesUnordered::new(), Instant::now());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.unpack_work().await;
            for news in self.news.drain(..) {
                drop(progress.send(news).await);
            }
            if self.left == 0 {
                return drop(timeout(4 * PAUSE, self.bus.client.flush()).await);
            }
            offers.extend(
                self.due_offers().into_iter().map(|(subject, offer)| publish(self.bus.clone(), subject, offer)),
            );
            tokio::select! {
                Some(halt) = halts.recv() => self.stop(halt),
                Some(text) = notices.recv() => self.news.push(Progress::Notice(text)),
                Some(offered) = offers.next() => offered.unwrap_or_else(|error| self.say.say(format!("{error}; trying again"))),
                Some(Incoming { from, body, responder }) = service.next() => {
                    let order = match body {
                        Word::Claim(claim) => self.grant(from, claim),
                        Word::Report(claim, report) => self.hear(&from, claim, report),
                    };
                    responder.reply(order).await;
                }
                _ = ticks.tick() => {
                    // Silence is no host's fault while this end is cut off, suspended or held up by its reader.
                    let was_deaf = std::mem::replace(&mut last_tick, Instant::now()).elapsed() > 8 * PAUSE;
                    self.check_holds(was_deaf || !self.bus.is_connected());
                }
            }
        }
    }

    async fn unpack_work(&mut self) {
        for (index, work) in std::mem::take(&mut self.packs) {
            let task = &self.plan.tasks[index];
            self.news.push(match self.branches.receive_work(self.id, task, work).await {
                Ok(work) => Progress::Work { task: index, work },
                Err(error) => {
                    Progress::Notice(format!("cannot take the work of {}: {error}; its host keeps it", task.spec.name))
                }
            });
        }
    }

    fn begin(&mut self) {
        for family in 0..self.entries.len() {
            if self.entries[family].family.tasks.iter().all(|task| self.plan.tasks[*task].done_before) {
                self.close(family, &Exit::with_code(0).because("in an earlier run"), None);
            }
        }
        (0..self.entries.len()).for_each(|family| self.queue_if_ready(family));
    }

    fn queue_if_ready(&mut self, family: usize) {
        let entry = &mut self.entries[family];
        if entry.phase == Phase::Waiting && entry.family.waits_for == 0 {
            entry.phase = Phase::Queued;
            self.queues.entry(entry.family.label.clone()).or_default().behind.push_back(family);
        }
    }

    fn room(&self) -> usize {
        self.plan.run.parallel.map_or(usize::MAX, |most| (most as usize).saturating_sub(self.holds.len()))
    }

    fn due_offers(&mut self) -> Vec<(String, Offer)> {
        let (room, mut due) = (self.room().min(OFFERS), Vec::new());
        for (label, queue) in &mut self.queues {
            let mut families: Vec<_> =
                queue.offered.extract_if(.., |_, at| at.elapsed() > OFFER_AGAIN).map(|(family, _)| family).collect();
            if !families.is_empty() && !std::mem::replace(&mut queue.is_accounted_for, true) {
                let flag = if label == ANY { String::new() } else { format!(" --label {label}") };
                self.say.say(format!("waiting for a host that trusts this one to run `askup join --nats URL{flag}`"));
            }
            let more = room.saturating_sub(queue.offered.len() + families.len()).min(queue.behind.len());
            families.extend(queue.behind.drain(..more));
            for family in families.into_iter().filter(|family| self.entries[*family].phase == Phase::Queued) {
                queue.offered.insert(family, Instant::now());
                let offer = Offer { run: self.token, family, stamp: self.session.stamp() };
                due.push((queue_subject(self.bus.keyring.own().key, label), offer));
            }
        }
        due
    }

    fn hold(&mut self, host: &Peer, claim: Claim) -> Option<&mut Hold> {
        self.holds.get_mut(&claim.family).filter(|hold| hold.claim == claim && hold.host.key == host.key)
    }

    fn grant(&mut self, host: Peer, claim: Claim) -> Order {
        if self.hold(&host, claim).is_none() {
            let has_room = self.room() > 0;
            let Some(entry) = self.entries.get_mut(claim.family).filter(|entry| entry.phase == Phase::Queued) else {
                return Order::Leave;
            };
            let queue = self.queues.entry(entry.family.label.clone()).or_default();
            match queue.offered.remove(&claim.family) {
                Some(_) if has_room => queue.is_accounted_for = true,
                offered => {
                    offered.inspect(|_| queue.behind.push_front(claim.family));
                    return Order::Leave;
                }
            }
            (entry.phase, entry.attempts) = (Phase::Held, entry.attempts + 1);
            self.holds.insert(claim.family, Hold { host, claim, next_report: 0, heard: Instant::now() });
        }
        let part = |&index: &usize| {
            let task = &self.plan.tasks[index];
            let is_kin = |name: &&String| {
                self.entries[claim.family].family.tasks.iter().any(|kin| self.plan.tasks[*kin].spec.name == **name)
            };
            let (after, done_before) =
                (task.after.iter().filter(is_kin).cloned().collect(), task.done_before || self.ends[index].is_some());
            let mut task = Task { after, done_before, ..task.clone() };
            // The work is merged here, by `askup merge`, and never into the other host's checkout.
            task.options.worktree.iter_mut().for_each(|worktree| worktree.merge = false);
            task
        };
        let tasks = self.entries[claim.family].family.tasks.iter().map(part).collect();
        let unstarted_count = self.left - self.holds.len();
        let budget = self.budget.assign_share(claim.family, 1 + unstarted_count.min(self.room()));
        let plan = Plan { run: RunSpec { budget, ..self.plan.run.clone() }, tasks };
        Order::Take(Assignment { plan, known_commits: self.branches.known_commits.clone() }.into())
    }

    fn hear(&mut self, host: &Peer, claim: Claim, Report { number, agents, news, packs, end }: Report) -> Order {
        let Some(hold) = self.hold(host, claim) else { return Order::Leave };
        hold.heard = Instant::now();
        if number >= hold.next_report {
            hold.next_report = number.saturating_add(1);
            news.into_iter().for_each(|news| self.pass_on(host, claim.family, &agents, news));
            let held_tasks = &self.entries[claim.family].family.tasks;
            self.packs.extend(packs.into_iter().filter_map(|(index, work)| Some((*held_tasks.get(index)?, work))));
            match end {
                Some(End::Over) => self.lose(claim.family, "left"),
                Some(End::Refused(why)) => {
                    self.close(claim.family, &Exit::new(AgentState::Failed).because(why), Some(host))
                }
                None => {}
            }
        }
        self.halt.map_or(Order::GoOn, Order::Halt)
    }

    fn pass_on(&mut self, host: &Peer, family: usize, their_ids: &[AgentId], news: Progress) {
        let translation = Translation {
            tagging: Tagging::seen_by(self.bus.keyring.own().key, host),
            host: &host.name,
            run: self.id,
            tasks: &self.plan.tasks,
            our_ids: &self.agents,
            held: &self.entries[family].family.tasks,
            their_ids,
        };
        match translation.of(news) {
            Some(Progress::Ended { task, agent }) => {
                self.budget.record_spending(family, agent.run_budget);
                let skipped = self.end(task, Arc::unwrap_or_clone(agent));
                self.skip(skipped);
            }
            news => self.news.extend(news),
        }
    }

    /// Records a task's end, unless it has one. Gives the families that now cannot start, and why.
    fn end(&mut self, task: usize, agent: AgentInfo) -> Vec<(usize, String)> {
        if self.ends[task].is_some() {
            return Vec::new();
        }
        let (state, dependents) = (agent.state, std::mem::take(&mut self.dependents[task]));
        let why = if state == AgentState::Failed {
            format!("{} failed", agent.name)
        } else {
            format!("{} was {state}", agent.name)
        };
        self.ends[task] = Some(state);
        self.news.push(Progress::Ended { task, agent: agent.into() });
        if state != AgentState::Done {
            return dependents.into_iter().map(|family| (family, why.clone())).collect();
        }
        for family in dependents {
            self.entries[family].family.waits_for -= 1;
            self.queue_if_ready(family);
        }
        Vec::new()
    }

    fn skip(&mut self, mut families: Vec<(usize, String)>) {
        while let Some((family, why)) = families.pop() {
            if matches!(self.entries[family].phase, Phase::Waiting | Phase::Queued) {
                families.extend(self.end_all(family, &Exit::new(AgentState::Skipped).because(why), None));
            }
        }
    }

    fn close(&mut self, family: usize, exit: &Exit, host: Option<&Peer>) {
        let skipped = self.end_all(family, exit, host);
        self.skip(skipped);
    }

    /// The family is over, and `exit` is the end of each of its tasks that has none.
    fn end_all(&mut self, family: usize, exit: &Exit, host: Option<&Peer>) -> Vec<(usize, String)> {
        self.holds.remove(&family);
        self.budget.release_share(family);
        self.left -= usize::from(std::mem::replace(&mut self.entries[family].phase, Phase::Over) != Phase::Over);
        let tasks = self.entries[family].family.tasks.clone();
        tasks.into_iter().flat_map(|task| self.end(task, self.describe(task, exit.clone(), host))).collect()
    }

    /// An agent of which no leader has spoken.
    fn describe(&self, task: usize, exit: Exit, host: Option<&Peer>) -> AgentInfo {
        let spec = &self.plan.tasks[task].spec;
        let parent =
            spec.parent.as_ref().and_then(|name| self.plan.tasks.iter().position(|task| task.spec.name == *name));
        AgentInfo {
            parent: parent.map(|parent| self.agents[parent]),
            state: exit.state,
            exit: Some(exit),
            host: host.map(|host| host.name.clone()),
            ..AgentInfo::new(self.agents[task], self.id, spec)
        }
    }

    fn check_holds(&mut self, was_deaf: bool) {
        if was_deaf {
            return self.holds.values_mut().for_each(|hold| hold.heard = Instant::now());
        }
        let silent = self.holds.iter().filter(|(_, hold)| hold.heard.elapsed() > self.lost_after);
        silent
            .map(|(family, _)| *family)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|family| self.lose(family, "went silent"));
    }

    /// Nothing more will be heard from the family's host. What has not ended there is offered again, or is lost.
    fn lose(&mut self, family: usize, how: &str) {
        let Some(Hold { host, .. }) = self.holds.remove(&family) else { return };
        self.budget.release_share(family);
        let entry = &mut self.entries[family];
        let ends = || entry.family.tasks.iter().map(|task| (self.ends[*task], &self.plan.tasks[*task]));
        let is_safe = ends().all(|(end, task)| end.map_or(task.repeatable, |state| state == AgentState::Done));
        let unended = ends().find(|(end, _)| end.is_none()).map(|(_, task)| &task.spec.name);
        if let Some(name) = unended.filter(|_| is_safe && entry.attempts < ATTEMPTS && self.halt.is_none()) {
            self.news.push(Progress::Notice(format!("{} {how}, so {name} goes to another host", host.name)));
            entry.phase = Phase::Waiting;
            return self.queue_if_ready(family);
        }
        let remark = if is_safe { "" } else { ", and it is not repeatable" };
        self.close(family, &Exit::new(AgentState::Lost).because(format!("its host {how}{remark}")), Some(&host));
    }

    fn stop(&mut self, halt: Halt) {
        self.halt = Some(halt);
        self.skip((0..self.entries.len()).rev().map(|family| (family, "the run was stopped".into())).collect());
    }
}

async fn publish(bus: Bus, subject: String, offer: Offer) -> Result<()> {
    let stored = bus.store(&subject, bus.seal(&subject, random_id()?, &offer)?, false).await;
    if stored.is_err() {
        // The servers may have come back without their data.
        bus.stream(super::stream()).await?;
    }
    stored
}
