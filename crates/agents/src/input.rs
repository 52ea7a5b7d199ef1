//! The sources of messages for the model: its mailbox, its children and its supervisor.

use std::future::pending;
use std::mem;
use std::sync::Arc;

use askup_client::{AgentInfo, Message, Op, Worker};

use crate::team::{TeamEvent, TeamMonitor};
use crate::{Error, Supervisor};

const CONTINUE_PROMPT: &str = "[askup] Your session was restarted. Continue the task from where you stopped.";

/// Which input the session can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputState {
    /// The handshake is in progress, so messages stay unread.
    Closed,
    /// The vendor accepts no message until its turn ends. Messages stay unread, and so survive a crash, unless one interrupts.
    Busy,
    Working,
    /// The model is idle and a message is queued.
    TurnQueued,
    Idle,
}

pub enum Input {
    Messages(Vec<Message>),
    /// A message that askup composed.
    Notice(String),
    /// The budget allows the queued turn.
    StartTurn,
    /// The model is idle, and there is nothing left to wait for.
    End,
}

pub struct InputSource<'a, S> {
    worker: &'a Worker,
    supervisor: &'a S,
    /// The last message returned, until it is marked as read.
    unacknowledged: Option<Message>,
    team: Option<TeamMonitor>,
    /// The conversation was resumed with no prompt, and no message has arrived since.
    needs_continue_prompt: bool,
}

impl<'a, S: Supervisor> InputSource<'a, S> {
    /// `lead` is the agent itself, if it has a grant.
    pub fn new(
        worker: &'a Worker,
        supervisor: &'a S,
        lead: Option<Arc<AgentInfo>>,
        needs_continue_prompt: bool,
    ) -> Self {
        let team = lead.map(|lead| TeamMonitor::new(worker.approver(), lead));
        Self { worker, supervisor, unacknowledged: None, team, needs_continue_prompt }
    }

    /// Waits for the next input. It is cancel-safe. Messages are marked as read by the call after the one that returned
    /// them. `answer` is the model's latest text.
    pub async fn next_input(&mut self, state: InputState, answer: String) -> Result<Input, Error> {
        if state == InputState::TurnQueued {
            return self.supervisor.wait_for_budget().await.map(|()| Input::StartTurn).map_err(Error::Budget);
        }
        if let Some(message) = &self.unacknowledged {
            self.worker.mark_read(message).await?;
            self.unacknowledged = None;
        }
        let input = match state {
            InputState::Closed | InputState::TurnQueued => pending().await,
            InputState::Busy => {
                self.worker.call(Op::AwaitInterrupt).await?;
                Input::Messages(self.worker.messages(true).await?)
            }
            InputState::Working => self.wait_for_mailbox_or_team(None).await?,
            InputState::Idle => self.wait_while_idle(&answer).await?,
        };
        if let Input::Messages(messages) = &input {
            (self.unacknowledged, self.needs_continue_prompt) = (messages.last().cloned(), false);
        }
        Ok(input)
    }

    async fn wait_while_idle(&mut self, answer: &str) -> Result<Input, Error> {
        if let Some(messages) = self.poll_mailbox().await? {
            return Ok(messages);
        }
        if mem::take(&mut self.needs_continue_prompt) {
            return Ok(Input::Notice(CONTINUE_PROMPT.into()));
        }
        if let Some(team) = &mut self.team {
            team.refresh_snapshot().await?;
        }
        match self.wait_for_mailbox_or_team(Some(answer)).await? {
            Input::End => Ok(self.poll_mailbox().await?.unwrap_or(Input::End)),
            input => Ok(input),
        }
    }

    async fn poll_mailbox(&self) -> Result<Option<Input>, Error> {
        let messages = self.worker.messages(false).await?;
        Ok((!messages.is_empty()).then_some(Input::Messages(messages)))
    }

    /// `idle_answer` is set if the model is idle.
    async fn wait_for_mailbox_or_team(&mut self, idle_answer: Option<&str>) -> Result<Input, Error> {
        let Self { worker, supervisor, team, .. } = self;
        let notice = async {
            if let Some(team) = team
                && let TeamEvent::Notice(text) = team.next_event(worker, idle_answer.is_some()).await?
            {
                return Ok(Input::Notice(text));
            }
            match idle_answer {
                Some(answer) => Ok(supervisor.wait_while_idle(answer).await.map_or(Input::End, Input::Notice)),
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            notice = notice => notice,
            messages = worker.messages(true) => Ok(Input::Messages(messages?)),
        }
    }
}
