"""The side that asks."""

import asyncio
import functools
import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import Any, Self, TypedDict, Unpack

from ._link import Link
from ._program import StrPath, environment, find_program
from ._types import AskupError, Decision

INCOMPLETE_BATCH_SECONDS = 1.0
"""How long an allowed call keeps its `[concurrency]` slot while others of its batch are undecided."""


class AskOptions(TypedDict, total=False):
    cwd: StrPath | None
    """Where relative paths start. The default is the worker's `cwd`, or else the current directory."""
    timeout: float | None
    """The request is denied if nobody has decided it in this many seconds."""
    subagent: str | None
    """Which of the agent's own sub-agents made the call. It is only shown."""
    needs_person: str | None
    """Why only a person may allow the call."""


class BaseWorker:
    """What `Worker` and `AsyncWorker` share. Adapters and `gated` take either.

    The `askup worker` process starts with the first request, and again after a failure or a fork.
    """

    def __init__(
        self,
        agent: str | None = None,
        *,
        cwd: StrPath | None = None,
        state_dir: StrPath | None = None,
        headless: bool = False,
        coordinator: bool = False,
    ) -> None:
        """`agent` is the name that approvers see, and `cwd` selects the project whose settings apply."""
        switches = {f"--agent={agent}": agent, "--headless": headless, "--coordinator": coordinator}
        self._arguments = ["worker", *(flag for flag, is_set in switches.items() if is_set)]
        self._cwd = None if cwd is None else os.path.abspath(cwd)
        self._state_dir = None if state_dir is None else os.path.abspath(state_dir)
        self._lock = threading.Lock()
        self._links: dict[int, Link] = {}
        self._finalizer = weakref.finalize(self, _close, self._links)

    def post(self, tool: str, input: Mapping[str, Any], **options: Unpack[AskOptions]) -> Future[Decision]:
        """Posts a request without waiting. Cancelling the future withdraws it."""
        why = options.get("needs_person")
        request = {
            "tool": tool,
            "input": dict(input),
            "cwd": os.path.join(self._cwd or os.getcwd(), options.get("cwd") or "").rstrip("/") or "/",
            "timeout": options.get("timeout"),
            "subagent": options.get("subagent"),
            "check": None if why is None else {"ask": why},
        }
        future = self._link().post(request)
        # A worker that is collected closes, so it has to outlive its requests.
        future.add_done_callback(lambda _: self)
        return future

    def close(self) -> None:
        """Withdraws the open requests, whose callers get `AskupError`."""
        with self._lock:
            self._finalizer()

    def _link(self) -> Link:
        with self._lock:
            if not self._finalizer.alive:
                raise AskupError("the worker was closed")
            link = self._links.get(os.getpid())
            if link is None or link.ended:
                command = [find_program(), *self._arguments]
                link = self._links[os.getpid()] = Link(command, self._cwd or os.getcwd(), environment(self._state_dir))
            return link


def _close(links: dict[int, Link]) -> None:
    if link := links.get(os.getpid()):
        link.close()


class Worker(BaseWorker):
    """Asks and blocks. Any number of threads can share one."""

    def ask(self, tool: str, input: Mapping[str, Any], **options: Unpack[AskOptions]) -> Decision:
        """Waits for the decision, through any outage of the leader. An interruption withdraws the request."""
        return wait(self.post(tool, input, **options))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncWorker(BaseWorker):
    """Asks from asyncio tasks."""

    async def ask(self, tool: str, input: Mapping[str, Any], **options: Unpack[AskOptions]) -> Decision:
        """Waits for the decision, through any outage of the leader. Cancelling the task withdraws the request."""
        return await asyncio.wrap_future(self.post(tool, input, **options))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)


@functools.cache
def _shared_worker() -> Worker:
    return Worker()


def or_shared(worker: BaseWorker | None) -> BaseWorker:
    return worker or _shared_worker()


def wait(future: Future[Decision]) -> Decision:
    try:
        return future.result()
    finally:
        future.cancel()


def _get_decision(future: Future[Decision]) -> Decision | None:
    return future.result() if future.done() and not future.cancelled() and future.exception() is None else None


class Batch:
    """Requests that wait in the inbox together. Leaving the block withdraws the open ones, and frees all slots."""

    def __init__(self, worker: BaseWorker | None, calls: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
        self._futures: list[Future[Decision]] = []
        try:
            for tool, input in calls:
                self._futures.append(or_shared(worker).post(tool, input))
                self._futures[-1].add_done_callback(self._start_slot_timer)
        except BaseException:
            self.__exit__()
            raise

    def _start_slot_timer(self, future: Future[Decision]) -> None:
        if (decision := _get_decision(future)) is not None and decision.lease:
            timer = threading.Timer(INCOMPLETE_BATCH_SECONDS, self._release_if_incomplete, [decision])
            timer.daemon = True
            timer.start()

    def _release_if_incomplete(self, decision: Decision) -> None:
        # No call of a batch runs until all are decided, so one that kept its slot could block another for ever.
        if not all(future.done() for future in self._futures):
            decision.release()

    def release_slots(self) -> None:
        for future in self._futures:
            if (decision := _get_decision(future)) is not None:
                decision.release()

    def decisions(self) -> list[Decision]:
        return [future.result() for future in self._futures]

    async def adecisions(self) -> list[Decision]:
        return [await asyncio.wrap_future(future) for future in self._futures]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for future in self._futures:
            future.cancel()
        self.release_slots()
