"""One `askup worker` process, shared by any number of threads and event loops."""

import contextlib
import itertools
import json
import subprocess
import threading
from collections.abc import Mapping
from concurrent.futures import Future, InvalidStateError
from queue import SimpleQueue
from typing import IO, Any

from ._program import encode, failure
from ._types import AskupError, Decision, Lease

# The program cannot tell whose request a longer line is.
LINE_BYTES = 63 << 20


class Link:
    """A thread writes and another reads, so that no caller blocks on a pipe or is interrupted in mid-line."""

    def __init__(self, command: list[str], cwd: str, environment: Mapping[str, str] | None) -> None:
        pipe = subprocess.PIPE
        try:
            # In a group of its own, it is not ended by a Ctrl-C that the caller survives.
            self._process = subprocess.Popen(
                command, cwd=cwd, env=environment, stdin=pipe, stdout=pipe, stderr=pipe, process_group=0
            )
        except OSError as error:
            raise AskupError(f"cannot run {command[0]}: {error}") from error
        self._ids = itertools.count(1)
        self._outgoing: SimpleQueue[bytes | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._open: dict[int, Future[Decision]] = {}
        self.ended: AskupError | None = None
        streams = self._process.stdout, self._process.stderr
        threading.Thread(target=self._write, args=[self._process.stdin], name="askup-write", daemon=True).start()
        threading.Thread(target=self._read, args=streams, name="askup-read", daemon=True).start()

    def post(self, request: Mapping[str, Any]) -> Future[Decision]:
        """Cancelling the future withdraws the request."""
        number, future = next(self._ids), Future[Decision]()
        line = (encode({"id": number, **request}) + "\n").encode()
        if len(line) > LINE_BYTES:
            raise AskupError(f"a request may take at most {LINE_BYTES} bytes")
        with self._lock:
            if self.ended:
                raise AskupError(*self.ended.args)
            self._open[number] = future
        future.add_done_callback(lambda _: self._withdraw(number))
        self._outgoing.put(line)
        return future

    def close(self) -> None:
        """Withdraws the open requests, and ends the process."""
        self._end(AskupError("the worker was closed"))
        self._process.wait()

    def _withdraw(self, number: int) -> None:
        if self._open.pop(number, None):
            self._outgoing.put(b'{"cancel":%d}\n' % number)

    def _write(self, stdin: IO[bytes]) -> None:
        # The reader reports why the process has gone.
        with contextlib.suppress(OSError), stdin:
            while line := self._outgoing.get():
                stdin.write(line)
                stdin.flush()

    def _read(self, stdout: IO[bytes], stderr: IO[bytes]) -> None:
        with stdout, stderr:
            try:
                for line in stdout:
                    self._deliver(json.loads(line))
                self._end(failure(stderr.read()))
            except Exception as error:  # noqa: BLE001 - whatever it is, the callers must not wait for ever
                self._end(AskupError(f"the reply of the askup program makes no sense: {error}"))
        self._process.wait()

    def _deliver(self, reply: Mapping[str, Any]) -> None:
        if reply["id"] is None:
            raise AskupError(reply["error"])
        release_line = b'{"release":%d}\n' % reply["id"]
        lease = Lease(lambda: self._outgoing.put(release_line)) if reply.get("lease") else None
        result = AskupError(reply["error"]) if "error" in reply else Decision.from_json(reply, lease)
        if future := self._open.pop(reply["id"], None):
            _settle(future, result)

    def _end(self, error: AskupError) -> None:
        with self._lock:
            self.ended = self.ended or error
            abandoned, self._open = self._open.copy(), {}
        self._process.terminate()
        self._outgoing.put(None)
        for future in abandoned.values():
            _settle(future, AskupError(*self.ended.args))


def _settle(future: Future[Decision], result: Decision | AskupError) -> None:
    # Its caller may have cancelled it a moment ago.
    with contextlib.suppress(InvalidStateError):
        if isinstance(result, AskupError):
            future.set_exception(result)
        else:
            future.set_result(result)
