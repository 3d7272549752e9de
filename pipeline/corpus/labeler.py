"""The emotion classifier's protocol, and the only function of the pipeline that calls a classifier.

The tables `utterances`, `labels`, `edos_labels` and `pairs` all get their predicted emotions from `predict_labels`.
"""

from typing import Protocol

import polars as pl

from empathflow.data_contracts.codes import MODEL_LABELED


class Labeler(Protocol):
    """A trained emotion classifier. A flow loads it, because `pipeline` does not import torch."""

    @property
    def name(self) -> str: ...

    @property
    def identity(self) -> str: ...

    @property
    def emotions(self) -> list[str]: ...

    def predict_emotions(self, tokens: pl.Series) -> pl.DataFrame:
        """Return an `emotion` and its `probability` for each list in `tokens`."""


def predict_labels(labeler: Labeler, tokens: pl.Series) -> pl.DataFrame:
    """Return the `emotion`, its `probability` and its `origin` for each list in `tokens`."""
    return labeler.predict_emotions(tokens).with_columns(origin=pl.lit(format_model_origin(labeler.name)))


def format_model_origin(run_name: str) -> str:
    """Return the `origin` of a label that the run `run_name` predicted."""
    return f"{MODEL_LABELED} by {run_name}"
