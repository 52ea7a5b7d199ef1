import asyncio
import itertools
from typing import TypedDict

import pytest
from conftest import is_slot_free
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import askup.langgraph

CONFIG = {"configurable": {"thread_id": "1"}}
TASK = {"messages": [("user", "Do the chores.")]}


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def agent(ran, files, mode="batched", decisions=("approve", "edit", "reject")):
    def run_shell(command: str) -> str:
        """Runs a command."""
        ran.append(command)
        return "ran"

    calls = [{"name": "run_shell", "args": {"command": f"touch {file}"}, "id": file} for file in files]
    model = ScriptedModel(messages=iter([AIMessage("", tool_calls=calls), AIMessage("Done.")]))
    review = HumanInTheLoopMiddleware({"run_shell": {"allowed_decisions": list(decisions)}}, interrupt_mode=mode)
    return create_agent(model, [run_shell], middleware=[review], checkpointer=InMemorySaver())


@pytest.mark.parametrize("mode", ["batched", "per_call"])
@pytest.mark.parametrize("may_edit", [True, False])
def test_the_middleware_runs_what_is_allowed(worker, person, mode, may_edit):
    ran = []
    graph = agent(ran, ["allowed", "denied", "edited"], mode, ["approve", "reject"] + ["edit"] * may_edit)
    person.will_answer(1, lambda request: person.approve(request, input={"command": "touch other"}))
    result = askup.langgraph.invoke(graph, TASK, CONFIG, worker=worker, names={"run_shell": "Bash"})
    assert result["messages"][-1].content == "Done."
    assert sorted(ran) == ["touch allowed"] + ["touch other"] * may_edit
    assert "Bash(touch denied)" in str(result)
    assert ("wants this instead" in str(result)) != may_edit


async def test_after_a_failure_or_a_cancellation_the_graph_can_be_resumed(worker, closed_worker, person):
    ran = []
    graph = agent(ran, ["a", "b"])
    with pytest.raises(askup.AskupError):
        await askup.langgraph.ainvoke(graph, TASK, CONFIG, worker=closed_worker)
    task = asyncio.create_task(askup.langgraph.ainvoke(graph, None, CONFIG, worker=worker))
    await asyncio.to_thread(person.sees, 2)
    task.cancel()
    await asyncio.to_thread(person.sees, 0)
    assert ran == []
    person.will_answer(2, person.approve)
    await askup.langgraph.ainvoke(graph, None, CONFIG, worker=worker, version="v2")
    assert sorted(ran) == ["touch a", "touch b"]


class State(TypedDict):
    result: object


def graph_of(node):
    graph = StateGraph(State).add_node("node", lambda _: {"result": node()}).add_edge(START, "node")
    return graph.compile(checkpointer=InMemorySaver())


def test_a_node_gets_the_input_that_was_shown(worker, person):
    runs = itertools.count()
    graph = graph_of(lambda: askup.langgraph.approval("deploy", {"run": next(runs)}))
    person.will_answer(1, person.approve)
    assert askup.langgraph.invoke(graph, {}, CONFIG, worker=worker) == {"result": {"run": 0}}


def test_a_node_goes_on_only_with_an_allow(worker):
    with pytest.raises(askup.Denied):
        askup.langgraph.invoke(graph_of(lambda: askup.langgraph.approval("unsafe", {})), {}, CONFIG, worker=worker)
    graph = graph_of(lambda: askup.langgraph.approval("safe", {}))
    graph.invoke({}, CONFIG)
    with pytest.raises(askup.AskupError):
        graph.invoke(Command(resume=True), CONFIG)


def test_other_interrupts_are_left_to_the_caller(closed_worker):
    result = askup.langgraph.invoke(graph_of(lambda: interrupt("Which colour?")), {}, CONFIG, worker=closed_worker)
    assert result["__interrupt__"][0].value == "Which colour?"


def test_slot_is_held_until_the_next_model_call(one_slot: None, worker: askup.Worker) -> None:
    class State(TypedDict):
        observations: list[bool]

    def run_call(_: State) -> State:
        askup.langgraph.approval("Bash", {"command": "touch a"})
        is_free_during_call = is_slot_free(worker)
        ScriptedModel(messages=iter(["Done."])).invoke("Next?")
        return {"observations": [is_free_during_call, is_slot_free(worker)]}

    graph = StateGraph(State).add_node(run_call).add_edge(START, "run_call").compile(checkpointer=InMemorySaver())
    assert askup.langgraph.invoke(graph, {"observations": []}, CONFIG, worker=worker)["observations"] == [False, True]
