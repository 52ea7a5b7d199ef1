//! The requests that have no decision yet. Whoever removes one from [`Requests`] decides it, and nobody else can.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use askup_hooks::Decided;
use askup_policy::{Description, Verdict};
use askup_protocol::record::{Address, Asker, Request};
use askup_protocol::{AgentId, Behavior, Code, Decision, Digest, Fault, GroupId, LeaseHolder, Ruling, Ticket, limits};
use foldhash::HashMap;
use tracing::Span;

use super::get_address;
use crate::machine::query::Evaluation;
use crate::machine::{Callback, JobId, refuse};

/// One automatic decider's turn with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    PreToolHooks,
    /// Deny and ask descriptions, which come before any allow.
    Screen,
    Classify,
    RequestHooks,
    /// Allow descriptions.
    Describe,
    /// The classifier has denied, and the `PermissionDenied` hooks are running.
    DeniedHooks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StageState {
    #[default]
    Due,
    AwaitingTranscript,
    Running(JobId),
    /// A hook's allow waits for its edit to be checked or its updates to be saved.
    Applying,
    Done,
}

pub struct OpenRequest {
    pub request: Arc<Request>,
    pub digest: Digest,
    pub group: GroupId,
    pub evaluation: Arc<Evaluation>,
    /// The policy has changed since `evaluation`, and a new one is in flight. Nothing may allow the request meanwhile.
    pub is_stale: bool,
    /// An answer with this behavior is saving its rules, which must not settle the request before the answer does.
    pub reservation: Option<Behavior>,
    /// Callbacks that run when `is_stale`, `reservation` or the `PreToolUse` stage changes, or the request ends.
    pub observers: Vec<Callback>,
    /// It is in the inbox, so hooks and the classifier no longer have it to themselves.
    pub is_shown: bool,
    pub holder: Option<AgentId>,
    /// A person has opened it, so no hook or model may approve it.
    pub is_opened: bool,
    pub lease_holder: LeaseHolder,
    pub notes: Vec<String>,
    pub stages: [StageState; 6],
    /// Why the classifier or a description sent it to the person. A new verdict clears it.
    pub escalation_reason: Option<String>,
    /// Why a `PreToolUse` hook sent it to the person.
    pub hook_objection: Option<String>,
    /// A `PreToolUse` hook's allow, until the deny and ask descriptions are checked.
    pub hook_approval: Option<Box<Decided>>,
    /// The classifier's deny, while the `PermissionDenied` hooks run.
    pub pending_denial: Option<Box<Decision>>,
    pub span: Span,
}

impl OpenRequest {
    pub fn new(request: Arc<Request>, evaluation: Arc<Evaluation>) -> Self {
        Self {
            digest: evaluation.digest,
            group: evaluation.group.unwrap_or_else(|| crate::group::compute_group(&request.call, &request.asker.dir)),
            span: Self::create_span(&request),
            request,
            evaluation,
            is_stale: false,
            reservation: None,
            observers: Vec::new(),
            is_shown: false,
            holder: None,
            is_opened: false,
            lease_holder: LeaseHolder::Client,
            notes: Vec::new(),
            stages: Default::default(),
            escalation_reason: None,
            hook_objection: None,
            hook_approval: None,
            pending_denial: None,
        }
    }

    pub fn create_span(request: &Request) -> Span {
        tracing::info_span!("request", ticket = %request.ticket, agent = request.asker.name, tool = request.call.tool)
    }

    pub fn verdict(&self) -> &Verdict {
        &self.evaluation.verdict
    }

    pub fn get_stage(&self, stage: Stage) -> StageState {
        self.stages[stage as usize]
    }

    /// Returns the stage's earlier state.
    pub fn set_stage(&mut self, stage: Stage, state: StageState) -> StageState {
        std::mem::replace(&mut self.stages[stage as usize], state)
    }

    /// Returns whether automatic deciders must wait before they act on it.
    pub fn is_suspended(&self) -> bool {
        self.is_stale || self.reservation.is_some()
    }

    /// Returns whether an allow must wait for a new evaluation or for the `PreToolUse` hooks.
    pub fn is_unchecked(&self) -> bool {
        self.is_stale || matches!(self.get_stage(Stage::PreToolHooks), StageState::Running(_))
    }

    /// Returns why the request is for the person, whatever the verdict says.
    pub fn get_person_reason(&self) -> Option<&String> {
        self.hook_objection.as_ref().or(self.escalation_reason.as_ref())
    }

    pub fn get_reason(&self) -> &String {
        self.get_person_reason().unwrap_or(&self.verdict().reason)
    }

    /// What auto mode's model has not allowed, and what has yet to pass a description, is not for an agent either.
    pub fn is_person_only(&self) -> bool {
        let verdict = self.verdict();
        verdict.ruling == Ruling::Ask && !verdict.is_open()
            || verdict.to_classifier
            || self.is_unscreened()
            || self.get_person_reason().is_some()
    }

    pub fn is_unscreened(&self) -> bool {
        self.evaluation.needs_screening() && self.get_stage(Stage::Screen) != StageState::Done
    }

    /// Returns the allow descriptions for [`Stage::Describe`], and the others for any other stage.
    pub fn list_descriptions(&self, stage: Stage) -> Vec<Description> {
        self.evaluation.list_descriptions(stage == Stage::Describe)
    }
}

/// The open requests of one asker.
#[derive(Default)]
struct AskerLoad {
    tickets: BTreeSet<Ticket>,
    byte_count: usize,
}

#[derive(Default)]
pub struct Requests {
    open: BTreeMap<Ticket, Box<OpenRequest>>,
    byte_count: usize,
    by_asker: HashMap<Address, AskerLoad>,
}

impl Requests {
    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn get(&self, ticket: Ticket) -> Option<&OpenRequest> {
        self.open.get(&ticket).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, ticket: Ticket) -> Option<&mut OpenRequest> {
        self.open.get_mut(&ticket).map(Box::as_mut)
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &OpenRequest> {
        self.open.values().map(Box::as_ref)
    }

    pub fn list_tickets(&self, filter: impl Fn(&Asker) -> bool) -> Vec<Ticket> {
        self.iter().filter(|open| filter(&open.request.asker)).map(|open| open.request.ticket).collect()
    }

    /// Oldest first.
    pub fn iter_tickets_of(&self, asker: &Address) -> impl Iterator<Item = Ticket> + use<'_> {
        self.by_asker.get(asker).into_iter().flat_map(|load| &load.tickets).copied()
    }

    pub fn check_capacity(&self, request: &Request) -> Result<(), Fault> {
        let size = request.call.input.as_str().len();
        let load = self.by_asker.get(&get_address(&request.asker));
        let (count, bytes) = load.map_or((0, 0), |load| (load.tickets.len(), load.byte_count));
        if count >= limits::PENDING_PER_AGENT || bytes + size > limits::PENDING_BYTES / 2 {
            return refuse(Code::Limit, format!("busy: this agent has {count} requests of {bytes} bytes pending"));
        }
        let (count, bytes) = (self.open.len(), self.byte_count);
        if count >= limits::PENDING || bytes + size > limits::PENDING_BYTES {
            return refuse(Code::Limit, format!("busy: {count} requests of {bytes} bytes are pending"));
        }
        Ok(())
    }

    pub fn insert(&mut self, open: OpenRequest) {
        let (ticket, size) = (open.request.ticket, open.request.call.input.as_str().len());
        let load = self.by_asker.entry(get_address(&open.request.asker)).or_default();
        load.tickets.insert(ticket);
        load.byte_count += size;
        self.byte_count += size;
        self.open.insert(ticket, Box::new(open));
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<Box<OpenRequest>> {
        let open = self.open.remove(&ticket)?;
        let (address, size) = (get_address(&open.request.asker), open.request.call.input.as_str().len());
        self.byte_count -= size;
        match self.by_asker.get_mut(&address) {
            Some(load) if load.tickets.len() > 1 => {
                load.tickets.remove(&ticket);
                load.byte_count -= size;
            }
            _ => drop(self.by_asker.remove(&address)),
        }
        Some(open)
    }
}
