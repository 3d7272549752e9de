"""Progress bars on stderr, shown only if stderr is a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.console import Console

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn

stderr_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def create_progress_bar(detail_column: ProgressColumn) -> Progress:
    """Return a transient progress display with `detail_column` between the bar and the remaining time."""
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        detail_column,
        TimeRemainingColumn(),
        console=stderr_console,
        transient=True,
        refresh_per_second=2,
        disable=not stderr_console.is_terminal,
    )
