"""Terminates worker processes together with their descendants."""

import multiprocessing
import os
import signal
import threading
from contextlib import suppress

import psutil


def exit_with_parent() -> None:
    """Make this child process ignore SIGINT, which its parent handles, and exit when the parent does."""

    def wait_for_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        kill_process_tree(os.getpid())

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_parent, daemon=True).start()


def kill_process_tree(pid: int) -> None:
    """Kill the descendants of the process `pid`, and then the process itself."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [*root.children(recursive=True), root]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
