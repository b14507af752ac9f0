"""Terminal output: messages and the progress bar."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)


@cache
def print_once(message: str) -> None:
    """Print `message`, unless it has been printed since the last `print_once.cache_clear()`."""
    console.print(message)


@contextmanager
def show_progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Show a bar with `title`, and yield a callback for the completed fraction. It starts no thread, to allow forks."""
    columns = (*Progress.get_default_columns()[:3], TimeElapsedColumn())
    bar = Progress(*columns, console=console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
    task, last_refresh = bar.add_task(title, total=1), 0.0

    def update_progress(fraction: float) -> None:
        nonlocal last_refresh
        if time.monotonic() > last_refresh + 0.2:
            bar.update(task, completed=fraction, refresh=True)
            last_refresh = time.monotonic()

    with bar:
        yield update_progress
        bar.update(task, completed=1)
