"""The input loop of the `chat` command."""

from __future__ import annotations

import io
import logging
import sys
from typing import TYPE_CHECKING

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.safety.detector import warn_of_unknown_language
from empathflow.rendering.reply import show_reply

if TYPE_CHECKING:
    from empathflow.model.inference.run import Run

log = logging.getLogger(__name__)


def run_chat_loop(run: Run, emotion: str | None = None) -> None:
    run.get_generator()  # raises for a classifier, before any input is read
    emotion = run.validate_emotion(emotion)
    warn_of_unknown_language(run.name, run.settings.corpus.language)
    if sys.stdin.isatty():
        import readline  # noqa: F401 (gives `input` line editing and history)

        log.info("Replies come from a research model. /new starts another conversation, /quit exits.")
        if run.expressible_emotions:
            log.info("/emotion NAME sets the reply's emotion. /emotion without a name restores the default.")
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="surrogateescape")  # so that an undecodable line does not end the conversation
    history: list[str] = []
    crisis_reply = None
    while (turn := _read_next_turn()) != "/quit":
        command, _, argument = turn.partition(" ")
        try:
            if turn == "/new":
                history = []
                crisis_reply = None
            elif command == "/emotion":
                emotion = run.validate_emotion(argument or None)
            elif turn:
                reply = crisis_reply or run.reply([*history, turn], emotion=emotion)
                show_reply(reply)
                # The crisis reply persists after the matching turn is truncated from `history`.
                crisis_reply = reply if reply.crisis else None
                # Each turn has at least one token, so earlier turns exceed max_history_tokens.
                history = [*history, turn, reply.reply][-run.settings.samples.max_history_tokens :]
        except EmpathflowError as error:
            log.warning("%s", error)


def _read_next_turn() -> str:
    try:
        return input("> " if sys.stdin.isatty() else "").strip()
    except EOFError:
        return "/quit"
