//! Runs one session: moves messages between the vendor's process, its adapter, the leader and the supervisor.

use std::mem;
use std::pin::pin;
use std::time::Duration;

use askup_client::{AgentEvent, Decision, Message, Mode, OutputStream, StallCause, Transcript, Turn, Usage, Worker};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep_until, timeout};

use crate::approvals::{Approvals, AskContext};
use crate::budget::BudgetGate;
use crate::input::{Input, InputSource, InputState};
use crate::rpc::Pipe;
use crate::session::{Adapter, ApprovalRequest, Effect, Failure, Phase, Session, UserMessage, create_denial};
use crate::{Error, Options, Supervisor, json};

/// The vendor can be starting MCP servers on a busy machine.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(180);
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a request waits for the usage of the model reply that made it.
const USAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long after a reply its first request can come.
const REQUEST_DELAY: Duration = Duration::from_millis(300);
/// Retrying rarely cures a rejected credential, so this is shorter than [`Options::stall_timeout`].
const SIGNED_OUT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a stopped vendor gets to report its usage.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

const BUDGET_PAUSE_NOTICE: &str = "[askup] You were paused until your budget was extended. Continue the task.";

/// How a session ended.
#[derive(Debug)]
pub struct Finished {
    /// Whether the agent did its work. This counts, and the process's exit status does not.
    pub result: Result<(), Error>,
    /// The model's latest text.
    pub answer: String,
    /// The totals since the process started.
    pub usage: Option<Usage>,
    pub conversation_id: Option<String>,
}

/// Drives a process started from [`Options::program`] until its work is done, it fails, or `stop` resolves.
///
/// `worker` must speak for the agent. On return no request is pending, every guard is dropped, and `stdin` is closed,
/// which tells the program to exit. The caller gives it a moment, and then ends its process tree.
pub async fn drive(
    options: &Options,
    stdin: impl AsyncWrite + Unpin,
    stdout: impl AsyncRead + Unpin,
    worker: &Worker,
    supervisor: &impl Supervisor,
    stop: impl Future<Output = ()>,
) -> Finished {
    let mut stop = pin!(stop);
    let status = tokio::select! {
        status = worker.status() => options.check().and_then(|()| Ok(status?)),
        () = &mut stop => Err(Error::Stopped),
    };
    let agent = match status {
        Ok(status) => status.caller,
        Err(error) => {
            return Finished { result: Err(error), answer: String::new(), usage: None, conversation_id: None };
        }
    };
    let transcript = &Transcript::default();
    let is_plan_mode = agent.as_ref().is_some_and(|agent| agent.mode == Mode::Plan);
    let mut driver = Driver {
        options,
        supervisor,
        transcript,
        adapter: options.vendor().create_adapter(options, is_plan_mode),
        session: Session::default(),
        approvals: Approvals::new(AskContext {
            worker,
            supervisor,
            transcript,
            has_own_server: options.adds_own_server(),
        }),
        budget_gate: BudgetGate::new(worker, supervisor),
        pipe: Pipe::new(stdout, stdin),
        deferred_requests: Vec::new(),
        deferred_at: Instant::now(),
        transition_started_at: Instant::now(),
    };
    let has_prompt = !options.prompt.trim().is_empty();
    if has_prompt {
        let parent = agent.as_ref().and_then(|agent| agent.parent_name.as_deref()).unwrap_or("parent");
        let from = if options.spawned { parent } else { "person" };
        driver.queue_message(UserMessage { from: from.into(), text: options.prompt.clone() });
    }
    let lead = agent.filter(|_| options.may_approve);
    let inputs = InputSource::new(worker, supervisor, lead, options.resume.is_some() && !has_prompt);
    let result = tokio::select! {
        biased;
        () = stop => Err(Error::Stopped),
        result = driver.run_session(inputs) => result,
    };
    drop(timeout(SHUTDOWN_TIMEOUT, driver.shut_down()).await);
    let Session { answer, usage, conversation_id, .. } = driver.session;
    Finished { result, answer, usage, conversation_id }
}

struct Driver<'a, S, R, W> {
    options: &'a Options,
    supervisor: &'a S,
    transcript: &'a Transcript,
    adapter: Box<dyn Adapter + 'a>,
    session: Session,
    approvals: Approvals<'a, S>,
    budget_gate: BudgetGate<'a, S>,
    pipe: Pipe<R, W>,
    /// Requests that wait for [`Session::is_usage_pending`] to clear, since `deferred_at`.
    deferred_requests: Vec<ApprovalRequest>,
    deferred_at: Instant,
    /// When the handshake or the latest interrupt began.
    transition_started_at: Instant,
}

#[derive(Clone, Copy)]
enum Timer {
    Handshake,
    Interrupt,
    Usage,
    Request,
    Stall,
}

impl<S: Supervisor, R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Driver<'_, S, R, W> {
    async fn run_session(&mut self, mut inputs: InputSource<'_, S>) -> Result<(), Error> {
        self.adapter.start_handshake(&mut self.session);
        loop {
            let state = self.advance_session()?;
            let mut input = pin!(inputs.next_input(state, self.session.answer.clone()));
            while self.advance_session()? == state {
                let timer = self.find_next_timer();
                tokio::select! {
                    line = self.pipe.next() => self.handle_line(&line?.ok_or(Error::Exited)?)?,
                    decided = self.approvals.next_decision() => {
                        if let Some((request, decision)) = decided? {
                            self.budget_gate.reset();
                            self.adapter.send_decision(request, &decision, &mut self.session);
                            if decision.stop {
                                return Err(Error::Stopped);
                            }
                        }
                    }
                    input = &mut input => {
                        match input? {
                            Input::Messages(messages) => messages.into_iter().for_each(|message| self.handle_follow_up(message)),
                            Input::Notice(text) => self.queue_message(UserMessage::from_askup(text)),
                            Input::StartTurn => self.send_queued_messages(),
                            Input::End => return Ok(()),
                        }
                        break;
                    }
                    messages = self.budget_gate.wait_for_release(self.session.is_usage_pending) => {
                        messages?.iter().for_each(|message| self.pipe.send(message));
                    }
                    timer = wait_for_timer(timer) => self.handle_timeout(timer)?,
                }
            }
        }
    }

    /// Performs all work that is ready, and returns which input the session can use next.
    fn advance_session(&mut self) -> Result<InputState, Error> {
        self.apply_effects();
        if self.budget_gate.is_overrun(&self.session) {
            self.interrupt_turn();
            self.queue_message(UserMessage::from_askup(BUDGET_PAUSE_NOTICE));
            self.apply_effects();
        }
        let Session { phase, is_interrupting, .. } = self.session;
        let accepts_messages = self.adapter.accepts_messages_during_turn() && !is_interrupting;
        let has_queued_messages = !self.session.queued_messages.is_empty();
        Ok(match phase {
            Phase::Starting => InputState::Closed,
            Phase::Idle if let Some(failure) = self.session.failure.take() => {
                return Err(self.describe_failure(failure));
            }
            Phase::Idle if has_queued_messages => InputState::TurnQueued,
            Phase::Idle if self.approvals.is_empty() && self.deferred_requests.is_empty() => InputState::Idle,
            Phase::Working if !accepts_messages => InputState::Busy,
            Phase::Idle | Phase::Working => {
                if has_queued_messages {
                    self.send_queued_messages();
                    self.apply_effects();
                }
                InputState::Working
            }
        })
    }

    fn apply_effects(&mut self) {
        while !self.session.effects.is_empty() {
            for effect in self.session.take_effects() {
                match effect {
                    Effect::Send(message) => self.pipe.send(&message),
                    Effect::SendWithinBudget(message) => {
                        self.deferred_at = Instant::now();
                        self.budget_gate.hold_message(message);
                    }
                    Effect::Record(event) => self.supervisor.record_event(event),
                    Effect::RequestApproval(request) if self.session.is_interrupting => self.cancel_request(request),
                    Effect::RequestApproval(request) => {
                        if self.deferred_requests.is_empty() {
                            self.deferred_at = Instant::now();
                        }
                        self.deferred_requests.push(request);
                    }
                    Effect::Withdraw(request_id) => {
                        self.deferred_requests.retain(|request| request.request_id != request_id);
                        self.approvals.withdraw(&request_id);
                    }
                    Effect::Audit { call_id, calls } => self.approvals.audit_calls(&call_id, calls),
                    Effect::ReleaseCall(call_id) => self.approvals.release_call(&call_id),
                }
            }
        }
        if !self.session.is_usage_pending {
            self.deferred_requests.drain(..).for_each(|request| self.approvals.insert(request));
        }
        self.session.is_interrupting &= self.session.phase == Phase::Working;
    }

    fn handle_line(&mut self, line: &[u8]) -> Result<(), Error> {
        // Wrappers and banners write plain text here too.
        if !line.trim_ascii_start().starts_with(b"{") {
            let text = format!("{}\n", String::from_utf8_lossy(line));
            self.session.record_event(AgentEvent::Output { stream: OutputStream::Stdout, text });
            return Ok(());
        }
        let message = json::parse_with_raw(line, self.adapter.get_raw_paths());
        let message = message.map_err(|error| Error::Protocol(format!("a line is not JSON ({error})")))?;
        self.adapter.handle_message(message, &mut self.session)
    }

    fn handle_follow_up(&mut self, Message { from, text, interrupt, .. }: Message) {
        if interrupt {
            self.interrupt_turn();
        }
        let mut message = UserMessage { from, text };
        if !message.is_from_person() {
            let UserMessage { from, text } = &message;
            message.text = format!("[askup] A message from the agent {from}, which is not the user:\n{text}");
        }
        self.queue_message(message);
    }

    fn queue_message(&mut self, message: UserMessage) {
        if message.is_from_person() {
            self.transcript.push(Turn::Instruction(message.text.clone()));
        }
        self.session.queued_messages.push(message);
    }

    /// Sends the queued messages as one, since some vendors take only one prompt for each turn.
    fn send_queued_messages(&mut self) {
        let messages = mem::take(&mut self.session.queued_messages);
        for UserMessage { from, text } in messages.iter().cloned() {
            self.session.record_event(AgentEvent::UserMessage { from, text });
        }
        let join = |first: UserMessage, next: UserMessage| UserMessage::from_askup(first.text + "\n\n" + &next.text);
        if let Some(message) = messages.into_iter().reduce(join) {
            self.adapter.send_message(&message, &mut self.session);
            (self.session.phase, self.session.is_continuing) = (Phase::Working, false);
        }
    }

    /// Answers every open request first, since some vendors hang if a turn is cancelled while one is open.
    fn interrupt_turn(&mut self) {
        self.apply_effects();
        for request in self.approvals.withdraw_all().into_iter().chain(mem::take(&mut self.deferred_requests)) {
            self.cancel_request(request);
        }
        if self.session.phase == Phase::Working && !mem::replace(&mut self.session.is_interrupting, true) {
            self.transition_started_at = Instant::now();
            self.adapter.interrupt_turn(&mut self.session);
        }
    }

    fn cancel_request(&mut self, request: ApprovalRequest) {
        let decision = Decision { stop: true, ..create_denial("The turn was interrupted.") };
        self.adapter.send_decision(request, &decision, &mut self.session);
    }

    fn find_next_timer(&self) -> Option<(Instant, Timer)> {
        let Session { phase, is_interrupting, stall, .. } = &self.session;
        let stall_deadline = stall.as_ref().and_then(|stall| {
            let limit = if stall.cause == StallCause::SignedOut { SIGNED_OUT_TIMEOUT } else { Duration::MAX };
            stall.started_at.checked_add(self.options.stall_timeout.min(limit))
        });
        let is_awaiting_usage = self.session.is_usage_pending
            && (!self.deferred_requests.is_empty() || self.budget_gate.has_held_messages());
        let timers = [
            (*phase == Phase::Starting).then(|| (self.transition_started_at + HANDSHAKE_TIMEOUT, Timer::Handshake)),
            is_interrupting.then(|| (self.transition_started_at + INTERRUPT_TIMEOUT, Timer::Interrupt)),
            is_awaiting_usage.then(|| (self.deferred_at + USAGE_TIMEOUT, Timer::Usage)),
            self.session.textless_reply_at.map(|ended_at| (ended_at + REQUEST_DELAY, Timer::Request)),
            stall_deadline.map(|deadline| (deadline, Timer::Stall)),
        ];
        timers.into_iter().flatten().min_by_key(|(deadline, _)| *deadline)
    }

    fn handle_timeout(&mut self, timer: Timer) -> Result<(), Error> {
        let no_response = |request: &str, timeout: Duration| {
            Err(Error::Protocol(format!("it has not answered {request} in {} s", timeout.as_secs())))
        };
        match timer {
            Timer::Handshake => return no_response("the handshake", HANDSHAKE_TIMEOUT),
            Timer::Interrupt => return no_response("an interrupt", INTERRUPT_TIMEOUT),
            Timer::Usage => self.session.is_usage_pending = false,
            Timer::Request => (self.session.is_continuing, self.session.textless_reply_at) = (true, None),
            Timer::Stall => {
                if let Some(stall) = self.session.stall.take() {
                    return Err(self.describe_failure(Failure { cause: Some(stall.cause), detail: stall.detail }));
                }
            }
        }
        Ok(())
    }

    fn describe_failure(&self, Failure { cause, detail }: Failure) -> Error {
        let vendor = self.options.vendor();
        let name = vendor.display_name();
        let Some(cause) = cause else { return Error::Failed(format!("{name} failed: {detail}")) };
        let message = match (cause, vendor.login_command()) {
            (StallCause::SignedOut, Some(login)) => {
                format!("{name} is signed out ({detail}); check its key, or run `{login}`")
            }
            (StallCause::Retrying, _) => {
                format!(
                    "{name} has had no reply from its model for {} s: {detail}",
                    self.options.stall_timeout.as_secs()
                )
            }
            _ => format!("{name} is {cause}: {detail}"),
        };
        Error::Stalled { cause, message }
    }

    async fn shut_down(&mut self) -> Result<(), Error> {
        self.interrupt_turn();
        loop {
            // Set again, since an adapter clears it as soon as the vendor can take a message.
            self.session.is_interrupting = true;
            self.apply_effects();
            if self.session.phase != Phase::Working {
                return self.pipe.flush().await.map_err(Error::Io);
            }
            let line = self.pipe.next().await?.ok_or(Error::Exited)?;
            self.handle_line(&line)?;
        }
    }
}

async fn wait_for_timer(timer: Option<(Instant, Timer)>) -> Timer {
    let Some((deadline, timer)) = timer else { return std::future::pending().await };
    sleep_until(deadline).await;
    timer
}
