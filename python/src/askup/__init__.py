"""A thin client for askup. The leader makes every decision; nothing here judges a call.

The adapters are the modules `askup.claude`, `askup.openai` and `askup.langgraph`.
"""

from ._agents import Agent, Agents, AsyncAgents
from ._approver import Approver, AsyncApprover
from ._gated import gated
from ._types import AskupError, Closed, Decision, Denied, Outcome, Request
from ._worker import AsyncWorker, Worker

__all__ = [
    "Agent",
    "Agents",
    "Approver",
    "AskupError",
    "AsyncAgents",
    "AsyncApprover",
    "AsyncWorker",
    "Closed",
    "Decision",
    "Denied",
    "Outcome",
    "Request",
    "Worker",
    "gated",
]
