"""LangGraph's interrupts, answered by askup.

It knows those of `approval`, and those of LangChain's `HumanInTheLoopMiddleware` in both its modes.
"""

import dataclasses
import itertools
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables.config import RunnableConfig, ensure_config, merge_configs
from langgraph.types import Command, Interrupt, interrupt

from ._refusal import refusal
from ._types import AskupError, Decision, Denied, Input
from ._worker import BaseWorker, Batch

__all__ = ["ainvoke", "approval", "aresume", "invoke", "resume"]

Names = Mapping[str, str] | None
_OWN = "askup_approval"


def approval(tool: str, input: Mapping[str, Any]) -> Input:
    """In a node or a tool: pauses the graph, and on resumption gives the input to run or raises `Denied`.

    The node runs again from its start, so use what this returns: it is what the approver saw or wrote.
    """
    match interrupt({"type": _OWN, "name": tool, "args": dict(input)}):
        case {"name": name, "args": dict(asked), "decision": dict(decision)} if name == tool:
            return Decision(**decision).input_to_run(asked)
    raise AskupError(f"the graph was resumed with something other than askup's decision on {tool}")


def resume(
    interrupts: Iterable[Interrupt], *, worker: BaseWorker | None = None, names: Names = None
) -> Command[Any] | None:
    """Asks about all the interrupts' calls at once, and gives the command that resumes them.

    Other kinds of interrupt are left alone; if there are only those, it gives `None`. `names` renames tools for askup's
    rules, as in `{"run_shell": "Bash"}`. "Deny and stop" raises `Denied`, and leaves the graph paused.
    """
    pauses = _Pauses(interrupts)
    with pauses.post(worker, names) as batch:
        return pauses.command(batch.decisions())


async def aresume(
    interrupts: Iterable[Interrupt], *, worker: BaseWorker | None = None, names: Names = None
) -> Command[Any] | None:
    """`resume`, for asyncio."""
    pauses = _Pauses(interrupts)
    with pauses.post(worker, names) as batch:
        return pauses.command(await batch.adecisions())


def invoke(
    graph: Any, input: Any, config: Any, *, worker: BaseWorker | None = None, names: Names = None, **options: Any
) -> Any:
    """`graph.invoke`, which goes on through each approval. The graph needs a checkpointer."""
    result = graph.invoke(input, config, **options)
    while True:
        pauses = _Pauses(_interrupts(result))
        with pauses.post(worker, names) as batch:
            if not (command := pauses.command(batch.decisions())):
                return result
            result = graph.invoke(command, _add_slot_releaser(config, batch), **options)


async def ainvoke(
    graph: Any, input: Any, config: Any, *, worker: BaseWorker | None = None, names: Names = None, **options: Any
) -> Any:
    """`invoke`, for asyncio."""
    result = await graph.ainvoke(input, config, **options)
    while True:
        pauses = _Pauses(_interrupts(result))
        with pauses.post(worker, names) as batch:
            if not (command := pauses.command(await batch.adecisions())):
                return result
            result = await graph.ainvoke(command, _add_slot_releaser(config, batch), **options)


def _add_slot_releaser(config: Any, batch: Batch) -> Any:
    """Returns `config` with a callback that frees the slots of `batch` when a model is next called."""

    class SlotReleaser(BaseCallbackHandler):
        def on_llm_start(self, *_args: Any, **_kwargs: Any) -> None:
            batch.release_slots()

        def on_chat_model_start(self, *_args: Any, **_kwargs: Any) -> None:
            batch.release_slots()

    # Merging also fills in defaults, which would override those of the graph.
    inherited: RunnableConfig = {"callbacks": ensure_config(config).get("callbacks")}
    return {**config, "callbacks": merge_configs(inherited, {"callbacks": [SlotReleaser()]})["callbacks"]}


def _interrupts(result: Any) -> Iterable[Interrupt]:
    found = result.get("__interrupt__") if isinstance(result, dict) else getattr(result, "interrupts", None)
    return found or ()


class _Pause(NamedTuple):
    actions: list[Any]
    """Each has a `name` and `args`."""
    answer: Callable[[list[Decision]], Any]
    """Makes the value to resume with, from a decision on each action."""


class _Pauses:
    def __init__(self, interrupts: Iterable[Interrupt]) -> None:
        self._by_id = {each.id: pause for each in interrupts if (pause := _read(each))}

    def post(self, worker: BaseWorker | None, names: Names) -> Batch:
        actions = (action for pause in self._by_id.values() for action in pause.actions)
        return Batch(worker, (((names or {}).get(each["name"], each["name"]), each["args"]) for each in actions))

    def command(self, decisions: list[Decision]) -> Command[Any] | None:
        for decision in decisions:
            if decision.stop:
                raise Denied(decision)
        remaining = iter(decisions)
        values = {
            id: pause.answer(list(itertools.islice(remaining, len(pause.actions)))) for id, pause in self._by_id.items()
        }
        return Command(resume=values) if values else None


def _read(paused: Interrupt) -> _Pause | None:
    value = paused.value
    match value:
        case {"type": kind} if kind == _OWN:
            return _Pause([value], lambda decisions: {**value, "decision": _serialize_decision(decisions[0])})
        case {"type": "tool_approval"}:
            may_edit = '"edited_action"' in json.dumps(paused.response_schema)
            return _Pause([value], lambda decisions: _review(value, decisions[0], may_edit))
        case {"action_requests": actions, "review_configs": configs}:
            editable = ["edit" in config["allowed_decisions"] for config in configs]
            return _Pause(actions, lambda decisions: {"decisions": list(map(_review, actions, decisions, editable))})
    return None


def _serialize_decision(decision: Decision) -> dict[str, Any]:
    """A checkpoint cannot store a lease."""
    return dataclasses.asdict(dataclasses.replace(decision, lease=None))


def _review(action: Mapping[str, Any], decision: Decision, may_edit: bool) -> dict[str, Any]:
    """The middleware's form of a decision."""
    if decision:
        return {"type": "approve"}
    if decision.allowed and may_edit:
        return {"type": "edit", "edited_action": {"name": action["name"], "args": decision.updated_input}}
    return {"type": "reject", "message": refusal(decision)}
