//! One group's message: what it has shown and when, and so which requests an answer to it is for.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use askup_protocol::{Decision, Digest, GroupId, Pending, Ticket, Timestamp};
use serde::{Deserialize, Serialize};

use super::card::{self, Subject};
use super::service::{Button, Card, Piece};
use crate::view::{self, Inbox};

/// A request that an edit added this shortly before an answer was not read, and the answer leaves it out.
const READING_TIME: Duration = Duration::from_secs(2);
/// Requests in further directories wait for the group's next message.
const DIRECTORIES: usize = 20;
/// More than the longest footer, or the outcome that replaces it and the heading.
const FOOTER_ROOM: usize = 150;
const MAX_REFUSALS: usize = 10;
const CODE_LETTERS: &[u8] = b"bcdfghjkmnpqrstvwxz";
const CODE_LENGTH: usize = 5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Thread {
    pub group: GroupId,
    /// `None` until it is posted.
    pub message: Option<String>,
    pub subject: Subject,
    /// The reason that it gives. Requests that ask for another wait for the group's next message.
    ground: String,
    /// Random, so that an old button or a slip of the finger names no other message.
    code: String,
    /// Rises whenever the message is to show more requests. Buttons and typed codes carry it.
    edition: u32,
    members: BTreeMap<Ticket, Member>,
    ending: Ending,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Member {
    digest: Digest,
    edition: u32,
    /// From when on an answer covers it.
    read_at: Timestamp,
}

/// What became of the requests that a message showed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Ending {
    allowed: usize,
    denied: usize,
    withdrawn: usize,
    last_reason: Option<String>,
}

/// The message as it should be now.
pub(super) struct Draft {
    pub card: Card,
    /// The requests that it shows. With none, the thread is over.
    pub requests: Vec<Arc<Pending>>,
}

/// Whether the message can take answers now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Open,
    NoLeader,
    NoUsers,
}

impl Thread {
    pub fn new(first: &Arc<Pending>, fits: impl Fn(&Card) -> bool) -> Self {
        let letter = |_| char::from(CODE_LETTERS[fastrand::usize(..CODE_LETTERS.len())]);
        let subject = Subject::of(first, |subject| has_room(&[first], subject, &fits));
        Self {
            group: first.group,
            message: None,
            subject,
            ground: format_ground(first),
            code: (0..CODE_LENGTH).map(letter).collect(),
            edition: 0,
            members: BTreeMap::new(),
            ending: Ending::default(),
        }
    }

    /// The edition that `word` names, if it is this thread's code.
    pub fn edition_named(&self, word: &str) -> Option<u32> {
        word.to_ascii_lowercase().strip_prefix(&self.code)?.parse().ok()
    }

    /// The requests that someone who answered this edition at this time had read.
    pub fn read(&self, edition: u32, at: Timestamp) -> Vec<(Ticket, Digest)> {
        let read = self.members.iter().filter(|(_, member)| member.edition <= edition && member.read_at <= at);
        read.map(|(ticket, member)| (*ticket, member.digest)).collect()
    }

    pub fn note_closed(&mut self, ticket: Ticket, decision: Option<&Decision>) {
        if !self.members.contains_key(&ticket) {
            return;
        }
        match decision {
            Some(decision) if decision.is_allow() => self.ending.allowed += 1,
            Some(_) => self.ending.denied += 1,
            None => self.ending.withdrawn += 1,
        }
        if let Some(decision) = decision {
            // A reason may quote the call, and with it a secret that the message hides.
            let quotable = self.subject.approvable;
            let reason = if quotable { card::brief(&decision.reason, 300) } else { format!("by {}", decision.by) };
            self.ending.last_reason = Some(reason);
        }
    }

    /// "Allowed 2 requests".
    pub fn ending(&self) -> String {
        let Ending { allowed, denied, withdrawn, .. } = self.ending;
        let counts = [("✅ Allowed", allowed), ("⛔ Denied", denied), ("Withdrawn:", withdrawn)];
        let counts = counts.into_iter().filter(|(_, count)| *count > 0);
        let parts: Vec<_> = counts.map(|(verb, count)| format!("{verb} {}", view::count(count, "request"))).collect();
        if parts.is_empty() { "No longer waiting".into() } else { parts.join(", ") }
    }

    pub fn draft(&mut self, inbox: &Inbox, standing: Standing, fits: impl Fn(&Card) -> bool) -> Draft {
        let waiting = inbox.group(self.group).into_iter().flat_map(|group| group.requests());
        let (mut requests, newcomers): (Vec<_>, Vec<_>) = waiting.partition(|request| self.shows(request));
        // Once all that it showed is over, a newcomer gets a message of its own, which rings.
        if !requests.is_empty() || self.message.is_none() {
            self.admit(&mut requests, newcomers, &fits);
        }
        let mut card = if requests.is_empty() { self.closed_card() } else { self.open_card(&requests, standing) };
        let overlaps = requests.first().map(|first| inbox.list_overlaps(first.ticket)).unwrap_or_default();
        let agents = requests.iter().filter_map(|request| inbox.agents().get(request.agent_id?));
        let refusals: BTreeSet<String> = agents.flat_map(|agent| card::list_refusals(agent)).collect();
        for warning in overlaps.iter().chain(refusals.iter().take(MAX_REFUSALS)) {
            let mut extended = card.clone();
            let footer_index = extended.pieces.len() - 1;
            extended.pieces.splice(footer_index..footer_index, card::format_warning(warning));
            if fits(&extended) {
                card = extended;
            }
        }
        Draft { card, requests: requests.into_iter().cloned().collect() }
    }

    /// Records that the service has taken `draft`.
    pub fn delivered(&mut self, draft: &Draft, message: String) {
        let is_edit = self.message.replace(message).is_some();
        let read_at = if is_edit { Timestamp::now() + READING_TIME } else { Timestamp(0) };
        let member = |request: &Arc<Pending>| {
            let known = self.members.get(&request.ticket).filter(|_| self.shows(request)).copied();
            (request.ticket, known.unwrap_or(Member { digest: request.digest, edition: self.edition, read_at }))
        };
        self.members = draft.requests.iter().map(member).collect();
    }

    fn shows(&self, request: &Pending) -> bool {
        self.members.get(&request.ticket).is_some_and(|member| member.digest == request.digest)
    }

    /// Adds the newcomers that wait for a person, as far as the message has room for their directories.
    fn admit<'a>(
        &mut self,
        requests: &mut Vec<&'a Arc<Pending>>,
        newcomers: Vec<&'a Arc<Pending>>,
        fits: impl Fn(&Card) -> bool,
    ) {
        let place = |request: &'a Pending| (&request.host, &request.call.cwd);
        let mut directories: HashSet<_> = requests.iter().map(|request| place(request)).collect();
        let (before, mut full) = (requests.len(), false);
        for request in newcomers.into_iter().filter(|one| one.holder.is_none() && format_ground(one) == self.ground) {
            requests.push(request);
            if !directories.contains(&place(request)) {
                full = full || directories.len() >= DIRECTORIES || !has_room(requests, &self.subject, &fits);
                if full {
                    requests.pop();
                } else {
                    directories.insert(place(request));
                }
            }
        }
        self.edition += u32::from(requests.len() > before);
    }

    fn open_card(&self, requests: &[&Arc<Pending>], standing: Standing) -> Card {
        let Subject { pieces, approvable, rules } = &self.subject;
        let code = format!("{}{}", self.code, self.edition);
        let mut card = Card { pieces: [&card::heading(requests, *approvable), &pieces[..]].concat(), buttons: vec![] };
        let footer = match standing {
            Standing::NoLeader => "⚠ The leader cannot be reached. This message will catch up when it is back.".into(),
            Standing::NoUsers => "Nobody can answer here, since the settings list no user ids.".into(),
            Standing::Open if *approvable => format!("Reply yes or no, or send: yes {code}"),
            Standing::Open => format!("To deny it, reply no, or send: no {code}"),
        };
        card.pieces.push(Piece::Plain(format!("\n\n{footer}")));
        let buttons = [("Allow", "yes", *approvable), ("Deny", "no", true), ("Always", "always", !rules.is_empty())];
        for (label, word, _) in buttons.into_iter().filter(|(.., offered)| *offered && standing != Standing::NoUsers) {
            card.buttons.push(Button { label: label.into(), reply: format!("{word} {code}") });
        }
        card
    }

    fn closed_card(&self) -> Card {
        let mut pieces = vec![Piece::Strong(self.ending()), Piece::Plain("\n".into())];
        if let Some(reason) = &self.ending.last_reason {
            pieces.extend([Piece::Code(reason.clone()), Piece::Plain("\n".into())]);
        }
        let call = self.subject.pieces.iter().position(|piece| matches!(piece, Piece::Block(_)));
        pieces.extend(self.subject.pieces.iter().take(call.map_or(0, |index| index + 1)).cloned());
        Card { pieces, buttons: Vec::new() }
    }
}

/// Returns what requests must have in common to share a message: their reason, and what they do outside the sandbox.
fn format_ground(request: &Pending) -> String {
    view::ground(request) + &view::list_host_warnings(request).concat()
}

/// Whether a message for `requests` fits, with any footer and whoever else joins them in their directories.
fn has_room(requests: &[&Arc<Pending>], subject: &Subject, fits: impl Fn(&Card) -> bool) -> bool {
    let spare = vec![Piece::Plain(" ".repeat(FOOTER_ROOM + card::NAMES_ROOM))];
    let pieces = [card::heading(requests, subject.approvable), subject.pieces.clone(), spare].concat();
    fits(&Card { pieces, buttons: Vec::new() })
}

#[cfg(test)]
mod tests {
    use askup_protocol::{AgentState, Behavior, Call, Decider, Event, SandboxRefusal};

    use super::*;
    use crate::chat::{Service, Telegram};
    use crate::view::samples;

    fn fits(card: &Card) -> bool {
        Telegram::new("1:a", 1, None).unwrap().fits(card)
    }

    fn arrive(inbox: &mut Inbox, number: u64, command: &str, directory: &str) -> Arc<Pending> {
        let call = Call::shell(command, directory);
        let agent = format!("{number}{}", "e\u{301}\u{302}\u{303}𝔸".repeat(20));
        let request = Arc::new(Pending { digest: Digest::of(&call), call, ..samples::shell(number, &agent, command) });
        inbox.apply(Event::Pending(Arc::clone(&request)));
        request
    }

    fn deliver(thread: &mut Thread, inbox: &Inbox) -> Draft {
        let draft = thread.draft(inbox, Standing::NoLeader, fits);
        assert!(fits(&draft.card), "{:?}", draft.card);
        thread.delivered(&draft, "1".into());
        draft
    }

    #[test]
    fn an_answer_leaves_out_later_editions_and_what_there_was_no_time_to_read() {
        let mut inbox = Inbox::default();
        let mut thread = Thread::new(&arrive(&mut inbox, 1, "make", "/a"), fits);
        deliver(&mut thread, &inbox);
        let before_edit = Timestamp::now();
        arrive(&mut inbox, 2, "make", "/b");
        deliver(&mut thread, &inbox);
        let later = Timestamp::now() + READING_TIME;
        assert_eq!(
            [(1, later), (2, before_edit), (2, later)].map(|(edition, at)| thread.read(edition, at).len()),
            [1, 1, 2]
        );
    }

    #[test]
    fn boundary_requests_have_their_cards_and_can_be_approved() {
        let (mut inbox, requests) = (Inbox::default(), samples::create_boundary_requests().map(Arc::new));
        requests.iter().for_each(|request| drop(inbox.apply(Event::Pending(Arc::clone(request)))));
        for (request, texts) in requests.iter().zip(samples::BOUNDARY_CARD_TEXTS) {
            let mut thread = Thread::new(request, fits);
            let card = format!("{:?}", deliver(&mut thread, &inbox).card);
            assert!(thread.subject.approvable && texts.iter().all(|text| card.contains(text)), "{card}");
        }
    }

    #[test]
    fn a_merge_is_approvable_only_if_all_its_files_are_listed() {
        for (file_count, is_approvable) in [(40, true), (101, false)] {
            let files: Vec<String> = (1..=file_count).map(|number| format!("f{number}.rs")).collect();
            let input = serde_json::json!({ "branch": "b", "commit": "9f2c", "into": "main", "files": files });
            let subject = Thread::new(&samples::call(1, "a", "Merge", input).into(), fits).subject;
            let is_listed = format!("{subject:?}").contains(&format!("f{file_count}.rs"));
            assert_eq!((subject.approvable, is_listed), (is_approvable, is_approvable));
        }
    }

    #[test]
    fn a_message_shows_what_the_sandbox_refused_its_agent() {
        let mut agent = Arc::unwrap_or_clone(samples::agent(7, "fix", None, AgentState::Running));
        agent.progress.sandbox_refusals.push(SandboxRefusal::Host("mirror.test".into()));
        let request = Arc::new(Pending { agent_id: Some(agent.id), ..samples::shell(1, "fix", "make") });
        let mut inbox = Inbox::default();
        inbox.apply(Event::Agent(agent.into()));
        inbox.apply(Event::Pending(Arc::clone(&request)));
        let card = deliver(&mut Thread::new(&request, fits), &inbox).card;
        assert!(card.pieces.contains(&Piece::Code("The sandbox refused the host mirror.test".into())), "{card:?}");
    }

    #[test]
    fn a_request_that_asks_for_another_reason_does_not_join_a_message() {
        let mut inbox = Inbox::default();
        let mut thread = Thread::new(&arrive(&mut inbox, 1, "make", "/a"), fits);
        let guarded = Pending { reason: "it matches an ask rule".into(), ..samples::shell(2, "b", "make") };
        inbox.apply(Event::Pending(guarded.into()));
        assert_eq!((inbox.groups().len(), deliver(&mut thread, &inbox).requests.len()), (1, 1));
    }

    #[test]
    fn a_message_always_fits_and_names_the_directory_of_all_that_it_covers() {
        for (length, depth) in (0..4400).step_by(275).flat_map(|length| [(length, 1), (length, 150), (length, 2000)]) {
            let (mut inbox, command) = (Inbox::default(), format!("make all {}", "x".repeat(length)));
            let directory = |number| format!("/{number}{}", "/d".repeat(depth));
            let mut thread = Thread::new(&arrive(&mut inbox, 1, &command, &directory(1)), fits);
            for number in 2..40 {
                arrive(&mut inbox, number, &command, &directory(if number < 30 { number } else { 1 }));
            }
            let draft = deliver(&mut thread, &inbox);
            let is_named = |request: &Arc<Pending>| draft.card.pieces.contains(&Piece::Code(view::directory(request)));
            assert!(!draft.requests.is_empty());
            assert!(!thread.subject.approvable || draft.requests.iter().all(is_named));
            assert!(thread.subject.approvable || length + 2 * depth > 2500);

            let decision = Decision::new(Behavior::Deny, Decider::Hook, "e\u{301}\u{302}\u{303}".repeat(900));
            for request in draft.requests {
                inbox.apply(Event::Closed { ticket: request.ticket, decision: None });
                thread.note_closed(request.ticket, Some(&decision));
            }
            assert!(deliver(&mut thread, &inbox).card.buttons.is_empty());
        }
    }
}
