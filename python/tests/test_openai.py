import asyncio
import sys

import pytest
from agents import Agent, ApplyPatchTool, CustomTool, HostedMCPTool, RunConfig, RunHooks, ShellTool, function_tool
from agents.mcp import MCPServerStdio
from agents.testing import ScriptedModel, assistant_message, function_call
from conftest import DEADLINE, is_slot_free

import askup.openai

MCP_SERVER = """
from pathlib import Path
from mcp.server.mcpserver import MCPServer

server = MCPServer("db")
server.tool("read")(lambda: Path("read").touch())
server.tool("drop")(lambda: Path("dropped").touch())
server.run()
"""


class Script:
    """An agent whose model makes these calls in one turn."""

    def __init__(self, *calls):
        self.ran = []

        @function_tool(needs_approval=True)
        def run_shell(command: str) -> str:
            self.ran.append(command)
            return "ran"

        shell = ShellTool(executor=lambda request: self.note(*request.data.action.commands), needs_approval=True)
        self.model = ScriptedModel([list(calls), [assistant_message("Done.")]])
        tools = [run_shell, shell, ApplyPatchTool(editor=self, needs_approval=True)]
        self.agent = Agent(name="chores", model=self.model, tools=tools)

    def note(self, *actions):
        self.ran += actions
        return "ran"

    def create_file(self, operation):
        return self.note(operation.path)

    update_file = delete_file = create_file

    async def run(self, worker):
        options = {"names": {"run_shell": "Bash"}, "run_config": RunConfig(tracing_disabled=True), "context": {}}
        return await askup.openai.run(self.agent, "Do the chores.", worker=worker, **options)

    def heard(self):
        return str(self.model.calls[-1].input)


def touch(name):
    return function_call("run_shell", {"command": f"touch {name}"}, call_id=name)


async def test_only_what_is_allowed_as_asked_runs(worker, person):
    script = Script(
        *map(touch, ["allowed", "denied", "approved", "edited"]), function_call("run_shell", "[", call_id="x")
    )

    def answer(request):
        is_edited = request.input["command"] == "touch edited"
        person.approve(request, **({"input": {"command": "touch other"}} if is_edited else {}))

    person.will_answer(2, answer)
    assert (await script.run(worker)).final_output == "Done."
    assert sorted(script.ran) == ["touch allowed", "touch approved"]
    assert "Bash(touch denied)" in script.heard()
    assert 'wants this instead: {"command":"touch other"}' in script.heard()


async def test_the_shell_and_patch_tools_get_the_names_that_rules_use(worker, person):
    def shell(id, *commands):
        return {"type": "shell_call", "id": id, "call_id": id, "status": "completed", "action": {"commands": commands}}

    operation = {"type": "create_file", "path": "notes.txt", "diff": "+hello\n"}
    patch = {"type": "apply_patch_call", "id": "c", "call_id": "c", "status": "completed", "operation": operation}
    script = Script(shell("a", "ls", "touch allowed"), shell("b", "pwd", "touch denied"), patch)
    seen = person.will_answer(1, person.approve)
    await script.run(worker)
    assert sorted(script.ran) == ["ls", "notes.txt", "touch allowed"]
    assert [(request.tool, request.input["file_path"]) for request in seen.result()] == [("Write", "notes.txt")]


async def test_a_failure_a_stop_or_a_cancellation_runs_nothing(worker, closed_worker, person):
    failed, stopped, cancelled = Script(touch("allowed")), Script(touch("a")), Script(touch("a"), touch("b"))
    with pytest.raises(askup.AskupError):
        await failed.run(closed_worker)
    person.will_answer(1, lambda request: person.deny(request, stop=True))
    with pytest.raises(askup.Denied):
        await stopped.run(worker)
    task = asyncio.create_task(cancelled.run(worker))
    await asyncio.to_thread(person.sees, 2)
    task.cancel()
    await asyncio.to_thread(person.sees, 0)
    assert failed.ran == stopped.ran == cancelled.ran == []


@pytest.mark.parametrize("prefix", ["", "mcp_db__"])
async def test_an_mcp_tool_is_judged_by_its_name_on_its_server(worker, person, project, prefix):
    script = Script(*(function_call(prefix + name, {}, call_id=name) for name in ["read", "drop"]))
    command = {"command": sys.executable, "args": ["-c", MCP_SERVER], "cwd": project}
    async with MCPServerStdio(command, name="db", require_approval="always", client_session_timeout_seconds=90) as db:
        script.agent.mcp_servers = [db]
        script.agent.mcp_config = {"include_server_in_tool_names": bool(prefix)}
        seen = person.will_answer(1, person.approve)
        await script.run(worker)
    assert [request.tool for request in seen.result()] == ["mcp__db__read"]
    assert [path.name for path in project.iterdir()] == ["read"]


async def test_hosted_mcp_and_custom_tools_are_judged(worker, person):
    hosted = {"type": "mcp_approval_request", "id": "a", "server_label": "db", "name": "drop", "arguments": "{}"}
    script = Script(hosted, {"type": "custom_tool_call", "id": "b", "call_id": "b", "name": "sql", "input": "SELECT 1"})
    script.agent.tools += [
        HostedMCPTool({"type": "mcp", "server_label": "db", "server_url": "https://db.test"}),
        CustomTool("sql", "Runs a query.", lambda _, text: script.note(text), needs_approval=True),
    ]
    seen = person.will_answer(1, person.approve)
    await script.run(worker)
    assert [(request.tool, request.input) for request in seen.result()] == [("sql", {"input": "SELECT 1"})]
    assert script.ran == ["SELECT 1"]
    assert "'approve': False" in script.heard()


async def test_slot_is_held_until_the_next_model_call(one_slot: None, worker: askup.Worker) -> None:
    observations: list[tuple[str, bool]] = []

    class Hooks(RunHooks[None]):
        async def on_llm_start(self, *_: object) -> None:
            observations.append(("model", is_slot_free(worker)))

        async def on_tool_end(self, *_: object) -> None:
            observations.append(("tool", is_slot_free(worker)))

    options = {"names": {"run_shell": "Bash"}, "run_config": RunConfig(tracing_disabled=True), "hooks": Hooks()}
    await askup.openai.run(Script(touch("a")).agent, "Do the chores.", worker=worker, **options)
    assert observations == [("model", True), ("tool", False), ("model", True)]


async def test_batch_with_more_calls_than_slots_ends(one_slot: None, worker: askup.Worker) -> None:
    script = Script(touch("a"), touch("b"))
    await asyncio.wait_for(script.run(worker), DEADLINE)
    assert sorted(script.ran) == ["touch a", "touch b"]
