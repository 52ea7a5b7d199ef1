"""A private leader, home and project for each test. `askup` must be on the PATH."""

import json
import os
import subprocess
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import pytest

import askup

DEADLINE = 90
RULES = {
    "allow": ["Bash(touch allowed)", "safe"],
    "deny": ["Bash(touch denied)", "Read(secret.txt)", "mcp__db__drop", "unsafe"],
}


def in_background(function, *args, **kwargs):
    """Runs on a thread that cannot keep a failed test alive."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:  # noqa: BLE001 - the future carries it
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Person(askup.Approver):
    def sees(self, count):
        """Waits until exactly this many requests are pending."""
        start = time.monotonic()
        while len(pending := self.pending()) != count:
            assert time.monotonic() - start < DEADLINE, f"{pending} are pending, not {count}"
            time.sleep(0.02)
        return pending

    def will_answer(self, count, answer):
        """Calls `answer` with each request once that many are pending. The future gives the requests."""

        def run():
            requests = self.sees(count)
            for request in requests:
                answer(request)
            return requests

        return in_background(run)


class Leader:
    def start(self):
        self.process = subprocess.Popen(["askup", "serve"], stdout=subprocess.PIPE)
        assert self.process.stdout.readline().startswith(b"ready")

    def kill(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name in os.environ.keys() - {"PATH", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, path in {"HOME": "home", "XDG_CONFIG_HOME": "config", "ASKUP_DIR": "state", "TMPDIR": "tmp"}.items():
        (tmp_path / path).mkdir(mode=0o700)
        monkeypatch.setenv(name, str(tmp_path / path))
    (tmp_path / "config/askup").mkdir()
    (tmp_path / "config/askup/settings.json").write_text(json.dumps({"permissions": RULES}))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture
def one_slot(project: Path) -> None:
    """Allows `build` and `touch`, one call of each at a time. List it before `leader` or `worker`."""
    rules = ["build", "Bash(touch:*)"]
    settings = {"permissions": {"allow": rules}, "concurrency": dict.fromkeys(rules, 1)}
    (project.parent / "config/askup/settings.json").write_text(json.dumps(settings))


def is_slot_free(worker: askup.Worker) -> bool:
    """Returns whether a `touch` gets its slot at once."""
    waiter = worker.post("Bash", {"command": "touch probe"})
    # The leader replies to one client in order, so it has granted or queued the first request once it answers this one.
    worker.ask("Bash", {"command": "ls"})
    if waiter.cancel():
        return False
    waiter.result().release()
    return True


@pytest.fixture
def leader(project):
    leader = Leader()
    leader.start()
    yield leader
    leader.kill()


@pytest.fixture
def person(leader):
    return Person()


@pytest.fixture
def worker(leader):
    with askup.Worker("tester") as worker:
        yield worker


@pytest.fixture
def closed_worker():
    """A worker on which every request fails."""
    with askup.Worker() as worker:
        return worker
