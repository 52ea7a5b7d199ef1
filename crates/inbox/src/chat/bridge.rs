//! Keeps a conversation in step with the inbox, at the service's pace, and brings its answers to the leader.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::{self, File, TryLockError};
use std::path::PathBuf;
use std::time::Duration;
use std::{io, mem};

use askup_client::Approver;
use askup_protocol::{AgentInfo, Destination, Event, GroupId, Response, Selector, Teach, Timestamp};
use tokio::time::{Instant, sleep, sleep_until};

use super::service::{Card, Failure, Incoming, Piece, Service};
use super::thread::{Standing, Thread};
use super::{Report, card};
use crate::view::{self, Change, Inbox};

/// Further groups get their messages as these are answered.
const OPEN_MESSAGES: usize = 25;
const REMEMBERED_ENDINGS: usize = 200;
const QUEUED_REMARKS: usize = 5;
/// Equal requests tend to come together, and a hook may settle one before a phone need ring.
const GATHERING: Duration = Duration::from_millis(300);
/// A message that is posted, or loses its buttons, moves the others. A press this soon afterwards may have been aimed
/// at another message.
const PRESS_INTERVAL: Duration = Duration::from_millis(800);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const HINT: &str =
    "Reply to a request's message with yes, always, or no and a reason. Or send one of those with its code.";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is already connected to this leader, by `askup serve` or another command")]
    AlreadyRunning(&'static str),
    #[error("{0}: {1}")]
    Service(&'static str, Failure),
    #[error("cannot lock {}: {source}", path.display())]
    Lock { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Leader(#[from] askup_client::Error),
}

/// One conversation, as a front end.
pub struct Bridge<'a, S> {
    service: &'a S,
    approver: Approver,
    users: Vec<String>,
    report: Report,
    inbox: Inbox,
    open: Vec<Thread>,
    ended: VecDeque<Thread>,
    /// Groups whose message may be out of date, in the order in which they get their turn.
    stale: VecDeque<GroupId>,
    queued: HashSet<GroupId>,
    remarks: VecDeque<Vec<Piece>>,
    overflowing: bool,
    next_write: Instant,
    write_pause: Duration,
    /// Each user's last press: its message, and when it had been handled.
    last_presses: HashMap<String, (Option<String>, Timestamp)>,
    /// When a post or an edit last moved a message that has buttons.
    last_shift: Option<Timestamp>,
    /// Holds the open threads, so that their messages still work after a restart.
    memory: PathBuf,
    _lock: File,
}

impl<'a, S: Service> Bridge<'a, S> {
    /// Only `users` can answer. It is an error if another bridge to this service runs on the same state directory.
    pub fn new(service: &'a S, approver: Approver, users: Vec<String>, report: Report) -> Result<Self, Error> {
        let memory = approver.state_dir().path().join(S::NAME.to_lowercase()).with_extension("json");
        let path = memory.with_extension("lock");
        let lock =
            match File::create(&path).map_err(TryLockError::Error).and_then(|file| file.try_lock().map(|()| file)) {
                Ok(lock) => lock,
                Err(TryLockError::WouldBlock) => return Err(Error::AlreadyRunning(S::NAME)),
                Err(TryLockError::Error(source)) => return Err(Error::Lock { path, source }),
            };
        // Without its memory the bridge posts anew, and the old buttons answer nothing.
        let saved = fs::read(&memory).ok().and_then(|bytes| serde_json::from_slice::<(String, _)>(&bytes).ok());
        let open = saved.filter(|(conversation, _)| *conversation == service.conversation()).unwrap_or_default().1;
        Ok(Self {
            service,
            approver,
            users,
            report,
            inbox: Inbox::default(),
            open,
            ended: VecDeque::new(),
            stale: VecDeque::new(),
            queued: HashSet::new(),
            remarks: VecDeque::new(),
            overflowing: false,
            next_write: Instant::now(),
            write_pause: Duration::ZERO,
            last_presses: HashMap::new(),
            last_shift: None,
            memory,
            _lock: lock,
        })
    }

    /// Outlasts outages of the leader and of the service. It ends only on an error that waiting cannot cure.
    pub async fn run(mut self) -> Result<(), Error> {
        let mut watch = self.approver.watch();
        while !self.inbox.is_connected() {
            self.observe(watch.next().await?);
        }
        let mut receiving = Box::pin(receive(self.service, self.report));
        loop {
            tokio::select! {
                events = watch.next_batch() => events?.into_iter().for_each(|event| self.observe(event)),
                received = &mut receiving => {
                    for incoming in received? {
                        self.hear(incoming).await;
                    }
                    receiving = Box::pin(receive(self.service, self.report));
                }
                () = sleep_until(self.next_write), if self.has_work() => self.write().await?,
            }
        }
    }

    fn has_work(&self) -> bool {
        !self.stale.is_empty() || !self.remarks.is_empty()
    }

    fn observe(&mut self, event: Event) {
        let is_snapshot = matches!(event, Event::Snapshot(_));
        for change in self.inbox.apply(event) {
            match change {
                // `Connected` refreshes the groups of a snapshot, open messages first.
                Change::Arrived(_) | Change::Updated { .. } if is_snapshot => {}
                Change::Arrived(request) | Change::Updated { request, .. } => self.refresh(request.group),
                Change::Closed { request, decision } => {
                    if let Some(thread) = self.open.iter_mut().find(|thread| thread.group == request.group) {
                        // While the leader was unreachable a request may have been decided, not withdrawn.
                        if !is_snapshot {
                            thread.note_closed(request.ticket, decision.as_deref());
                        }
                        self.refresh(request.group);
                    }
                }
                Change::Agent { previous: Some(previous), agent } if !is_snapshot => {
                    self.note_refusals(&previous, &agent)
                }
                Change::Connected | Change::Disconnected => {
                    let shown: Vec<_> = self.open.iter().map(|thread| thread.group).collect();
                    shown.into_iter().for_each(|group| self.refresh(group));
                    self.refresh_unshown();
                }
                _ => {}
            }
        }
    }

    /// Reports what the sandbox refused an agent that has just ended, since no request of its own may show that.
    fn note_refusals(&mut self, previous: &AgentInfo, agent: &AgentInfo) {
        if agent.state.has_ended() && !previous.state.has_ended() && !agent.progress.sandbox_refusals.is_empty() {
            self.remark(card::describe_ended_agent(agent));
        }
    }

    fn refresh(&mut self, group: GroupId) {
        if !self.has_work() {
            self.next_write = self.next_write.max(Instant::now() + GATHERING);
        }
        if self.queued.insert(group) {
            self.stale.push_back(group);
        }
    }

    /// Gives a turn to as many groups with no message as there is room for.
    fn refresh_unshown(&mut self) {
        let unshown = self.inbox.groups().filter(|group| {
            group.requests().any(|request| request.holder.is_none())
                && self.open.iter().all(|thread| thread.group != group.id())
        });
        let unshown: Vec<_> = unshown.take(OPEN_MESSAGES + 1).map(view::Group::id).collect();
        unshown.into_iter().for_each(|group| self.refresh(group));
    }

    fn remark(&mut self, pieces: Vec<Piece>) {
        if self.remarks.len() < QUEUED_REMARKS && !self.remarks.contains(&pieces) {
            self.remarks.push_back(pieces);
        }
    }

    /// Posts or edits at most one message, and sets the time of the next.
    async fn write(&mut self) -> Result<(), Error> {
        let written = if let Some(pieces) = self.remarks.pop_front() {
            let card = Card { pieces, buttons: Vec::new() };
            let posted = self.service.post(&card).await;
            self.remarks.extend(posted.as_ref().is_err_and(is_passing).then_some(card.pieces));
            // One message alone has no other whose buttons could take the place of its own.
            if self.count_posted_threads() > 1 {
                self.last_shift = Some(Timestamp::now());
            }
            posted.map(drop)
        } else {
            let Some(index) = self.next_thread() else { return Ok(()) };
            self.write_thread(index).await
        };
        let pause = match written {
            Ok(()) => {
                self.write_pause = Duration::ZERO;
                Duration::ZERO
            }
            Err(failure) => pause_after::<S>(failure, &mut self.write_pause, self.report)?,
        };
        self.next_write = Instant::now() + pause.max(self.service.pace());
        Ok(())
    }

    /// The index of the next stale group's thread, which is made if there is room.
    fn next_thread(&mut self) -> Option<usize> {
        while let Some(group) = self.stale.pop_front() {
            self.queued.remove(&group);
            if let Some(index) = self.open.iter().position(|thread| thread.group == group) {
                return Some(index);
            }
            let waiting = self.inbox.group(group).and_then(|group| group.requests().find(|one| one.holder.is_none()));
            match waiting.filter(|_| self.inbox.is_connected()) {
                Some(first) if self.open.len() < OPEN_MESSAGES => {
                    self.open.push(Thread::new(first, |card| self.service.fits(card)));
                    return Some(self.open.len() - 1);
                }
                Some(_) if !mem::replace(&mut self.overflowing, true) => {
                    self.remark(vec![
                        "More requests are waiting. They will follow as those above are answered.".into(),
                    ]);
                }
                _ => {}
            }
        }
        None
    }

    fn count_posted_threads(&self) -> usize {
        self.open.iter().filter(|thread| thread.message.is_some()).count()
    }

    async fn write_thread(&mut self, index: usize) -> Result<(), Failure> {
        let standing = match self.inbox.is_connected() {
            _ if self.users.is_empty() => Standing::NoUsers,
            true => Standing::Open,
            false => Standing::NoLeader,
        };
        let has_other_buttons = self.count_posted_threads() > usize::from(self.open[index].message.is_some());
        let thread = &mut self.open[index];
        let (group, draft) = (thread.group, thread.draft(&self.inbox, standing, |card| self.service.fits(card)));
        let written = match thread.message.clone() {
            Some(message) => self.service.edit(&message, &draft.card).await.map(|()| message),
            None if draft.requests.is_empty() => {
                self.open.remove(index);
                // Others of the group may ask for another reason.
                self.refresh(group);
                return Ok(());
            }
            None => self.service.post(&draft.card).await,
        };
        let over = match &written {
            Ok(message) => {
                if has_other_buttons && (thread.message.is_none() || draft.requests.is_empty()) {
                    self.last_shift = Some(Timestamp::now());
                }
                thread.delivered(&draft, message.clone());
                draft.requests.is_empty()
            }
            Err(failure) if is_passing(failure) => {
                self.refresh(group);
                return written.map(drop);
            }
            Err(_) => true,
        };
        if over {
            let thread = self.open.remove(index);
            self.overflowing &= !self.open.is_empty();
            // What still waits, perhaps because its message was deleted, gets a new one. A refused post is not repeated.
            if thread.message.is_some() {
                self.refresh_unshown();
                self.ended.truncate(REMEMBERED_ENDINGS);
                self.ended.push_front(thread);
            }
        }
        if let Err(error) = self.remember() {
            (self.report)(&format!("cannot write {}: {error}", self.memory.display()));
        }
        written.map(drop)
    }

    fn remember(&self) -> io::Result<()> {
        let draft = self.memory.with_extension("new");
        fs::write(&draft, serde_json::to_vec(&(self.service.conversation(), &self.open))?)?;
        fs::rename(draft, &self.memory)
    }

    async fn hear(&mut self, incoming: Incoming) {
        let listed = self.users.contains(&incoming.user);
        let notice = if listed {
            self.answer(&incoming).await
        } else {
            if incoming.press.is_some() || Words::parse(&incoming.text).is_some() {
                (self.report)(&format!("ignored {} user {}, whom the settings do not list", S::NAME, incoming.user));
            }
            Err("You are not among the users who may answer here.".into())
        };
        match (&incoming.press, notice) {
            (Some(press), Ok(notice) | Err(notice)) => {
                if let Err(failure) = self.service.acknowledge(press, notice.get_text()).await {
                    (self.report)(&format!("{}: {failure}", S::NAME));
                }
                // The second tap of a double tap is received only from now on, however long the first took.
                if listed {
                    self.last_presses.insert(incoming.user, (incoming.message, Timestamp::now()));
                }
            }
            // A typed answer that worked shows in the edited message.
            (None, Err(notice)) if listed => self.remark(vec![notice]),
            (None, _) => {}
        }
    }

    /// Whether `incoming` is the second tap of a double tap, or a tap on a message that has just moved under the finger.
    fn is_misdirected_press(&self, incoming: &Incoming) -> bool {
        let is_recent = |time: &Timestamp| incoming.at.since(*time) < PRESS_INTERVAL;
        let follows_press = (self.last_presses.get(&incoming.user))
            .is_some_and(|(message, time)| *message != incoming.message && is_recent(time));
        incoming.press.is_some() && (follows_press || self.last_shift.as_ref().is_some_and(is_recent))
    }

    /// What to tell the person: `Ok` if the answer decided all that it was for.
    async fn answer(&self, incoming: &Incoming) -> Result<Piece, Piece> {
        let words = Words::parse(&incoming.text).ok_or(HINT)?;
        let mut threads = self.open.iter().chain(&self.ended);
        let (code, after_code) = words.rest.split_once(char::is_whitespace).unwrap_or((words.rest, ""));
        let named = threads.clone().find_map(|thread| Some((thread, thread.edition_named(code)?, after_code.trim())));
        let mut replied_to = || threads.find(|thread| thread.message.is_some() && thread.message == incoming.message);
        let Some((thread, edition, reason)) = named.or_else(|| Some((replied_to()?, u32::MAX, words.rest))) else {
            return Err(
                if incoming.message.is_some() { "That message takes no answers any more." } else { HINT }.into()
            );
        };
        let rules = &thread.subject.rules;
        let mut response = match words.verb {
            Verb::No if reason.is_empty() => Response::deny(),
            Verb::No => Response::deny().with_message(reason),
            _ if !reason.is_empty() => return Err("Nothing was allowed: a yes takes no conditions.".into()),
            _ if !thread.subject.approvable => return Err("That request cannot be approved here.".into()),
            Verb::Always if rules.is_empty() => return Err("That message offers no rule.".into()),
            Verb::Yes | Verb::Always => Response::allow(),
        };
        response.teach =
            (words.verb == Verb::Always).then(|| Teach { rules: Some(rules.clone()), to: Destination::Session });
        let read = thread.read(edition, incoming.at);
        if read.is_empty() {
            return Err(Piece::Plain(format!("Already settled. {}.", thread.ending())));
        }
        if words.verb != Verb::No && self.is_misdirected_press(incoming) {
            return Err("Nothing was allowed: the messages had only just moved. Press again.".into());
        }
        if !self.inbox.is_connected() {
            return Err("The leader cannot be reached. Answer again when it is back.".into());
        }
        let (behavior, via) = (response.behavior, format!("{} user {}", S::NAME, incoming.user));
        let outcome = self.approver.answer(Selector::Shown(read), response.via(via)).await;
        // The leader's reply can quote a request.
        let quote = |text: String| Piece::Code(askup_text::excerpt(&text, 300));
        let outcome = outcome.map_err(|error| quote(error.to_string()))?;
        let notice = quote(view::outcome(behavior, &outcome));
        if outcome.lost.is_empty() { Ok(notice) } else { Err(notice) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verb {
    Yes,
    No,
    Always,
}

/// A short reply: a verb, and then perhaps a code and a reason.
struct Words<'a> {
    verb: Verb,
    rest: &'a str,
}

impl<'a> Words<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (first, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
        // In a group, a bot may hear only replies and commands.
        let verb = match first.trim_start_matches('/').trim_end_matches(['.', ',', '!', ':']).to_lowercase().as_str() {
            "yes" | "y" => Verb::Yes,
            "no" | "n" => Verb::No,
            "always" => Verb::Always,
            _ => return None,
        };
        Some(Self { verb, rest: rest.trim() })
    }
}

fn is_passing(failure: &Failure) -> bool {
    matches!(failure, Failure::Busy(_) | Failure::Unavailable(_))
}

/// How long to wait before the next call. `last` is the pause after the failure before, or zero.
fn pause_after<S: Service>(failure: Failure, last: &mut Duration, report: Report) -> Result<Duration, Error> {
    match failure {
        Failure::Busy(pause) => Ok(pause),
        Failure::Misconfigured(_) => Err(Error::Service(S::NAME, failure)),
        Failure::Unavailable(_) | Failure::Rejected(_) => {
            if last.is_zero() {
                report(&format!("{}: {failure}", S::NAME));
            }
            *last = (*last * 2).clamp(Duration::from_secs(1), LONGEST_PAUSE);
            Ok(*last)
        }
    }
}

async fn receive<S: Service>(service: &S, report: Report) -> Result<Vec<Incoming>, Error> {
    let mut pause = Duration::ZERO;
    loop {
        match service.receive().await {
            Ok(received) => return Ok(received),
            Err(failure) => sleep(pause_after::<S>(failure, &mut pause, report)?).await,
        }
    }
}
