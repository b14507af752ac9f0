"""Observes which source code this process executes and which files it reads, through Python's audit events.

`import seedbed` installs the hook, so this module imports only the standard library.
"""

import os
import re
import sys
import sysconfig
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

# Called with the kind of access ("read", "write" or "list"), the path, and the source file being imported, if any.
AccessListener = Callable[[str, str, str | None], None]

EVENTS = frozenset({"exec", "open", "os.listdir", "os.scandir", "sqlite3.connect"})
SYSTEM_DIRECTORIES = ("/proc/", "/sys/", "/dev/", "/etc/")
STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
# These read their own settings, caches and logs, none of which is an input of training.
IGNORED_MODULES = re.compile(
    r"(importlib\.metadata|pkg_resources|pkgutil|linecache|tempfile|logging|matplotlib\.font_manager|triton|numba"
    r"|wandb|mlflow|tensorboard|lightning\.\w+\.loggers|torch\._(inductor|dynamo)|IPython\.core\.history"
    r"|seedbed\.results\.(source_hash|fingerprint))\b"
)

executed_sources: dict[str, bytes] = {}  # by file: its content at the time of its import
observed_imports: set[str] = set()  # the files among those that were imported while there was a listener
listeners: list[AccessListener] = []  # only the innermost is notified
_thread_state = threading.local()


def is_installed(path: str) -> bool:
    """Return whether `path` belongs to Python or to an installed library."""
    return "site-packages" in path or "dist-packages" in path or path.startswith(STANDARD_LIBRARY)


def handle_event(event: str, arguments: tuple) -> None:
    """The audit hook. Python calls it very often, so an unrelated `event` must cost one lookup."""
    if event in EVENTS and not getattr(_thread_state, "in_hook", False):
        _thread_state.in_hook = True  # the handlers open files too
        try:
            with suppress(OSError, ValueError):  # an error here would abort the observed operation
                if event == "exec":
                    record_source(arguments[0])
                elif listeners:
                    notify_listener(event, arguments, sys._getframe(1))
        finally:
            _thread_state.in_hook = False


def record_source(code: Any) -> None:
    """Store the source of the executed `code` object in `executed_sources`, if it is a local module."""
    path = getattr(code, "co_filename", "")
    if path.endswith(".py") and code.co_name == "<module>" and not is_installed(path):
        path = os.path.abspath(path)
        executed_sources[path] = Path(path).read_bytes()
        if listeners:
            observed_imports.add(path)


def notify_listener(event: str, arguments: tuple, caller: FrameType) -> None:
    """Pass the file access of `event` with `arguments` to the innermost listener, if `caller` works for the job."""
    target = arguments[0] or "."
    if not isinstance(target, str | bytes | os.PathLike) or caller.f_code.co_filename.startswith("<frozen importlib"):
        return  # a file descriptor, or an access by the import system
    path = os.fsdecode(target)
    if is_installed(path) or f"{path}/".startswith(SYSTEM_DIRECTORIES):
        return

    importing_file = None
    frame: FrameType | None = caller
    while frame:
        module_name = frame.f_globals.get("__name__") or ""
        if IGNORED_MODULES.match(module_name):
            return
        if frame.f_code.co_filename in executed_sources or module_name.startswith("seedbed."):
            break  # the job's code made this access, whichever library called that code
        frame = frame.f_back
    while frame and importing_file is None:
        if frame.f_code.co_name == "<module>" and frame.f_code.co_filename in executed_sources:
            importing_file = frame.f_code.co_filename
        frame = frame.f_back

    if event == "open":
        access = "write" if arguments[2] & (os.O_WRONLY | os.O_CREAT) else "read"
    else:
        access = "read" if event == "sqlite3.connect" else "list"
    listeners[-1](access, path, importing_file)


sys.addaudithook(handle_event)
