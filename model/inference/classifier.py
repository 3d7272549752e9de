"""A classifier run, as the labeller that the pipeline's steps and the judges call."""

from pathlib import Path

import polars as pl

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.model.inference.run import Run
from empathflow.model.interfaces import EmotionClassifier


class EmotionLabeler:
    def __init__(self, run_directory: Path, device: str = "auto") -> None:
        run = Run(run_directory, device)
        self.run = run
        if not isinstance(run.model, EmotionClassifier):
            raise EmpathflowError(f"The run {run.name} is no labeller. Train one with `empathflow train --model cnn`.")
        self.name = run.name
        self.emotions = run.record.emotions
        self._classifier = run.model

    def predict_emotions(self, tokens: pl.Series) -> pl.DataFrame:
        """Return the most probable `emotion` of each list of tokens, and its `probability`."""
        return self._classifier.label_tokens(tokens)
