"""Terminal output for a reply and its attention weights."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from empathflow.rendering.formats import OutputFormat, escape_control_characters, print_rows

if TYPE_CHECKING:
    from empathflow.model.interfaces import NodeAttention, Reply

log = logging.getLogger(__name__)


def show_reply(reply: Reply) -> None:
    """Print the reply's text, and its attention weights if it has them, to stdout. Log the other fields."""
    print(escape_control_characters(reply.reply), flush=True)
    if reply.attention:
        _show_attention(reply.tokens, reply.attention)
    notes = [f"emotion: {reply.emotion} ({reply.emotion_probability:.0%})"] if reply.emotion else []
    if reply.crisis:
        notes.append(f"crisis: {reply.crisis}; this is the fixed reply, not the model's")
    if reply.tokens_cut:
        notes.append(f"the model did not read the first {reply.tokens_cut:,} tokens")
    if reply.expressed_emotion:
        notes.append(f"reply emotion: {reply.expressed_emotion}")
    if reply.concepts:
        notes.append(f"concepts: {', '.join(reply.concepts)}")
    if reply.unknown_words:
        notes.append(f"out-of-vocabulary words: {', '.join(word[:30] for word in reply.unknown_words[:10])}")
    if notes:
        log.info("  %s", "; ".join(notes))


def _show_attention(tokens: list[str], nodes: list[NodeAttention]) -> None:
    rows = [
        {
            "token": token,
            "attended to": _format_top_nodes(((node, node.attention[index]) for node in nodes), 3),
            "copied from": _format_top_nodes(((node, node.copied[index]) for node in nodes), 2),
        }
        for index, token in enumerate(tokens)
    ]
    print()
    print_rows(rows, OutputFormat.table, list(rows[0]))
    summary = _format_top_nodes(((node, sum(node.attention) / len(tokens)) for node in nodes), 8)
    print(f"\nOver the whole reply, with concepts in brackets: {escape_control_characters(summary)}", flush=True)


def _format_top_nodes(node_weights: Iterable[tuple[NodeAttention, float]], max_count: int) -> str:
    """Return up to `max_count` node labels with the highest total weight, omitting those below 1%."""
    totals = Counter[str]()
    for node, weight in node_weights:
        word = node.node[:30] if any(map(str.isalnum, node.node)) else f"'{node.node[:30]}'"
        totals[f"[{node.node}]" if node.kind == "concept" else word] += weight  # type: ignore[assignment]
    return ", ".join(f"{label} {total:.0%}" for label, total in totals.most_common(max_count) if total >= 0.01)
