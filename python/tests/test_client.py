import asyncio
import contextlib
import os
import signal
import subprocess
import sys

import pytest
from conftest import DEADLINE, in_background

import askup


def test_rules_answer_at_once(worker):
    allowed, denied = worker.ask("safe", {}), worker.ask("Bash", {"command": "touch denied"})
    assert (allowed.behavior, allowed.by, bool(allowed)) == ("allow", "policy", True)
    assert (denied.behavior, bool(denied)) == ("deny", False)
    with pytest.raises(askup.Denied, match="touch denied"):
        denied.input_to_run({})
    assert worker.ask("other", {}, timeout=0.01).by == "timeout"
    assert worker.ask("safe", {}, timeout=0.01, needs_person="unsure").by == "timeout"


def test_each_thread_gets_its_own_answer(worker, person):
    asked = [in_background(worker.ask, "put", {"row": row}) for row in range(20)]
    requests = sorted(person.sees(20), key=lambda request: request.input["row"])
    assert requests[0].agent == "tester"
    person.deny(requests[0], message="--not that one")
    person.approve(requests[1].ticket, input={"row": "é\n"})
    outcome = person.approve(requests)
    assert (len(outcome.won), sorted(outcome.lost)) == (18, sorted(request.ticket for request in requests[:2]))
    assert person.approve([]) == askup.Outcome([], {})

    denied, edited, *rest = [future.result(DEADLINE) for future in asked]
    assert (denied.allowed, denied.explanation) == (False, "--not that one")
    assert (edited.allowed, bool(edited), edited.input_to_run({"row": 1})) == (True, False, {"row": "é\n"})
    assert all(rest)


def test_a_large_input_arrives_whole_and_outlasts_the_leader(worker, person, leader):
    text = 'é"\n' + "x" * (8 << 20)
    decision = worker.post("put", {"text": text})
    assert person.sees(1)[0].input["text"] == text
    leader.kill()
    leader.start()
    person.approve(person.sees(1))
    assert decision.result(DEADLINE)


@pytest.mark.parametrize("input", [{"a": float("nan")}, {"a": object()}, {1: 1, "1": 2}, {"a": "\ud800"}])
def test_bad_input_is_never_allowed_and_harms_no_other_request(worker, input):
    with contextlib.suppress(askup.AskupError):
        assert not worker.ask("safe", input).allowed
    assert worker.ask("safe", {})


def test_no_leader_is_an_error():
    with askup.Worker() as worker, pytest.raises(askup.AskupError, match="no leader is running"):
        worker.ask("safe", {})
    with pytest.raises(askup.AskupError, match="no leader is running"):
        askup.Approver().pending()
    with pytest.raises(askup.AskupError, match="no leader is running"):
        next(askup.Approver().follow())


def test_the_death_of_the_process_fails_its_requests_and_the_next_starts_another(worker, person):
    decision = worker.post("put", {})
    person.sees(1)
    worker._link()._process.kill()
    with pytest.raises(askup.AskupError):
        decision.result(DEADLINE)
    assert worker.ask("safe", {})


def test_closing_withdraws_what_is_open(worker, person):
    decision = worker.post("put", {})
    person.sees(1)
    worker.close()
    with pytest.raises(askup.AskupError, match="closed"):
        decision.result(DEADLINE)
    person.sees(0)


def test_a_request_is_made_from_the_current_directory(worker, person, project, monkeypatch):
    worker.ask("safe", {})
    (project / "sub").mkdir()
    monkeypatch.chdir("sub")
    worker.post("put", {})
    assert person.sees(1)[0].cwd == str(project / "sub")


def python(script):
    return subprocess.Popen([sys.executable, "-c", script], env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)})


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_program_that_ends_leaves_nothing_in_the_inbox(person, ending):
    script = "import askup, signal; signal.signal(2, signal.default_int_handler); askup.Worker().ask('put', {})"
    with python(script) as program:
        person.sees(1)
        program.send_signal(ending)
    person.sees(0)


def test_a_forked_process_has_a_worker_of_its_own(leader):
    script = """import askup, os, sys
worker = askup.Worker()
assert worker.ask("safe", {})
if os.fork() == 0:
    sys.exit(not worker.ask("safe", {}))
assert os.wait()[1] == 0 and worker.ask("safe", {})"""
    assert python(script).wait(DEADLINE) == 0


def test_following_shows_arrivals_and_departures(worker, person):
    decision = worker.post("put", {})
    with contextlib.closing(person.follow()) as events:
        request = next(events)
        decision.cancel()
        assert next(events) == askup.Closed(request.ticket)


async def test_tasks_wait_together_and_cancelling_one_withdraws_it(leader):
    approver = askup.AsyncApprover()
    async with askup.AsyncWorker() as worker, contextlib.aclosing(approver.follow()) as events:
        tasks = [asyncio.create_task(worker.ask("put", {"row": row, "pad": "x" * 70_000})) for row in range(3)]
        first, second, third = [await anext(events) for _ in tasks]
        tasks[0].cancel()
        assert await anext(events) == askup.Closed(first.ticket)
        assert len(await approver.pending()) == 2
        assert (await approver.approve([first, second])).won == [second.ticket]
        await approver.deny(third)
        assert [decision.behavior for decision in await asyncio.gather(*tasks[1:])] == ["allow", "deny"]
