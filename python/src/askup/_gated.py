"""A decorator that asks before each call of a function."""

import asyncio
import contextlib
import dataclasses
import enum
import functools
import inspect
import json
import os
from collections.abc import AsyncIterator, Callable, Collection, Generator, Mapping
from concurrent.futures import Future
from pathlib import PurePath
from typing import Any, TypeVar, cast, overload

from ._program import encode
from ._types import AskupError, Decision, Input
from ._worker import BaseWorker, or_shared, wait

F = TypeVar("F", bound=Callable[..., Any])


@overload
def gated(tool: F, /) -> F: ...
@overload
def gated(
    tool: str | None = None,
    *,
    worker: BaseWorker | None = None,
    timeout: float | None = None,
    hide: Collection[str] = (),
) -> Callable[[F], F]: ...
def gated(
    tool: F | str | None = None,
    *,
    worker: BaseWorker | None = None,
    timeout: float | None = None,
    hide: Collection[str] = (),
) -> F | Callable[[F], F]:
    """Runs the function only when its call is allowed, and with the arguments that were allowed.

    The tool's name is `tool`, or else the function's. Its input is the arguments by name, without `self`, `cls` and
    those in `hide`. A deny raises `Denied`; a failure, or an edit that does not fit the function, raises `AskupError`.
    """
    hidden = {hide} if isinstance(hide, str) else set(hide)

    def decorate(function: F) -> F:
        name = tool if isinstance(tool, str) else function.__name__
        signature = inspect.signature(function)
        if unknown := hidden - signature.parameters.keys():
            raise TypeError(f"{name} has no parameter {', '.join(sorted(unknown))} to hide")
        unseen = hidden | ({"self", "cls"} & set(list(signature.parameters)[:1]))

        def post(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[_Call, Future[Decision]]:
            call = _Call(signature.bind(*args, **kwargs), unseen)
            return call, or_shared(worker).post(name, call.shown, timeout=timeout)

        def blocking(*args: Any, **kwargs: Any) -> Any:
            call, request = post(args, kwargs)
            with contextlib.ExitStack() as stack:
                result = call.run(function, stack.enter_context(wait(request)))
                if inspect.isgeneratorfunction(function):
                    return _yield_within(stack.pop_all(), result)
                return result

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            call, request = post(args, kwargs)
            with await asyncio.wrap_future(request) as decision:
                return await call.run(function, decision)

        async def generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            call, request = post(args, kwargs)
            with await asyncio.wrap_future(request) as decision:
                async with contextlib.aclosing(call.run(function, decision)) as items:
                    async for item in items:
                        yield item

        wrapper: Callable[..., Any] = blocking
        if inspect.iscoroutinefunction(function):
            wrapper = coroutine
        elif inspect.isasyncgenfunction(function):
            wrapper = generator
        return cast(F, functools.update_wrapper(wrapper, function))

    return decorate(tool) if callable(tool) else decorate


def _yield_within(stack: contextlib.ExitStack, items: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    with stack:
        return (yield from items)


class _Call:
    """A function's arguments, and what the approver is shown of them."""

    def __init__(self, bound: inspect.BoundArguments, unseen: Collection[str]) -> None:
        bound.apply_defaults()
        self._bound, self._unseen = bound, unseen
        self.shown = self._describe()

    def _describe(self) -> Input:
        arguments = self._bound.arguments.items()
        return {name: _plain(value, name) for name, value in arguments if name not in self._unseen}

    def run(self, function: Callable[..., Any], decision: Decision) -> Any:
        allowed = decision.input_to_run(self.shown)
        if self._describe() != self.shown:
            raise AskupError("an argument changed while the call waited, so it is not the call that was allowed")
        if allowed.keys() != self.shown.keys():
            raise AskupError(f"the edited input must have exactly the keys {sorted(self.shown)}")
        for name, value in allowed.items():
            if value is not self.shown[name] and encode(value) != encode(self.shown[name]):
                self._bound.arguments[name] = self._edited(name, value)
        return function(*self._bound.args, **self._bound.kwargs)

    def _edited(self, name: str, value: Any) -> Any:
        """The edited value, in the type of the argument that it replaces."""
        original = self._bound.arguments[name]
        if isinstance(original, PurePath) and isinstance(value, str):
            return type(original)(value)
        if type(original) is tuple and isinstance(value, list) and _is_json(list(original)):
            return tuple(value)
        is_same_kind = type(value) is type(original) or (type(value), type(original)) == (int, float)
        if _is_json(original) and (is_same_kind or original is None):
            return value
        raise AskupError(f"{name} is a {type(original).__name__}, and cannot be edited to {json.dumps(value)[:200]}")


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(map(_is_json, value.values()))
    if type(value) is list:
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)


def _plain(value: Any, name: str) -> Any:
    """A copy in JSON's types. Nothing is shown by its `repr`, which could leave out what matters."""
    if isinstance(value, enum.Enum):
        return _plain(value.value, name)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item, name) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _plain(item, name) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name), name) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    raise AskupError(f"{name} holds a {type(value).__name__}, which cannot be shown as JSON; use hide=[{name!r}]")
