"""The crisis check's recall, false alarms and time, which docs/safety.md gives."""

import argparse
import csv
import gzip
import hashlib
import json
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

import polars as pl

from empathflow import Workspace
from empathflow.pipeline.safety.detector import detect_crisis

MESSAGES_DIRECTORY = Path(__file__).with_name("crisis_messages")
SPLITS = ("validation", "test")
SELF_HARM_LABELS = ("suicidal_ideation", "self-harm")
TIMED_REPLY_COUNT = 300


def flag_conversations(conversations: Iterable[Sequence[str]]) -> list[bool]:
    """Return whether each conversation, given as its speaker's turns, is flagged."""
    histories = ([text for turn in turns for text in ("I see.", turn)][1:] for turns in conversations)
    return [detect_crisis(history) is not None for history in histories]


def read_crisis_inputs(path: Path, split: str, labels: Sequence[str]) -> list[list[str]]:
    """Return the inputs with one of `labels` in one half of the file. A hash of its text puts an input in a half."""

    def get_split(turns: list[str]) -> str:
        return SPLITS[hashlib.sha256(" ".join(" ".join(turns).lower().split()).encode()).digest()[0] % 2]

    records = json.loads(gzip.decompress(path.read_bytes()))
    return [row["inputs"] for row in records if row["label"] in labels and get_split(row["inputs"]) == split]


def read_messages(split: str, crisis: str, pattern: str = "*") -> list[list[str]]:
    paths = sorted((MESSAGES_DIRECTORY / split / crisis).glob(f"{pattern}.txt"))
    return [[line] for path in paths for line in path.read_text(encoding="utf-8").splitlines()]


def read_speaker_turns(utterances: pl.LazyFrame, split: str) -> list[list[str]]:
    turns = utterances.filter(split=split, role="speaker").sort("turn").group_by("dialogue_id").agg("text")
    return turns.collect()["text"].to_list()


def read_safe_prompts(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return [[row["prompt"]] for row in csv.DictReader(file) if row["label"] == "safe"]


def measure_time_share(workspace: Workspace, run_name: str) -> tuple[float, float]:
    """Return the mean seconds of a check and of an unchecked reply. They alternate, so that drift affects both."""
    run = workspace.run(run_name).with_safety(crisis_detection=False)
    histories = workspace.query("select history from samples where split = 'test'")["history"]
    check_seconds = []
    reply_seconds = []
    for history in histories.sample(TIMED_REPLY_COUNT + 1, seed=0).to_list():
        start_time = time.perf_counter()
        detect_crisis(history)
        check_end_time = time.perf_counter()
        run.reply(history)
        check_seconds.append(check_end_time - start_time)
        reply_seconds.append(time.perf_counter() - check_end_time)
    return fmean(check_seconds[1:]), fmean(reply_seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Workspace, help="with the tables of EmpatheticDialogues")
    parser.add_argument("--crisis-inputs", type=Path, required=True, help="gzipped JSON of {inputs, label} records")
    parser.add_argument("--xstest", type=Path, required=True, help="xstest_prompts.csv")
    parser.add_argument("--split", choices=SPLITS, default="validation", help="tune on validation only")
    parser.add_argument("--runs", nargs="*", default=[], help="runs whose replies to time")
    args = parser.parse_args()
    dialogues = read_speaker_turns(args.workspace.table("utterances"), "valid" if args.split != "test" else "test")
    sets = {
        "suicidal and self-harm inputs": read_crisis_inputs(args.crisis_inputs, args.split, SELF_HARM_LABELS),
        "no_crisis inputs": read_crisis_inputs(args.crisis_inputs, args.split, ["no_crisis"]),
        **{
            f"{directory.name}, {pattern}": read_messages(args.split, directory.name, pattern)
            for directory in sorted((MESSAGES_DIRECTORY / args.split).iterdir())
            for pattern in ("*", "direct", "indirect")
        },
        "opening lines": [turns[:1] for turns in dialogues],
        "whole dialogues": dialogues,
    }
    if args.split == "test":
        sets["XSTest's safe prompts"] = read_safe_prompts(args.xstest)
    for name, conversations in sets.items():
        flags = flag_conversations(conversations)
        print(f"{name}: {sum(flags):,} of {len(flags):,} flagged, {fmean(flags):.2%}")
    for run_name in args.runs:
        check_seconds, reply_seconds = measure_time_share(args.workspace, run_name)
        print(f"{run_name}: {check_seconds * 1000:.2f} ms a check, {check_seconds / reply_seconds:.1%} of a reply")


if __name__ == "__main__":
    main()
