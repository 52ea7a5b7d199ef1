use std::sync::Arc;

use askup_protocol::{
    Acting, AgentInfo, Answer, Call, Decision, Denial, Event, Mode, ModeChange, ModePreview, ModeReport, Op, Outcome,
    Post, Purpose, Reply, Response, RunId, Selector, Settled, Snapshot, StateDir, Status, Ticket, ToLeader,
};

use crate::link::Link;
use crate::worker::{call, decision_in};
use crate::{Builder, Error, Watch};

/// The side that answers: the person or, inside an agent, that agent with its grant. Clones share one connection.
///
/// An answer that is in flight when the leader dies is sent again, and is carried out once.
#[derive(Clone)]
pub struct Approver {
    link: Arc<Link>,
    acting: Option<Acting>,
}

impl Approver {
    /// Finish with [`Builder::connect_approver`].
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Connects with the defaults. It is an error if no leader is running.
    pub async fn connect() -> Result<Self, Error> {
        Self::builder().connect_approver().await
    }

    pub(crate) fn new(link: Arc<Link>, acting: Option<Acting>) -> Self {
        Self { link, acting }
    }

    pub fn state_dir(&self) -> &StateDir {
        &self.link.shared().endpoint.state_dir
    }

    /// A snapshot, then an event for each change.
    pub fn watch(&self) -> Watch {
        Watch::start(self.link.shared().endpoint.clone(), self.acting, false)
    }

    /// As [`Approver::watch`], and also [`Event::Settled`] for every request that ends.
    pub fn watch_everything(&self) -> Watch {
        Watch::start(self.link.shared().endpoint.clone(), self.acting, true)
    }

    /// What is pending now.
    pub async fn snapshot(&self) -> Result<Snapshot, Error> {
        let mut watch = self.watch();
        loop {
            if let Event::Snapshot(snapshot) = watch.next().await? {
                return Ok(snapshot);
            }
        }
    }

    /// Answers one request or many, in one transaction. When this returns, the decisions that it won are on disk.
    ///
    /// ```no_run
    /// use askup_client::Response;
    ///
    /// # async fn example(approver: askup_client::Approver) -> Result<(), askup_client::Error> {
    /// let seen: Vec<_> = approver.snapshot().await?.pending.iter().map(|request| request.ticket).collect();
    /// for (ticket, loss) in approver.answer(seen, Response::allow()).await?.lost {
    ///     println!("{ticket}: {loss}");
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn answer(&self, select: impl Into<Selector>, response: Response) -> Result<Outcome, Error> {
        call!(self, Op::Answer(Answer { select: select.into(), response }), Reply::Outcome(outcome) => outcome)
    }

    /// Hands requests that this agent holds to the next ancestor whose grant covers them, or to the person.
    pub async fn pass_up(&self, select: impl Into<Selector>) -> Result<Outcome, Error> {
        call!(self, Op::PassUp(select.into()), Reply::Outcome(outcome) => outcome)
    }

    /// Says that a person is reading or editing these requests, which stops their automatic approval.
    pub async fn open(&self, tickets: Vec<Ticket>) -> Result<(), Error> {
        call!(self, Op::Open(tickets))
    }

    /// The pending requests that these allow rules would settle.
    pub async fn preview(&self, rules: Vec<String>) -> Result<Vec<Ticket>, Error> {
        call!(self, Op::Preview { rules }, Reply::Tickets(tickets) => tickets)
    }

    pub async fn agents(&self) -> Result<Vec<Arc<AgentInfo>>, Error> {
        call!(self, Op::Agents, Reply::Agents(agents) => agents)
    }

    /// The latest requests that ended, oldest first.
    pub async fn history(&self) -> Result<Vec<Arc<Settled>>, Error> {
        call!(self, Op::History, Reply::History(history) => history)
    }

    /// The recent denials that can be overruled, oldest first.
    pub async fn denials(&self) -> Result<Vec<Arc<Denial>>, Error> {
        call!(self, Op::Denials, Reply::Denials(denials) => denials)
    }

    /// Allows a denied call once, exactly as it was, and tells its agent to retry.
    pub async fn overrule(&self, ticket: Ticket) -> Result<(), Error> {
        call!(self, Op::Overrule(ticket))
    }

    /// Shows or changes the mode of the agent with this name or id.
    pub async fn mode(&self, agent: impl ToString, change: Option<ModeChange>) -> Result<ModeReport, Error> {
        call!(self, Op::Mode { agent: agent.to_string(), change }, Reply::Mode(report) => report)
    }

    /// Returns the pending requests that switching `agent` to `mode` would settle.
    pub async fn preview_mode(&self, agent: impl ToString, mode: Mode) -> Result<ModePreview, Error> {
        call!(self, Op::PreviewMode { agent: agent.to_string(), mode }, Reply::ModePreview(preview) => preview)
    }

    /// Switches `agent` to `mode`. Fails with `Conflict` if that would allow a request that is not in `previewed`.
    pub async fn apply_mode(
        &self,
        agent: impl ToString,
        mode: Mode,
        previewed: Vec<Ticket>,
    ) -> Result<ModeReport, Error> {
        call!(self, Op::ApplyMode { agent: agent.to_string(), mode, previewed }, Reply::Mode(report) => report)
    }

    /// Decides and logs the `Merge` call of `agent` at once, with the caller's own authority. Deny rules bind.
    pub async fn authorize_merge(&self, agent: &str, run: Option<RunId>, call: Call) -> Result<Decision, Error> {
        let purpose = Purpose::Authorize { agent: agent.into(), run, call };
        let post = |seq| ToLeader::Post(Post { acting: self.acting, ..Post::new(seq, purpose) });
        decision_in(self.link.exchange(post).await?)
    }

    /// Sends a message. With `interrupt`, a vendor's agent first ends its current call and turn. Fails with `Ended` if
    /// the agent has ended.
    pub async fn send(&self, to: impl Into<String>, text: impl Into<String>, interrupt: bool) -> Result<(), Error> {
        call!(self, Op::Send { to: to.into(), text: text.into(), interrupt })
    }

    /// Ends the agent with this name or id and all below it, and waits until they are gone.
    pub async fn stop(&self, agent: impl ToString) -> Result<(), Error> {
        call!(self, Op::Stop { agent: agent.to_string() })
    }

    pub async fn status(&self) -> Result<Status, Error> {
        call!(self, Op::Status, Reply::Status(status) => status)
    }

    /// Sends any operation. The typed methods are all built on this.
    pub async fn call(&self, op: Op) -> Result<Reply, Error> {
        self.link.call(self.acting, op).await
    }
}
