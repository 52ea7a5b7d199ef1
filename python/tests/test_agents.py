"""Steering agents, and `[concurrency]` slots."""

import asyncio
import os
import shlex
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path

import pytest
from conftest import DEADLINE, in_background

import askup

FAKE_AGENT = ["sh", str(Path(__file__).parents[2] / "tests/swarm/fake_agent.sh")]


def wait_until(predicate: Callable[[], bool]) -> None:
    deadline = time.monotonic() + DEADLINE
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_interrupt_and_resumption_keep_conversation(leader: object, project: Path) -> None:
    agents = askup.Agents()
    agents.spawn("a", FAKE_AGENT, kind="acp", prompt="HANG", no_sandbox=True)
    wait_until((project / "prompts").exists)
    agents.send("a", "second", interrupt=True)
    assert agents.wait("a").state == "done"
    agents.send("a", "-third")
    assert agents.wait("a").output == "reply"
    events = agents.read_events("a")
    assert [event["text"] for event in events if event["type"] == "user_message"] == ["HANG", "second", "-third"]
    assert len({event["id"] for event in events if event["type"] == "conversation"}) == 1
    assert [(agent.name, agent.tokens) for agent in agents.list_agents()] == [("a", 3000)]


async def test_message_to_ended_command_raises(leader: object) -> None:
    agents = askup.AsyncAgents()
    await agents.spawn("a", ["sh", "-c", "exit 3"])
    assert (await agents.wait("a")).fields["code"] == 3
    with pytest.raises(askup.AskupError, match="has ended"):
        await agents.send("a", "hello")


async def test_task_is_started_and_its_run_resumed(
    leader: object, project: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    program = project.parent / "bin/opencode"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\nexec {shlex.join(FAKE_AGENT)}\n")
    program.chmod(0o700)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    (project.parent / "home/.gitconfig").write_text("[user]\nname = Test\nemail = test@example.test\n")
    for arguments in ["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "Start"]:
        await asyncio.to_thread(subprocess.run, ["git", *arguments], check=True)

    agents = askup.AsyncAgents()
    first_run = await agents.start_task("opencode", "CRASH", name="fix", no_sandbox=True)
    failed = await agents.wait("fix")
    assert (failed.run, failed.state) == (first_run, "failed")
    second_run = await agents.resume_run(first_run)
    assert second_run != first_run
    assert (await agents.wait("fix")).run == second_run
    with pytest.raises(askup.AskupError, match="not a valid run id"):
        await agents.resume_run("999")


def test_gated_function_holds_slot_while_it_runs(one_slot: None, worker: askup.Worker) -> None:
    has_started, may_return = threading.Event(), threading.Event()

    @askup.gated("build", worker=worker)
    def build() -> None:
        has_started.set()
        may_return.wait(DEADLINE)

    holder = in_background(build)
    assert has_started.wait(DEADLINE)
    with askup.Worker("other") as other:
        waiter = other.post("build", {})
        # The leader replies to one client in order, so it has queued the first request once it answers this one.
        other.ask("Bash", {"command": "ls"})
        assert not waiter.done()
        may_return.set()
        holder.result(DEADLINE)
        with waiter.result(DEADLINE) as decision:
            assert decision.allowed
        assert worker.post("build", {}).result(DEADLINE).allowed
