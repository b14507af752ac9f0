"""Runs `seedbed train` in a forked process, which saves the seconds that a new interpreter spends on imports."""

import multiprocessing
import os
import signal
import sys
import warnings

from seedbed.cli import main


class ForkedCommand:
    """A subset of `subprocess.Popen`, for a command in its own process group. `preexec_fn` is called in the child."""

    def __init__(self, overrides, preexec_fn=None):
        read_descriptor, write_descriptor = os.pipe()
        arguments = (overrides.split(), write_descriptor, preexec_fn)
        self.process = multiprocessing.get_context("fork").Process(target=run_command, args=arguments)
        self.process.start()
        os.close(write_descriptor)
        self.pid, self.kill, self.stdout = self.process.pid, self.process.kill, os.fdopen(read_descriptor)

    @property
    def returncode(self):
        return self.process.exitcode

    def poll(self):
        return self.returncode

    def read_output(self):
        """Return all output, once the command and its workers have exited."""
        with self.stdout:
            output = self.stdout.read()
        self.process.join()
        return output


def run_command(overrides, output_descriptor, preexec_fn):
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # whatever pytest inherited, or an earlier test set
    for descriptor in (1, 2):
        os.dup2(output_descriptor, descriptor)
    os.close(output_descriptor)
    sys.stdout = sys.stderr = os.fdopen(1, "w", buffering=1, closefd=False)
    # Restore the interpreter's default handling of warnings, which pytest replaces.
    warnings.showwarning = lambda message, category, *_: print(f"{category.__name__}: {message}")
    for category in (DeprecationWarning, PendingDeprecationWarning, ResourceWarning):
        warnings.simplefilter("ignore", category)
    if preexec_fn:
        preexec_fn()
    sys.exit(main(["train", *overrides]))
