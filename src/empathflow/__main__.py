"""The entry point. It handles Ctrl-C even while the commands are being imported."""

import sys

SQL_COMMANDS = {"query", "export", "check"}
"""Commands that run user SQL and have no flow or checkpoint to finalize after SIGINT."""


def main() -> None:
    try:
        from contextlib import nullcontext

        from empathflow.model.runtime.environment import configure_thread_spinning
        from empathflow.pipeline.sql.interrupts import exit_on_interrupt
        from empathflow.startup import configure_garbage_collector, configure_stdout_encoding

        configure_garbage_collector()
        configure_stdout_encoding()
        configure_thread_spinning()
        with exit_on_interrupt() if SQL_COMMANDS.intersection(sys.argv[1:2]) else nullcontext():
            from empathflow.cli import run_cli

            run_cli()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
