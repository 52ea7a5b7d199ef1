"""Finding the `askup` program, and talking to it in JSON."""

import json
import os
import shutil
import sysconfig
from typing import Any

from ._types import AskupError

StrPath = str | os.PathLike[str]


def find_program() -> str:
    """The program of this installation or, inside an agent that askup launched, the one that launched it."""
    installed = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", f"{os.name}_user")]
    on_path = os.get_exec_path()
    places = on_path + installed if os.environ.get("ASKUP_AGENT") else installed + on_path
    if found := shutil.which("askup", path=os.pathsep.join(places)):
        return found
    raise AskupError("the askup program is neither in this environment nor on the PATH")


def environment(state_dir: StrPath | None) -> dict[str, str] | None:
    return None if state_dir is None else {**os.environ, "ASKUP_DIR": os.path.abspath(state_dir)}


def encode(value: Any) -> str:
    try:
        return json.dumps(value, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise AskupError(f"the input cannot be written as JSON: {error}") from error


def failure(stderr: bytes) -> AskupError:
    """The error of a program that ended without an answer."""
    return AskupError(stderr.decode(errors="replace").strip().removeprefix("askup: ") or "the askup program ended")
