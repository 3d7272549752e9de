"""A trained run, loaded for inference."""

from collections.abc import Sequence
from copy import copy
from numbers import Integral
from pathlib import Path
from typing import Any, Self, cast

import polars as pl

from empathflow.data_contracts.errors import EmpathflowError, create_unknown_name_error
from empathflow.data_contracts.settings.operations import Config
from empathflow.data_contracts.settings.safety import SafetySettings
from empathflow.data_contracts.settings.validation import apply_overrides
from empathflow.model.inference.word_classifier import WordClassifier
from empathflow.model.inference.word_generator import WordGenerator
from empathflow.model.interfaces import EmotionClassifier, Prompt, Reply, ReplyGenerator
from empathflow.model.networks.network import ClassifierNetwork, GeneratorNetwork
from empathflow.model.networks.registry import get_model_spec
from empathflow.model.runs.checkpoint import load_weights, read_best_weights
from empathflow.model.runs.creation import create_network
from empathflow.model.runs.record import RunRecord
from empathflow.model.runs.tables import KNOWLEDGE_TABLE_COLUMNS, verify_tables
from empathflow.model.runtime.device import choose_device
from empathflow.pipeline.graphs.graph_view import DisplayGraph, create_display_graph
from empathflow.pipeline.graphs.histories import History, validate_history
from empathflow.pipeline.graphs.knowledge import Knowledge
from empathflow.pipeline.safety.detector import detect_crisis
from empathflow.pipeline.storage.parquet import scan_table
from empathflow.pipeline.storage.versions import get_table_path


class Run:
    """A loaded run. It reads only its own directory, and computes in float32 so that all machines reply the same."""

    def __init__(self, run_directory: Path, device: str = "auto") -> None:
        self.directory = run_directory
        self.name = run_directory.name
        self.record = RunRecord.read(run_directory)
        self.settings = self.record.settings
        self.safety = SafetySettings()
        verify_tables(run_directory, self.record)
        try:
            tables = {
                name: scan_table(get_table_path(run_directory, name)).collect() for name in KNOWLEDGE_TABLE_COLUMNS
            }
        except (OSError, pl.exceptions.PolarsError) as error:
            raise EmpathflowError(
                f"The run {run_directory} is incomplete. Copy its whole directory.\n{error}"
            ) from error
        self.knowledge = Knowledge(
            tables["vocabulary"],
            tables["concepts"],
            tables["lexicon"],
            self.record.unknown_intensity,
            self.settings.knowledge.per_dialogue,
            self.settings.corpus.language,
        )
        self._blocked_words = tables["blocked_words"]["word"]
        self.device = choose_device(device)
        network = create_network(self.record)
        load_weights(network, read_best_weights(run_directory), run_directory)
        network.to(self.device).eval().prepare_for_inference()
        spec = get_model_spec(self.settings.train.model)
        self._encoder = spec.create_prompt_encoder(self.settings, self.knowledge, self.record.emotions)
        self.model: ReplyGenerator | EmotionClassifier
        if spec.protocol is ReplyGenerator:
            self.model = WordGenerator(cast(GeneratorNetwork[Any], network), self._encoder, self._blocked_words)
        else:
            self.model = WordClassifier(cast(ClassifierNetwork, network), self._encoder)
        self._generator = self.model if isinstance(self.model, ReplyGenerator) else None  # cached: this check is slow

    def with_decoding(self, **settings: Any) -> Self:
        """Return this run with other `decoding` settings, such as `strategy="beam"`. The two share their weights."""
        run_copy = copy(self)
        run_copy.settings = apply_overrides(
            self.settings, {f"decoding.{name}": value for name, value in settings.items()}
        )
        return run_copy

    def with_safety(self, **settings: Any) -> Self:
        """Return this run with other `safety` settings, such as `crisis_reply="..."`. The two share their weights."""
        run_copy = copy(self)
        run_copy.safety = apply_overrides(Config(safety=self.safety), {"safety": settings}).safety
        return run_copy

    def reply(self, history: History, *, emotion: str | None = None, attention: bool = False) -> Reply:
        """Return the reply to `history`, whose turns alternate and end with the speaker's."""
        return self.replies([history], emotion=emotion, attention=attention)[0]

    def replies(
        self,
        histories: Sequence[History],
        *,
        emotion: str | Sequence[str | None] | None = None,
        attention: bool = False,
        seeds: Sequence[int] = (),
    ) -> list[Reply]:
        """Return a reply to each history, decoded in batches. A history that shows a crisis gets `safety.crisis_reply`.

        A `dv-erg` run takes one `emotion` to express, or one per history. `seeds` has a sampling seed per history.
        """
        if isinstance(histories, str):
            raise EmpathflowError("`replies` takes a list of histories. For one text, use `reply`.")
        requested_emotions = [emotion] * len(histories) if emotion is None or isinstance(emotion, str) else emotion
        if len(requested_emotions) != len(histories):
            raise EmpathflowError(
                f"There are {len(histories)} histories but {len(requested_emotions)} emotions. Give one for each."
            )
        if len(seeds) not in (0, len(histories)):
            raise EmpathflowError(f"There are {len(histories)} histories but {len(seeds)} seeds. Give one for each.")
        if not all(isinstance(seed, Integral) and seed >= 0 for seed in seeds):
            raise EmpathflowError("Each of `seeds` must be a non-negative integer.")
        emotions = [self.validate_emotion(name) for name in requested_emotions]
        self.get_generator()  # raises for a classifier, even if every history is a crisis
        conversations = [validate_history(history) for history in histories]
        replies = {
            index: Reply.from_crisis(crisis, self.safety.crisis_reply, attention=attention)
            for index, turns in enumerate(conversations)
            if self.safety.crisis_detection and (crisis := detect_crisis(turns))
        }
        prompts = {
            index: Prompt.from_turns(turns, emotions[index], int(seeds[index]) if len(seeds) else None)
            for index, turns in enumerate(conversations)
            if index not in replies
        }
        replies.update(zip(prompts, self.generate_replies([*prompts.values()], attention=attention), strict=True))
        return [replies[index] for index in range(len(conversations))]

    @property
    def expressible_emotions(self) -> list[str]:
        """The emotions that a reply can be requested in: the candidates in the run's mapping."""
        return sorted({emotion for candidates in self.record.mapping.values() for emotion in candidates})

    def validate_emotion(self, emotion: str | None) -> str | None:
        """Return `emotion` normalized to the run's name for it. Raise if the run cannot express it."""
        if emotion is None:
            return None
        if not self.expressible_emotions:
            raise EmpathflowError(
                f"The run {self.name} cannot be given an emotion. Only a dv-erg run takes one, so omit `emotion`."
            )
        if (name := str(emotion).strip().lower()) not in (known_emotions := self.expressible_emotions):
            raise create_unknown_name_error("emotion", name[:100], known_emotions)
        return name

    def build_graphs(self, histories: Sequence[History]) -> pl.DataFrame:
        """Return the context graphs of the turns that the model reads, as in the `graphs` table."""
        return self._encoder.build_graphs([Prompt.from_turns(validate_history(history)) for history in histories])

    def build_display_graph(self, history: History) -> DisplayGraph:
        return create_display_graph(self.build_graphs([history]), self._blocked_words)

    def get_generator(self) -> ReplyGenerator:
        """Return `model`. Raise EmpathflowError if it generates no replies."""
        if self._generator is None:
            raise EmpathflowError(f"The run {self.name} only labels emotions. To reply, train a model such as mk-edg.")
        return self._generator

    def generate_replies(self, prompts: Sequence[Prompt], *, attention: bool = False) -> list[Reply]:
        """Return the model's reply to each prompt, without crisis detection."""
        return self.get_generator().generate_replies(prompts, self.settings.decoding, attention=attention)
