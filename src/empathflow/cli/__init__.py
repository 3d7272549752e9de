"""The command line. Each command calls the Python API and renders the result."""

import errno
import logging
import sys

import typer

from empathflow.cli import analyses, demo, evaluation, export, rating, runs, serving, tables, ui
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.rendering.formats import escape_control_characters

log = logging.getLogger("empathflow")
app = typer.Typer(
    help="From ConceptNet, NRC VAD and dialogues to checked graph tables and an empathetic reply model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command_module in (demo, ui, tables, export, analyses, runs, evaluation, serving, rating):
    app.add_typer(command_module.app)


class _StderrLogHandler(logging.Handler):
    """Logs through the console that draws the progress bars, so that their output does not interleave."""

    def emit(self, record: logging.LogRecord) -> None:
        from empathflow.pipeline.progress import stderr_console

        style = {logging.INFO: "dim", logging.ERROR: "red"}.get(record.levelno, "yellow")
        stderr_console.print(escape_control_characters(record.getMessage()), style=style)


def run_cli() -> None:
    log.handlers = [_StderrLogHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app(prog_name="empathflow")
    except (EmpathflowError, OSError) as error:
        is_permission_error = getattr(error, "errno", None) in (errno.EACCES, errno.EPERM, errno.EROFS)
        hint = "\nChange its permissions, or pass a writable directory to -w." if is_permission_error else ""
        log.error("Error: %s%s", error, hint)
        sys.exit(1)
