//! Writes a journal as a leader would, judging each call with the real policy.

use std::path::PathBuf;
use std::sync::Arc;

use askup_audit::History;
use askup_mailbox::{Batch, Mailbox, Options};
use askup_policy::{Disk, Judge, Places, Store};
use askup_protocol::record::{Asker, Record, Request, Route};
use askup_protocol::{Behavior, ClientId, Decider, Decision, Digest, Ticket, Timestamp};
use askup_terms::{Call, Context, Mode, Ruling, Scope};
use tempfile::TempDir;

pub struct Scribe {
    pub root: TempDir,
    pub store: Store,
    pub records: Vec<Record>,
    pub now: Timestamp,
    pub asker: Arc<Asker>,
    context: Arc<Context>,
    judge: Arc<Judge>,
    posted: u64,
}

pub fn by_person(behavior: Behavior) -> Decision {
    Decision::new(behavior, Decider::Person, "the person, at the command line")
}

impl Scribe {
    pub fn new() -> Self {
        let root = tempfile::Builder::new().prefix("askup-").tempdir().unwrap();
        let dir = root.path().join("project");
        std::fs::create_dir_all(dir.join(".git")).unwrap();
        let store = Store::new(Places::in_home(&root.path().join("home")));
        let context = Arc::new(Context::single(Scope { dir: dir.clone(), ..Scope::default() }, None));
        let asker =
            Arc::new(Asker { name: "lint".into(), agent: None, run: None, dir, coordinator: false, headless: false });
        let judge = store.judge(&context).unwrap();
        Self { root, store, records: Vec::new(), now: Timestamp(1_000_000), asker, context, judge, posted: 0 }
    }

    pub fn project(&self) -> PathBuf {
        self.root.path().join("project")
    }

    pub fn mailbox(&self) -> PathBuf {
        self.root.path().join("mailbox")
    }

    pub fn file(&self, name: &str, text: impl ToString) -> PathBuf {
        let path = self.root.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text.to_string()).unwrap();
        path
    }

    pub fn scope(&self, settings: &[PathBuf]) -> Scope {
        Scope { dir: self.project(), settings: settings.into(), layers: Vec::new() }
    }

    pub fn work_in(&mut self, context: Context) {
        self.judge = self.store.judge(&context).unwrap();
        self.context = Arc::new(context);
    }

    pub fn work_under(&mut self, settings: &[PathBuf], mode: Mode) {
        self.work_in(Context::single(self.scope(settings), Some(mode)));
    }

    pub fn shell(&self, command: &str) -> Call {
        Call::shell(command, self.project())
    }

    pub fn edit(&self, path: &str) -> Call {
        let input = serde_json::json!({ "file_path": self.project().join(path), "old_string": "a", "new_string": "b" });
        Call::new("Edit", input.into(), self.project())
    }

    /// Posts a call. Returns its ticket if the policy leaves it to the person.
    pub fn post(&mut self, call: Call) -> Option<Ticket> {
        self.posted += 1;
        let ticket = Ticket::local(self.posted);
        let verdict = self.judge.evaluate(&call, &call.parse().unwrap(), &Disk);
        let request = Arc::new(Request {
            ticket,
            client: ClientId(u128::MAX),
            seq: ticket.number,
            id: format!("r{}", ticket.number),
            asker: self.asker.clone(),
            subagent: None,
            call,
            spawn: None,
            posted_at: self.now,
            deadline: None,
            has_transcript: false,
        });
        let (ruling, reason) = (verdict.ruling, verdict.reason);
        self.records.push(Record::Posted { request, context: self.context.clone(), ruling, reason: reason.clone() });
        match ruling {
            Ruling::Allow => self.decide(ticket, Decision::new(Behavior::Allow, Decider::Policy, reason)),
            Ruling::Deny => self.decide(ticket, Decision::new(Behavior::Deny, Decider::Policy, reason)),
            Ruling::Ask => {
                let why = "sent to the inbox".into();
                self.records.push(Record::Routed(Route { ticket, at: self.now, holder: None, opened: false, why }));
            }
        }
        (ruling == Ruling::Ask).then_some(ticket)
    }

    pub fn decide(&mut self, ticket: Ticket, decision: Decision) {
        let (client, seq, decision) = (ClientId(u128::MAX), ticket.number, Arc::new(decision));
        self.records.push(Record::Decided { ticket, client, seq, digest: Digest(u128::MAX), decision, at: self.now });
        self.records.push(Record::Delivered(vec![(client, seq)]));
    }

    /// Posts a call, and has the person answer it if they are asked. Says whether they were.
    pub fn answer(&mut self, call: Call, behavior: Behavior) -> bool {
        self.post(call).map(|ticket| self.decide(ticket, by_person(behavior))).is_some()
    }

    pub fn write(&mut self, options: Options) {
        let (mailbox, _) = Mailbox::open(self.mailbox(), options).unwrap();
        for records in std::mem::take(&mut self.records).chunks(50) {
            mailbox.commit(Batch { records: records.into(), ..Batch::default() });
        }
    }

    /// Writes what has been posted, in small segments.
    pub fn history(&mut self) -> History {
        self.write(Options { segment_bytes: 8 << 10, ..Options::default() });
        History::open(self.mailbox()).unwrap()
    }
}
