"""The OpenAI Agents SDK's approvals, answered by askup."""

import contextlib
import itertools
import json
from collections.abc import AsyncIterator, Mapping
from typing import Any

from agents import Agent, RunHooks, Runner, RunResult, RunResultStreaming, RunState, ToolApprovalItem

from ._refusal import refusal
from ._types import Denied, Input
from ._worker import BaseWorker, Batch

__all__ = ["resolve", "run"]


async def run(
    agent: Agent[Any],
    input: Any,
    *,
    worker: BaseWorker | None = None,
    names: Mapping[str, str] | None = None,
    **options: Any,
) -> RunResult:
    """`Runner.run`, which goes on through each approval. `options` are its own."""
    result = await Runner.run(agent, input, **options)
    # The state carries the context, and with it the approvals.
    options.pop("context", None)
    hooks = options.pop("hooks", None) or RunHooks[Any]()
    while result.interruptions:
        async with _decide_calls(result, worker, names) as (state, batch):
            result = await Runner.run(agent, state, hooks=_SlotReleasingHooks(hooks, batch), **options)
    return result


class _SlotReleasingHooks(RunHooks[Any]):
    """Forwards to `hooks`, and frees the slots of `batch` when the model is next called, since its calls have ended."""

    def __init__(self, hooks: RunHooks[Any], batch: Batch) -> None:
        self._hooks, self._batch = hooks, batch
        for name in dir(hooks):
            if name.startswith("on_") and name != "on_llm_start":
                setattr(self, name, getattr(hooks, name))

    async def on_llm_start(self, *args: Any, **kwargs: Any) -> None:
        self._batch.release_slots()
        await self._hooks.on_llm_start(*args, **kwargs)


async def resolve(
    result: RunResult | RunResultStreaming, *, worker: BaseWorker | None = None, names: Mapping[str, str] | None = None
) -> RunState[Any]:
    """Asks about all of a paused run's calls at once, and gives the state to resume from.

    `names` renames function tools for askup's rules, as in `{"run_shell": "Bash"}`. The SDK cannot run edited
    arguments, so an edit rejects the call and tells the model what is wanted. "Deny and stop" raises `Denied`.
    """
    async with _decide_calls(result, worker, names) as (state, _):
        return state


@contextlib.asynccontextmanager
async def _decide_calls(
    result: RunResult | RunResultStreaming, worker: BaseWorker | None, names: Mapping[str, str] | None
) -> AsyncIterator[tuple[RunState[Any], Batch]]:
    """Yields the state to resume from, and holds the allowed calls' slots until the block ends."""
    state = result.to_state()
    readable = []
    for item in result.interruptions:
        try:
            readable.append((item, _calls(item, names or {}, await _mcp_tool_name(item, result))))
        except (KeyError, TypeError, ValueError) as error:
            state.reject(item, rejection_message=f"[askup] This call did not run, since it cannot be read: {error}")
    with Batch(worker, (call for _, calls in readable for call in calls)) as batch:
        decisions = await batch.adecisions()
        for decision in decisions:
            if decision.stop:
                raise Denied(decision)
        remaining = iter(decisions)
        for item, calls in readable:
            if objections := [refusal(each) for each in itertools.islice(remaining, len(calls)) if not each]:
                state.reject(item, rejection_message="\n".join(objections))
            else:
                state.approve(item)
        yield state, batch


async def _mcp_tool_name(item: ToolApprovalItem, result: RunResult | RunResultStreaming) -> str | None:
    """A local MCP tool's name on its server, which is not always the one that the model calls it by."""
    if not (item.tool_origin and item.tool_origin.mcp_server_name):
        return None
    if not item.agent.mcp_config.get("include_server_in_tool_names"):
        return item.name
    tools: list[Any] = await item.agent.get_mcp_tools(result.context_wrapper)
    # The SDK shortens and hashes these names, and has no public way back.
    return str({tool.name: tool for tool in tools}[item.name]._mcp_tool_binding[1])


def _calls(item: ToolApprovalItem, names: Mapping[str, str], mcp_tool: str | None) -> list[tuple[str, Input]]:
    """All that the item would do, in askup's tool names. It is never empty."""
    raw: Any = item.raw_item if isinstance(item.raw_item, dict) else item.raw_item.model_dump()
    name = item.qualified_name or raw["type"]
    match raw:
        case {"type": "shell_call", "action": {"commands": [_, *_] as commands}}:
            return [("Bash", {"command": command}) for command in commands]
        case {"type": "apply_patch_call", "operation": dict(operation)} if not raw.get("operations"):
            return _patch(operation)
        case {"type": "custom_tool_call", "input": str(text)}:
            return [(names.get(name, name), {"input": text})]
        case {"type": "mcp_approval_request", "server_label": server}:
            name = f"mcp__{server}__{raw['name']}"
        case {"type": "function_call"} if item.tool_origin and mcp_tool:
            name = f"mcp__{item.tool_origin.mcp_server_name}__{mcp_tool}"
        case {"type": "function_call"}:
            pass
        case _:
            raise ValueError(f"askup does not know this form of {raw['type']}")
    arguments = json.loads(raw["arguments"] or "{}", parse_constant=_not_json)
    if not isinstance(arguments, dict):
        raise TypeError("its arguments are not a JSON object")
    return [(names.get(name, name), arguments)]


def _patch(operation: Mapping[str, Any]) -> list[tuple[str, Input]]:
    """A change to each path that the operation touches."""
    tool = {"create_file": "Write", "update_file": "Edit", "delete_file": "Edit"}[operation["type"]]
    paths = [operation["path"], *filter(None, [operation.get("move_to")])]
    return [(tool, {"file_path": path, "operation": operation}) for path in paths]


def _not_json(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")
