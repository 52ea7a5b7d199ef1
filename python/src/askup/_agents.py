"""Starting, watching and steering agents: as the person or, inside an agent, as that agent."""

import asyncio
import json
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypedDict, Unpack

from ._program import StrPath, environment, failure, find_program
from ._types import AskupError


@dataclass(frozen=True, slots=True)
class Agent:
    """One line of `askup agents --json`."""

    name: str
    run: str
    kind: str
    state: str
    activity: str | None
    """What it is doing, such as its current call."""
    tokens: int
    """Input plus output."""
    cost_usd: float | None
    output: str | None
    """Its final answer or the end of its output. Only `wait` sets it."""
    fields: Mapping[str, Any]
    """The whole line."""

    @classmethod
    def from_json(cls, line: Mapping[str, Any]) -> Self:
        usage = line["usage"] or {}
        return cls(
            **{name: line[name] for name in ("name", "run", "kind", "state", "activity")},
            tokens=usage.get("inputTokens", 0) + usage.get("outputTokens", 0),
            cost_usd=usage.get("costUsd"),
            output=line.get("output"),
            fields=line,
        )


class BudgetOptions(TypedDict, total=False):
    max_tokens: int
    max_cost_usd: float


class TaskOptions(BudgetOptions, total=False):
    """The flags of `askup run --kind --prompt`."""

    count: int
    name: str
    model: str
    base: str
    setup: str
    verify: str
    no_sandbox: bool


class SpawnOptions(BudgetOptions, total=False):
    """The flags of `askup spawn`."""

    kind: str
    prompt: str
    model: str
    mode: str
    allow: list[str]
    ask: list[str]
    deny: list[str]
    may_approve: list[str]
    sandbox: bool
    no_sandbox: bool
    worktree: bool
    timeout: float
    restarts: int


class Agents:
    """Each method runs one of askup's commands in `cwd`, and raises `AskupError` if that fails."""

    def __init__(self, *, cwd: StrPath | None = None, state_dir: StrPath | None = None) -> None:
        self._cwd = cwd
        self._environment = environment(state_dir)

    def list_agents(self) -> list[Agent]:
        return [Agent.from_json(line) for line in self._query_json(["agents"])]

    def start_task(self, kind: str, prompt: str, **options: Unpack[TaskOptions]) -> str:
        """Starts a task in a sandbox and a worktree, in the background. Returns the run's id."""
        flags = _format_flags(options, TaskOptions.__optional_keys__)
        return self._run_command(["run", "--detach", f"--kind={kind}", f"--prompt={prompt}", *flags]).strip()

    def spawn(self, name: str, command: Iterable[str] = (), **options: Unpack[SpawnOptions]) -> None:
        """Starts one agent from `command`, or from `kind` and `prompt`. Inside an agent it is a child."""
        flags = _format_flags(options, SpawnOptions.__optional_keys__)
        self._run_command(["spawn", f"--name={name}", *flags, "--", *command])

    def send(self, name: str, text: str, *, interrupt: bool = False) -> None:
        """Sends a follow-up, and resumes the agent if it has ended. `interrupt` first ends its call and turn."""
        self._run_command(["send", *(["--interrupt"] if interrupt else []), "--", name, "-"], stdin_text=text)

    def resume_run(self, run: str | None = None) -> str:
        """Continues the unfinished agents of `run`, or of the latest run in `cwd`. Returns the new run's id."""
        return self._run_command(["resume", "--detach", "--", *([run] if run else [])]).strip()

    def stop(self, name: str) -> None:
        self._run_command(["stop", "--", name])

    def wait(self, name: str) -> Agent:
        """Returns the agent once it has ended, whether or not it succeeded."""
        return Agent.from_json(self._query_json(["wait"], name)[0])

    def read_events(self, name: str) -> list[dict[str, Any]]:
        """Returns the agent's transcript so far, as `askup logs --json` prints it."""
        return self._query_json(["logs"], name)

    def _query_json(self, arguments: list[str], *operands: str) -> list[dict[str, Any]]:
        stdout = self._run_command([*arguments, "--json", "--", *operands])
        return [json.loads(line) for line in stdout.split("\n") if line]

    def _run_command(self, arguments: list[str], stdin_text: str = "") -> str:
        try:
            result = subprocess.run(
                [find_program(), *arguments],
                input=stdin_text.encode(),
                capture_output=True,
                check=False,
                cwd=self._cwd,
                env=self._environment,
            )
        except (OSError, ValueError) as error:
            raise AskupError(f"cannot run askup {arguments[0]}: {error}") from error
        # `wait` prints its line and exits with the agent's status.
        if result.returncode != 0 and not (arguments[0] == "wait" and result.stdout):
            raise failure(result.stderr)
        return result.stdout.decode()


class AsyncAgents:
    """`Agents`, for asyncio. A command that has started runs to its end even if its task is cancelled."""

    def __init__(self, *, cwd: StrPath | None = None, state_dir: StrPath | None = None) -> None:
        self._blocking = Agents(cwd=cwd, state_dir=state_dir)

    async def list_agents(self) -> list[Agent]:
        return await asyncio.to_thread(self._blocking.list_agents)

    async def start_task(self, kind: str, prompt: str, **options: Unpack[TaskOptions]) -> str:
        return await asyncio.to_thread(self._blocking.start_task, kind, prompt, **options)

    async def spawn(self, name: str, command: Iterable[str] = (), **options: Unpack[SpawnOptions]) -> None:
        await asyncio.to_thread(self._blocking.spawn, name, command, **options)

    async def send(self, name: str, text: str, *, interrupt: bool = False) -> None:
        await asyncio.to_thread(self._blocking.send, name, text, interrupt=interrupt)

    async def resume_run(self, run: str | None = None) -> str:
        return await asyncio.to_thread(self._blocking.resume_run, run)

    async def stop(self, name: str) -> None:
        await asyncio.to_thread(self._blocking.stop, name)

    async def wait(self, name: str) -> Agent:
        return await asyncio.to_thread(self._blocking.wait, name)

    async def read_events(self, name: str) -> list[dict[str, Any]]:
        return await asyncio.to_thread(self._blocking.read_events, name)


def _format_flags(options: Mapping[str, Any], known_names: frozenset[str]) -> list[str]:
    if unknown_names := options.keys() - known_names:
        raise TypeError(f"unexpected keyword argument {', '.join(sorted(unknown_names))}")
    flags: list[str] = []
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            flags.append(flag)
        elif value is not None and value is not False:
            flags += [f"{flag}={item}" for item in (value if isinstance(value, list) else [value])]
    return flags
