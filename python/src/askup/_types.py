"""The values that askup's commands print."""

import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

Input = dict[str, Any]


class AskupError(Exception):
    """There is no decision. It is never a permission to go ahead."""


class Lease:
    """The `[concurrency]` slot of an allowed call. It is freed by `release`, or when it is garbage collected."""

    def __init__(self, on_release: Callable[[], None]) -> None:
        self.release = weakref.finalize(self, on_release)


@dataclass(frozen=True, slots=True)
class Decision:
    """The one answer to a request. It is true only if it allows the call exactly as it was asked."""

    behavior: Literal["allow", "deny"]
    by: Literal["policy", "hook", "classifier", "agent", "person", "timeout"]
    reason: str
    updated_input: Input | None = None
    """If set, this is what was allowed, and the original input was not."""
    message: str | None = None
    """The approver's words for the agent."""
    stop: bool = False
    """The approver wants the agent to stop."""
    lease: Lease | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_json(cls, line: Mapping[str, Any], lease: Lease | None = None) -> Self:
        optional = line.get("updatedInput"), line.get("message"), line.get("stop", False)
        return cls(line["behavior"], line["by"], line["reason"], *optional, lease)

    @property
    def allowed(self) -> bool:
        """Whether the call may run, with `updated_input` if that is set."""
        return self.behavior == "allow"

    @property
    def explanation(self) -> str:
        """What to tell the agent."""
        return self.message or self.reason

    def __bool__(self) -> bool:
        return self.allowed and self.updated_input is None

    def release(self) -> None:
        """Frees the call's `[concurrency]` slot, if it has one. Leaving a `with` block does the same."""
        if self.lease:
            self.lease.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def input_to_run(self, asked: Mapping[str, Any]) -> Input:
        """The input that was allowed. Raises `Denied` if none was."""
        if not self.allowed:
            raise Denied(self)
        return dict(asked) if self.updated_input is None else self.updated_input


class Denied(Exception):
    """The call may not run."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        return f"[askup] This call was denied: {self.decision.explanation}"


@dataclass(frozen=True, slots=True)
class Request:
    """A request that is waiting for an answer."""

    ticket: str
    id: str
    agent: str
    tool: str
    input: Input
    cwd: str
    group: str
    reason: str
    suggestions: list[str]
    holder: str | None
    """The agent whose grant covers it, if any."""

    @classmethod
    def from_json(cls, line: Mapping[str, Any]) -> Self:
        return cls(**{name: line[name] for name in cls.__dataclass_fields__})


@dataclass(frozen=True, slots=True)
class Closed:
    """A request that is no longer waiting."""

    ticket: str


@dataclass(frozen=True, slots=True)
class Outcome:
    """What became of an answer."""

    won: list[str]
    """The tickets that it decided."""
    lost: dict[str, str]
    """The tickets that it did not, each with the reason."""
