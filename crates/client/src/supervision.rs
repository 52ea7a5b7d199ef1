//! What schedulers, runners and parents tell the leader about agents' lives. [`Op`] states each contract.

use std::path::PathBuf;
use std::sync::Arc;

use askup_protocol::{AgentId, AgentInfo, AgentSpec, Code, Exit, Op, Reply, Report, Resumed, RunId, RunSpec};

use crate::worker::call;
use crate::{Error, Worker};

impl Worker {
    /// Waits for an agent to end, and gives its exit and last output. The caller holds no slot meanwhile.
    pub async fn wait(&self, agent: impl ToString) -> Result<Arc<AgentInfo>, Error> {
        call!(self, Op::Wait { agent: agent.to_string() }, Reply::Agent(info) => info)
    }

    /// Ends the agent that came from [`Worker::subagent`], and all below it.
    pub async fn finish(self, exit: Exit) -> Result<(), Error> {
        match self.agent() {
            Some(agent) => self.end(agent, exit).await,
            None => Ok(()),
        }
    }

    /// Declares a run, with all its agents queued.
    pub async fn open_run(&self, run: RunSpec, agents: Vec<AgentSpec>) -> Result<(RunId, Vec<AgentId>), Error> {
        call!(self, Op::OpenRun { run, agents }, Reply::Run { run, agents } => (run, agents))
    }

    /// Waits until a slot is held for a queued agent.
    pub async fn admit(&self, agent: AgentId) -> Result<(), Error> {
        call!(self, Op::Admit(agent))
    }

    /// Makes this process the agent's runner, and waits until the agent may start.
    pub async fn attach(&self, agent: AgentId) -> Result<(), Error> {
        call!(self, Op::Attach(agent))
    }

    /// Reports the agent's process, at its start and each restart.
    pub async fn started(&self, agent: AgentId, pid: u32, restarts: u32) -> Result<(), Error> {
        call!(self, Op::Started { agent, pid, restarts })
    }

    /// Waits until the agent is to stop.
    pub async fn await_stop(&self, agent: AgentId) -> Result<(), Error> {
        call!(self, Op::AwaitStop(agent))
    }

    /// Reports that the agent has ended, or will never start.
    pub async fn end(&self, agent: AgentId, exit: Exit) -> Result<(), Error> {
        call!(self, Op::End { agent, exit })
    }

    /// As [`Worker::end`], unless the agent has an unread message. Returns whether the agent has ended.
    pub async fn end_if_idle(&self, agent: AgentId, exit: Exit) -> Result<bool, Error> {
        match self.call(Op::EndIfIdle { agent, exit }).await {
            Err(error) if error.code() == Some(Code::Conflict) => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// Reports on the agent without waiting. The leader handles `report` before any later message of this client.
    pub fn report(&self, agent: AgentId, report: Report) {
        self.send_detached(Op::Report { agent, report });
    }

    /// Makes `dir`, a worktree of the agent's project, its working directory.
    pub async fn enter_worktree(&self, agent: AgentId, dir: impl Into<PathBuf>) -> Result<(), Error> {
        call!(self, Op::EnterWorktree { agent, dir: dir.into() })
    }

    /// Waits until no budget that binds the agent is exhausted. Fails if the agent is stopped first.
    pub async fn await_budget(&self, agent: AgentId) -> Result<(), Error> {
        call!(self, Op::AwaitBudget(agent))
    }

    /// Queues an ended agent again; the caller then starts its runner. With `schedule`, this process becomes the
    /// scheduler of the agent's run.
    pub async fn resume(&self, agent: impl ToString, schedule: bool) -> Result<Resumed, Error> {
        call!(self, Op::Resume { agent: agent.to_string(), schedule }, Reply::Resumed(resumed) => *resumed)
    }
}
