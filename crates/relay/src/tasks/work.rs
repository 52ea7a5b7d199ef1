//! Runs one family on this host, and reports on it to its run.

use std::collections::HashSet;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use askup_client::{Approver, Builder, Watch};
use askup_policy::{Disk, Places, Store};
use askup_protocol::{AgentId, AgentState, Call, Context, Event, Launch, Op, Reply, Scope, command_line};
use askup_swarm::{Halt, Plan, Progress, Run, Task};
use askup_worktree::{MAX_PACK_BYTES, WorktreeReport, WorktreeState};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, watch};
use tokio::time::{sleep, timeout};

use super::join::Joined;
use super::{Assignment, Claim, End, Order, Report, Word, branches, move_paths};
use crate::bus::PAUSE;
use crate::call::Line;
use crate::error::{Error, Result};
use crate::listing::weight;

/// A host with nothing to report says so this often.
const BEAT: Duration = Duration::from_secs(1);
const REPORT_PATIENCE: Duration = Duration::from_secs(10);
/// With this much news waiting, the agents' output waits too; or, while the run cannot be reached, is only logged.
const WAITING_BYTES: usize = 4 << 20;
/// How long a result is kept for a run that does not reply although NATS does.
const KEPT: Duration = Duration::from_mins(10);
/// How long the leader's last events, or the last report of a host that is leaving, may take.
const LAST_WORDS: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Outbox {
    report: Report,
    bytes: usize,
    is_cut_off: bool,
    has_dropped_output: bool,
}

struct Work {
    joined: Arc<Joined>,
    outbox: Mutex<Outbox>,
    filled: Notify,
    emptied: Notify,
    /// What the run has ordered.
    halt: watch::Sender<Option<Halt>>,
}

pub(super) async fn carry_out(
    joined: Arc<Joined>,
    line: Line,
    claim: Claim,
    assignment: Assignment,
    slot: OwnedSemaphorePermit,
) {
    let mut leaving = joined.halt.clone();
    let (outbox, filled, emptied, halt) = Default::default();
    let work = Work { joined, outbox, filled, emptied, halt };
    let (mut running, mut reporting) = (pin!(work.run(assignment)), pin!(work.report(&line, claim)));
    let ran = tokio::select! {
        ran = &mut running => ran,
        // The run has disowned the task, and nobody will hear of its end.
        () = &mut reporting => return drop(running.await),
    };
    drop(slot);
    let refusal =
        ran.err().inspect(|error| work.joined.notices.say(format!("refused a task of {}: {error}", line.callee.name)));
    work.outbox.lock().report.end = Some(refusal.map_or(End::Over, |error| End::Refused(error.to_string())));
    work.filled.notify_one();
    let left = async {
        drop(leaving.wait_for(Option::is_some).await);
        sleep(LAST_WORDS).await;
    };
    tokio::select! {
        () = reporting => {}
        () = left => {}
    }
}

impl Work {
    async fn run(&self, Assignment { plan, known_commits }: Assignment) -> Result<()> {
        let (mut ordered, mut leaving) = (self.halt.subscribe(), self.joined.halt.clone());
        let (mut run, mut watch) = self.start(plan).await?;
        self.outbox.lock().report.agents = run.agents().into();
        let (stopper, mut unended) = (run.stopper(), run.agents().iter().copied().collect());
        let mut is_watching = true;
        loop {
            let has_room = self.has_room();
            tokio::select! {
                progress = run.next(), if has_room => match progress {
                    // What a host gives up has not failed: its run decides whether it is lost or starts again.
                    Some(Progress::Ended { agent, .. }) if leaving.borrow().is_some() && agent.state != AgentState::Done => {}
                    Some(Progress::Work { task, work }) => self.post_work(task, &work, &known_commits).await,
                    Some(progress) => self.post(progress),
                    None => break,
                },
                () = self.emptied.notified(), if !has_room => {}
                event = watch.next(), if is_watching => match event {
                    Ok(event) => self.post_event(&run, &mut unended, event),
                    Err(_) => is_watching = false,
                },
                Ok(()) = ordered.changed() => ordered.borrow().iter().for_each(|halt| stopper.halt(*halt)),
                Ok(()) = leaving.changed() => leaving.borrow().iter().for_each(|halt| stopper.halt(*halt)),
            }
        }
        let last_events = async {
            while !unended.is_empty()
                && let Ok(event) = watch.next().await
            {
                self.post_event(&run, &mut unended, event);
            }
        };
        drop(timeout(LAST_WORDS, last_events).await);
        Ok(())
    }

    async fn start(&self, mut plan: Plan) -> Result<(Run, Watch)> {
        let Joined { leader, terms, .. } = &*self.joined;
        move_paths(&mut plan, Path::new(""), &terms.dir);
        let (run, own) = (&mut plan.run, terms.policy.clone());
        run.settings.extend(own.settings);
        run.layers.extend(own.layers);
        (run.mode, run.allow_bypass) = (run.mode.or(own.mode), own.allow_bypass);
        let client = Approver::builder().state_dir(leader.host().state_dir().clone()).patience(super::LOST_AFTER);
        for task in plan.tasks.iter().filter(|task| !task.done_before) {
            self.check(client.clone(), task).await?;
        }
        let mut watch = client.connect_approver().await?.watch_everything();
        watch.next().await?;
        Ok((Run::start(leader, plan).await?, watch))
    }

    /// An agent's own command line, with its `setup` and `verify`, is subject to this host's deny rules, as is all that it then asks for.
    async fn check(&self, client: Builder, Task { spec, options, .. }: &Task) -> Result<()> {
        if !spec.dir.is_dir() {
            return Err(Error::Invalid(format!("{} is not a directory; see `askup join --dir`", spec.dir.display())));
        }
        let (Launch::Command(command) | Launch::Vendor { command, .. }) = &spec.launch else {
            return Err(Error::Invalid(format!("{} has no command", spec.name)));
        };
        let worktree_commands =
            options.worktree.iter().flat_map(|worktree| [&worktree.setup, &worktree.verify]).flatten();
        let lines: Vec<_> = (!command.is_empty())
            .then(|| command_line(command))
            .into_iter()
            .chain(worktree_commands.cloned())
            .collect();
        let own = &self.joined.terms.policy;
        let Reply::Context(of_leader) = client.dir(&spec.dir).connect().await?.call(Op::Context).await? else {
            return Err(askup_client::Error::Unexpected.into());
        };
        let of_flags = Context::single(
            Scope { dir: spec.dir.clone(), settings: own.settings.clone(), layers: own.layers.clone() },
            None,
        );
        let store = Store::new(Places::from_env());
        for call in lines.iter().map(|line| Call::shell(line, &spec.dir)) {
            let tool_call = call.parse().map_err(|error| Error::Invalid(error.to_string()))?;
            for context in [&*of_leader, &of_flags] {
                if let Some(rule) = store.judge(context)?.evaluate(&call, &tool_call, &Disk).deny_rule() {
                    return Err(Error::Invalid(format!("the command of {} is denied by {rule}", spec.name)));
                }
            }
        }
        Ok(())
    }

    /// Sends unmerged work to the run. The worktree stays on this host, so a failure loses nothing.
    async fn post_work(&self, task: usize, report: &WorktreeReport, known_commits: &[String]) {
        if report.state != WorktreeState::Unmerged {
            return;
        }
        let result =
            branches::pack_work(self.joined.leader.host().state_dir(), report, known_commits).await.and_then(|work| {
                let outbox = &mut *self.outbox.lock();
                if outbox.bytes + work.byte_count() > MAX_PACK_BYTES as usize + 4 * WAITING_BYTES {
                    return Err(Error::Invalid("too much is already waiting to be sent".into()));
                }
                outbox.bytes += work.byte_count();
                outbox.report.packs.push((task, work));
                self.filled.notify_one();
                Ok(())
            });
        if let Err(error) = result {
            let WorktreeReport { agent, branch, .. } = report;
            self.post(Progress::Notice(format!(
                "cannot send the work of {agent}: {error}; it is on the branch {branch} there"
            )));
        }
    }

    fn has_room(&self) -> bool {
        let outbox = self.outbox.lock();
        outbox.bytes < WAITING_BYTES || outbox.is_cut_off
    }

    fn post_event(&self, run: &Run, unended: &mut HashSet<AgentId>, event: Event) {
        let is_wanted = match &event {
            Event::Snapshot(snapshot) => {
                let agents = snapshot.agents.iter().cloned().map(Event::Agent);
                let events = agents.chain(snapshot.pending.iter().cloned().map(Event::Pending));
                return events.for_each(|event| self.post_event(run, unended, event));
            }
            Event::Pending(request) => request.run == Some(run.id()),
            Event::Settled(settled) => settled.run == Some(run.id()),
            // The end of a declared agent comes from the run, after its output.
            Event::Agent(agent) if agent.run == run.id() && agent.state.has_ended() => {
                !unended.remove(&agent.id) && !run.agents().contains(&agent.id)
            }
            _ => false,
        };
        if is_wanted {
            self.post(Progress::Event(event));
        }
    }

    fn post(&self, mut progress: Progress) {
        let outbox = &mut *self.outbox.lock();
        let bytes = match &progress {
            Progress::Output { bytes, .. } => bytes.len() + size_of::<Progress>(),
            Progress::Event(event) => weight(event),
            _ => 0,
        };
        let limit = if outbox.is_cut_off { WAITING_BYTES } else { 4 * WAITING_BYTES };
        if bytes > 0 && outbox.bytes >= limit {
            if std::mem::replace(&mut outbox.has_dropped_output, true) {
                return;
            }
            progress = Progress::Notice("some output could not be sent; `askup logs` there has all of it".into());
        }
        outbox.bytes += bytes;
        outbox.report.news.push(progress);
        self.filled.notify_one();
    }

    /// Returns once the end has been reported, or the run wants to hear no more.
    async fn report(&self, line: &Line, claim: Claim) {
        for number in 0.. {
            drop(timeout(BEAT, self.filled.notified()).await);
            let report = {
                let outbox = &mut *self.outbox.lock();
                let (agents, Report { news, packs, end, .. }) = (outbox.report.agents.clone(), &mut outbox.report);
                outbox.bytes = 0;
                Report { number, agents, news: std::mem::take(news), packs: std::mem::take(packs), end: end.take() }
            };
            self.emptied.notify_one();
            let is_last = report.end.is_some();
            match self.deliver(line, &Word::Report(claim, report)).await {
                _ if is_last => return,
                Some(Order::Halt(halt)) => drop(self.halt.send_if_modified(|known| known.replace(halt) != Some(halt))),
                Some(Order::GoOn | Order::Take(_)) => {}
                Some(Order::Leave) => {
                    self.joined
                        .notices
                        .say(format!("{} has given a task up as lost, so it is ended here", line.callee.name));
                    self.halt.send_replace(Some(Halt::Stop));
                    return self.set_cut_off(true);
                }
                None => return,
            }
        }
    }

    /// Tries for as long as agents are at work, and then until the run must be taken for dead.
    async fn deliver(&self, line: &Line, word: &Word) -> Option<Order> {
        let mut since = Instant::now();
        while since.elapsed() < KEPT {
            if let Ok(order) = line.call(word, REPORT_PATIENCE).await {
                self.set_cut_off(false);
                return Some(order);
            }
            self.set_cut_off(true);
            let is_over =
                matches!(word, Word::Report(_, Report { end: Some(_), .. })) || self.outbox.lock().report.end.is_some();
            if !is_over || !self.joined.bus.is_connected() {
                since = Instant::now();
            }
            sleep(2 * PAUSE).await;
        }
        None
    }

    fn set_cut_off(&self, is_cut_off: bool) {
        self.outbox.lock().is_cut_off = is_cut_off;
        self.emptied.notify_one();
    }
}
