"""Terminal output for an explanation: the scores of selected concepts, and a summary of dropped candidates."""

import shutil
import textwrap
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from rich.cells import cell_len, set_cell_size

from empathflow.data_contracts.codes import EDGE_KINDS
from empathflow.data_contracts.settings.build import KnowledgeSettings
from empathflow.pipeline.graphs.explain import Candidate, Explanation, Word
from empathflow.rendering.formats import escape_control_characters

MAX_EXAMPLE_COUNT = 4
MIN_CONCEPT_COLUMN_WIDTH = 28
DROP_REASON_TEMPLATES = {
    "relation": "excluded relation",
    "confidence": "confidence not above {0.min_confidence:g}",
    "itself": "the word itself",
    "stop_word": "stop word",
    "blocked": "blocked",
    "no_vector": "no vector",
    "better_edge": "has a better edge",
    "rank": "ranked below the top {0.per_word}",
    "not_alphabetic": "the word is not alphabetic",
    "graph_full": "not in the best {0.per_dialogue}",
}
SKIPPED_WORD_TITLES = {"stop_word": "Stop words", "not_alphabetic": "Not alphabetic", "blocked": "Blocked"}


def show_explanation(explanation: Explanation) -> None:
    for line in _format_explanation(explanation):
        print(escape_control_characters(line))


def _format_explanation(explanation: Explanation) -> Iterator[str]:
    yield from _format_summary(explanation)
    detailed_words = [word for word in explanation.words if word.kind == "content" or word.concepts]
    for word in detailed_words:
        yield ""
        yield from _wrap_labeled_text("", _format_word_heading(word))
        yield from _format_selected_concepts(word.concepts, explanation.settings)
        yield from _format_dropped_candidates(word, explanation.settings)
    yield ""
    for kind, title in SKIPPED_WORD_TITLES.items():
        if words := [word for word in explanation.words if word.kind == kind and not word.concepts]:
            labels = (f"{word.word} ({word.intensity:.2f})" if word.in_lexicon else word.word for word in words)
            yield from _wrap_labeled_text(f"{title}: ", " ".join(labels))
    if words_outside_lexicon := [word for word in explanation.words if not word.in_lexicon]:
        yield f"A word outside the lexicon has intensity {words_outside_lexicon[0].intensity:.3f}."
    yield "--format json lists every candidate."


def _format_summary(explanation: Explanation) -> Iterator[str]:
    graph = explanation.graph
    if explanation.sample_id:
        yield f"sample    {explanation.sample_id}"
    if explanation.tokens_cut:
        yield f"cut       the first {explanation.tokens_cut:,} tokens, by samples.max_history_tokens"
    for turn in graph.turns:
        yield from _wrap_labeled_text(f"{turn.role:10}", " ".join(graph.nodes[index].text for index in turn.nodes))
    edge_counts = Counter(edge.kind for edge in graph.edges)
    edge_summary = ", ".join(f"{edge_counts[kind]:,} {kind}" for kind in EDGE_KINDS)
    yield f"graph     {len(graph.nodes):,} nodes and {len(graph.edges):,} edges: {edge_summary}"
    yield from _wrap_labeled_text(
        "concepts  ", ", ".join(node.text for node in graph.nodes if node.kind == "concept") or "none"
    )


def _format_word_heading(word: Word) -> str:
    notes = [f"intensity {word.intensity:.3f}"]
    if not word.in_lexicon:
        notes.append("outside the lexicon")
    if not word.has_vector:
        notes.append("no vector")
    if word.borrows:
        notes.append(f"borrows the concepts of its lemma {word.lemma}")
    elif not word.concepts:
        note = "no concepts" if word.dropped else "no candidates in ConceptNet"
        notes.append(f"{note} for it or its lemma {word.lemma}" if word.lemma else note)
    return f"{word.word}: {', '.join(notes)}"


def _format_selected_concepts(concepts: list[Candidate], settings: KnowledgeSettings) -> Iterator[str]:
    if not concepts:
        return
    names = [
        escape_control_characters(f"{concept.rank} {concept.concept} ({concept.relation})") for concept in concepts
    ]
    width = max(MIN_CONCEPT_COLUMN_WIDTH, max(cell_len(name) for name in names))
    yield f"  {'':{width}}  intensity + similarity + confidence = score  in the graph"
    for name, concept in zip(names, concepts, strict=True):
        score_columns = (
            f"{concept.intensity:9.3f} {concept.similarity:12.3f} {concept.confidence:12.3f} {concept.score:7.3f}"
        )
        outcome = DROP_REASON_TEMPLATES[concept.reason].format(settings) if concept.reason else "yes"
        yield f"  {set_cell_size(name, width)}  {score_columns}  {outcome}"


def _format_dropped_candidates(word: Word, settings: KnowledgeSettings) -> Iterator[str]:
    for reason, group in groupby(word.dropped, lambda candidate: str(candidate.reason)):
        candidates = list(group)
        examples = list(dict.fromkeys(_format_candidate(candidate, word) for candidate in candidates))
        if len(examples) > MAX_EXAMPLE_COUNT:
            examples[MAX_EXAMPLE_COUNT:] = ["..."]
        yield from _wrap_labeled_text(
            f"  dropped {len(candidates):4,} ",
            f"{DROP_REASON_TEMPLATES[reason].format(settings)}: {', '.join(examples)}",
        )


def _format_candidate(candidate: Candidate, word: Word) -> str:
    """Return the concept with the score or relation that caused its drop.

    If both `word` and its lemma were looked up, the prefix names the one that the candidate belongs to.
    """
    name = f"{candidate.word}>{candidate.concept}" if word.lemma else candidate.concept
    if candidate.reason == "rank":
        return f"{name} {candidate.score:.3f}"
    return f"{name} ({candidate.relation})" if candidate.reason in ("relation", "better_edge") else name


def _wrap_labeled_text(label: str, text: str) -> list[str]:
    width = max(shutil.get_terminal_size((120, 0)).columns, 40)
    return textwrap.wrap(
        escape_control_characters(text),
        width,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_on_hyphens=False,
    )
