import asyncio
import dataclasses
from pathlib import Path

import pytest
from conftest import DEADLINE, in_background

import askup


@dataclasses.dataclass
class Size:
    width: int


@pytest.fixture
def save(worker):
    @askup.gated(worker=worker, hide=["token"])
    def save(path, size, *tags, force=False, token=None):
        return path, size, tags, force, token

    return save


SHOWN = {"path": "a", "size": {"width": 1}, "tags": ["x"], "force": False}


def test_a_bare_decorator_uses_the_name_of_the_function(leader):
    @askup.gated
    def safe(count):
        """Counts."""
        return count + 1

    @askup.gated
    def unsafe():
        pytest.fail("it ran")

    assert (safe(1), safe.__doc__) == (2, "Counts.")
    with pytest.raises(askup.Denied, match="unsafe"):
        unsafe()


def test_a_method_runs_as_edited(worker, person):
    class Shell:
        @askup.gated("Bash", worker=worker)
        def run(self, command):
            return command

    person.will_answer(1, lambda request: person.approve(request, input={"command": "make -n"}))
    assert Shell().run("make") == "make -n"


def test_edits_keep_the_types_of_the_arguments(save, person):
    edit = {**SHOWN, "path": "b", "tags": ["y", "z"], "force": True}
    seen = person.will_answer(1, lambda request: person.approve(request, input=edit))
    assert save(Path("a"), Size(1), "x", token="hush") == (Path("b"), Size(1), ("y", "z"), True, "hush")
    assert seen.result()[0].input == SHOWN


@pytest.mark.parametrize(
    "edit", [{"path": "a"}, {**SHOWN, "token": 1}, {**SHOWN, "size": {}}, {**SHOWN, "force": "no"}]
)
def test_an_edit_that_does_not_fit_runs_nothing(save, person, edit):
    person.will_answer(1, lambda request: person.approve(request, input=edit))
    with pytest.raises(askup.AskupError, match="edited"):
        save(Path("a"), Size(1), "x")


def test_what_cannot_be_shown_or_has_changed_does_not_run(save, person):
    with pytest.raises(askup.AskupError, match=r"hide=\['size'\]"):
        save("a", object())
    size = Size(1)
    saving = in_background(save, "a", size)
    requests = person.sees(1)
    size.width = 2
    person.approve(requests)
    with pytest.raises(askup.AskupError, match="changed"):
        saving.result(DEADLINE)


def test_a_failure_runs_nothing(closed_worker):
    with pytest.raises(askup.AskupError):
        askup.gated("safe", worker=closed_worker)(lambda: pytest.fail("it ran"))()


async def test_coroutines_and_their_generators(worker, person):
    @askup.gated(worker=worker)
    async def double(number):
        return 2 * number

    @askup.gated("safe", worker=worker)
    async def count(limit):
        for number in range(limit):
            yield number

    assert [number async for number in count(2)] == [0, 1]
    abandoned = asyncio.create_task(double(1))
    await asyncio.to_thread(person.sees, 1)
    abandoned.cancel()
    await asyncio.to_thread(person.sees, 0)
    person.will_answer(1, lambda request: person.approve(request, input={"number": 5}))
    assert await double(1) == 10
