"""A corpus small enough to compute its analyses manually, and a stub labeler with fixed labels."""

import json
from dataclasses import dataclass

import polars as pl

from tests.support.builds import build_tables

DIALOGUES = {
    "train": [("afraid", ["the storm", "storm fear !", "my cat", "oh rain rain"])],
    "valid": [("joyful", ["cake in the rain", "oh food"])],
    "test": [("joyful", ["my dogs , dog , rain", "oh dog"])],
}
LABELS = {"oh food": "joyful", "oh dog": "proud", "my dogs , dog , rain": "joyful"}
EDGES = (
    ("en/storm", "RelatedTo", "en/fear", 10),
    ("en/storm", "Causes", "en/rain", 5.5),
    ("en/storm", "HasA", "en/rain", 4),
    ("en/storm", "Antonym", "en/calm", 10),
    ("en/cake", "IsA", "en/food", 1),
    ("fr/chien", "IsA", "en/pet", 10),
    ("en/dog", "IsA", "en/pet", None),
    ("en/dog", "IsA", "en/pet", 10),
    ("en/dog", "IsA", "en/dog", 10),
    ("en/dog", "IsA", "en/the", 10),
    ("en/dog", "IsA", "en/canid", 10),
    ("en/cat", "IsA", "en/pet", 10),
    ("en/moon", "IsA", "en/rock", 10),
)
INTENSITIES = {"calm": 0, "rock": 0.05, "pet": 0.25, "rain": 0.45, "storm": 0.85, "fear": 1}


@dataclass(frozen=True)
class StubLabeler:
    labels: dict
    identity: str = "first"
    name: str = "fixed"
    emotions: tuple = ("afraid", "joyful", "proud")

    def predict_emotions(self, tokens):
        emotions = tokens.list.join(" ").replace_strict(self.labels, default=self.emotions[0], return_dtype=pl.String)
        return pl.DataFrame({"emotion": emotions, "probability": 0.5})


def write_sources(directory, dialogues=DIALOGUES):
    """Write the four sources into `directory`, and return their paths by source name."""
    (directory / "dialogues").mkdir(parents=True)
    for split, conversations in dialogues.items():
        lines = ["conv_id,utterance_idx,context,prompt,utterance"]
        for index, (emotion, turns) in enumerate(conversations):
            escaped = (text.replace(",", "_comma_") for text in turns)
            lines += [f"{split}{index},{turn},{emotion},,{text}" for turn, text in enumerate(escaped, 1)]
        (directory / "dialogues" / f"{split}.csv").write_text("\n".join(lines) + "\n")
    lines_by_source = {
        "conceptnet": [
            f"/a\t/r/{relation}\t/c/{head}\t/c/{tail}\t{json.dumps({'weight': weight})}"
            for head, relation, tail, weight in EDGES
        ],
        "vad": [f"{word}\t0.5\t{arousal}\t0.5" for word, arousal in INTENSITIES.items()],
        "vectors": [f"{word} 1.0 0.5" for word in (*INTENSITIES, "dog", "cat", "moon", "cake", "food")],
    }
    for name, lines in lines_by_source.items():
        (directory / name).write_text("\n".join(lines) + "\n")
    return {name: directory / name for name in ("dialogues", *lines_by_source)}


def build_tiny_tables(workspace, settings=None):
    if not (directory := workspace / "sources").exists():
        write_sources(directory)
    sources = {path.name: path for path in directory.iterdir()}
    return build_tables(workspace, {"knowledge.per_word": 1} | (settings or {}), **sources)
