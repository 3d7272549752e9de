"""The main results of the analyses as text, for the terminal, the report and Prefect's artifacts."""

from collections.abc import Mapping

import polars as pl

from empathflow.data_contracts.codes import GIVEN_ORIGIN, MODEL_LABELED

CORPUS_ORIGIN_TEXT = "the corpus's own"
NO_LABELS_MESSAGE = (
    "The corpus has no emotion labels, so the emotion analyses are skipped. If a column has labels, build with "
    "--set corpus.emotion_column=COLUMN. To predict labels, build with --set corpus.labelled_by=RUN, where RUN "
    "is the directory of a cnn run that was trained on a labelled corpus."
)


def get_listener_label_origin(tables: Mapping[str, pl.DataFrame]) -> str:
    return CORPUS_ORIGIN_TEXT if tables["labels"]["origin"][0] == GIVEN_ORIGIN else MODEL_LABELED


def describe_findings(tables: Mapping[str, pl.DataFrame], speaker_origin: str) -> dict[str, str]:
    """Return the text of each finding by topic. `speaker_origin` describes the source of the speakers' labels."""
    overlap = {row["measure"]: row for row in tables["overlap"].to_dicts()}
    history = overlap["history"]
    either = overlap["either"]
    return {
        "Overlap": (
            f"{history['share']:.1%} of responses share a content word with their history "
            f"({history['shuffled_share']:.1%} when shuffled), and {either['share']:.1%} with the history or its "
            f"ConceptNet neighbours ({either['shuffled_share']:.1%}). For EmpatheticDialogues, the paper reports "
            f"{history['paper_share']:.1%} and {either['paper_share']:.1%}."
        ),
        "Nearest readings": _describe_readings(tables["overlap_readings"]),
        **(_describe_emotions(tables, speaker_origin) if "labels" in tables else {"Emotions": NO_LABELS_MESSAGE}),
    }


def _describe_emotions(tables: Mapping[str, pl.DataFrame], speaker_origin: str) -> dict[str, str]:
    origin = tables["labels"]["origin"][0]
    listener_origin = get_listener_label_origin(tables)
    roles = "speakers' and the listeners'" if speaker_origin == listener_origin else "listeners'"
    return {
        "Mirroring": f"{_describe_mirroring(tables['mirroring'])} The {roles} emotions are {listener_origin}.",
        "Labeller": (
            "The corpus labels every turn, so no labeller is used."
            if origin == GIVEN_ORIGIN
            else _describe_labeler(tables["labeller_accuracy"], origin)
        ),
    }


def _describe_readings(readings: pl.DataFrame) -> str:
    nearest = readings.filter("is_nearest").unique("measure", keep="first", maintain_order=True).to_dicts()
    return " ".join(
        f"The closest to the paper's {row['paper_share']:.1%} is “{row['reading']}”, at {row['share']:.1%}."
        for row in nearest
    )


def _describe_mirroring(mirroring: pl.DataFrame) -> str:
    row = mirroring.row(by_predicate=pl.col("scope") == "all", named=True)
    interval = "" if row["low"] is None else f" (95% interval {row['low']:.1%} to {row['high']:.1%})"
    return (
        f"{row['rate']:.1%} of {row['replies']:,} replies show the speaker's emotion{interval}, "
        f"against a chance rate of {row['chance']:.1%}."
    )


def _describe_labeler(accuracy: pl.DataFrame, origin: str) -> str:
    scores = {dataset: f"{share:.1%} of {line_count:,}" for dataset, line_count, share in accuracy.rows()}
    sentences = [f"The turns are {origin}, which was trained on speaker turns only."]
    if "test split" in scores:
        sentences.append(f"It is right on {scores['test split']} opening turns of the test split.")
    if "EDOS" in scores:
        sentences.append(f"On outside data it agrees with EDOS's crowd workers on {scores['EDOS']} film lines.")
    else:
        sentences.append("It was not measured on outside data; pass the EDOS file with --edos to measure it.")
    return " ".join(sentences)
