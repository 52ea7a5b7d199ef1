"""The side that answers: the person or, inside an agent, that agent with its grant."""

import asyncio
import contextlib
import json
import subprocess
import sys
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping
from typing import Any, TypedDict, Unpack

from ._program import StrPath, encode, environment, failure, find_program
from ._types import AskupError, Closed, Outcome, Request

Tickets = str | Request | Iterable[str | Request]

# A command line holds only so many.
TICKETS_PER_COMMAND = 20_000


class Answer(TypedDict, total=False):
    message: str
    """Words for the agent."""
    always: bool
    """Also save the rule on offer."""


class Approval(Answer, total=False):
    input: Mapping[str, Any]
    """Allow this input instead."""


class Denial(Answer, total=False):
    stop: bool
    """Also stop the agent and all below it."""


class Approver:
    """Each method runs one of askup's commands. An answer names its tickets, so nothing unseen is swept in."""

    def __init__(self, *, state_dir: StrPath | None = None) -> None:
        self._environment = environment(state_dir)

    def pending(self) -> list[Request]:
        """The waiting requests, oldest first."""
        return [Request.from_json(line) for line in self._run(["pending"])]

    def follow(self) -> Generator[Request | Closed]:
        """What is waiting, and then each arrival and departure. Close the generator to stop."""
        with subprocess.Popen(_follow_command(), **_streams(self._environment)) as process:
            try:
                yield from map(_event, process.stdout or ())
                raise failure(process.communicate()[1])
            finally:
                process.kill()

    def approve(self, tickets: Tickets, **answer: Unpack[Approval]) -> Outcome:
        """Allows requests. When it returns, the decisions that it won are on disk."""
        return self._answer("approve", tickets, answer)

    def deny(self, tickets: Tickets, **answer: Unpack[Denial]) -> Outcome:
        """Denies requests. When it returns, the decisions that it won are on disk."""
        return self._answer("deny", tickets, answer)

    def _answer(self, verb: str, tickets: Tickets, answer: Mapping[str, Any]) -> Outcome:
        if unknown := answer.keys() - (Approval if verb == "approve" else Denial).__optional_keys__:
            raise TypeError(f"{verb}() takes no {', '.join(sorted(unknown))}")
        flags = [f"--{name}" for name in ("always", "stop") if answer.get(name)]
        if answer.get("message") is not None:
            flags.append(f"--message={answer['message']}")
        if answer.get("input") is not None:
            flags.append(f"--input={encode(dict(answer['input']))}")
        items = [tickets] if isinstance(tickets, str | Request) else tickets
        names = [item.ticket if isinstance(item, Request) else item for item in items]
        lines = []
        for start in range(0, len(names), TICKETS_PER_COMMAND):
            lines += self._run([verb, *flags], names[start : start + TICKETS_PER_COMMAND])
        won = [line["ticket"] for line in lines if line["won"]]
        return Outcome(won, {line["ticket"]: line["why"] for line in lines if not line["won"]})

    def _run(self, arguments: list[str], tickets: Iterable[str] = ()) -> list[dict[str, Any]]:
        command = [find_program(), *arguments, "--json", "--", *tickets]
        try:
            finished = subprocess.run(command, check=False, **_streams(self._environment))
        except (OSError, ValueError) as error:
            raise AskupError(f"cannot run askup {arguments[0]}: {error}") from error
        # Status 1 with lines is a lost race, which the lines describe.
        if finished.returncode != 0 and (finished.returncode != 1 or not finished.stdout):
            raise failure(finished.stderr)
        return [json.loads(line) for line in finished.stdout.splitlines()]


class AsyncApprover:
    """`Approver`, for asyncio. An answer that has been started is carried out even if its task is cancelled."""

    def __init__(self, *, state_dir: StrPath | None = None) -> None:
        self._blocking = Approver(state_dir=state_dir)
        self._environment = environment(state_dir)

    async def pending(self) -> list[Request]:
        return await asyncio.to_thread(self._blocking.pending)

    async def follow(self) -> AsyncGenerator[Request | Closed]:
        streams = _streams(self._environment)
        process = await asyncio.create_subprocess_exec(*_follow_command(), limit=sys.maxsize // 2, **streams)
        try:
            while process.stdout and (line := await process.stdout.readline()):
                yield _event(line)
            raise failure((await process.communicate())[1])
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def approve(self, tickets: Tickets, **answer: Unpack[Approval]) -> Outcome:
        return await asyncio.to_thread(self._blocking.approve, tickets, **answer)

    async def deny(self, tickets: Tickets, **answer: Unpack[Denial]) -> Outcome:
        return await asyncio.to_thread(self._blocking.deny, tickets, **answer)


def _streams(environment: Mapping[str, str] | None) -> dict[str, Any]:
    return {"env": environment, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def _follow_command() -> list[str]:
    return [find_program(), "pending", "--json", "--follow"]


def _event(text: bytes) -> Request | Closed:
    line = json.loads(text)
    return Closed(line["ticket"]) if line.get("closed") else Request.from_json(line)
