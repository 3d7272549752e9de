"""The text-level interfaces between a model and its callers. Imports no torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

from empathflow.data_contracts.codes import CrisisCategory
from empathflow.data_contracts.settings.training import DecodingSettings

if TYPE_CHECKING:
    import polars as pl


class Prompt(NamedTuple):
    """A history to reply to or to classify. A model that uses concepts finds them in its run's knowledge."""

    turns: Sequence[str]  # oldest first
    roles: Sequence[str]  # "speaker" or "listener", for each turn
    emotion: str | None = None  # to express in the reply
    seed: int | None = None  # overrides `decoding.seed`

    @classmethod
    def from_turns(cls, turns: Sequence[str], emotion: str | None = None, seed: int | None = None) -> Prompt:
        """Return the prompt of alternating `turns`, of which the last is the speaker's."""
        roles = ["speaker" if distance % 2 else "listener" for distance in range(len(turns), 0, -1)]
        return cls(turns, roles, emotion, seed)


@dataclass(frozen=True)
class NodeAttention:
    """A history token or a concept, with the decoder's attention weights for it."""

    node: str
    kind: str
    attention: list[float]  # for each token of the reply
    copied: list[float]  # the fraction of each token's probability that came from copying this node


@dataclass(frozen=True)
class Reply:
    reply: str
    emotion: str | None  # detected in the history; None from a model that predicts none
    emotion_probability: float | None
    emotion_probabilities: dict[str, float]  # in descending order
    expressed_emotion: str | None  # None from a model that takes no emotion
    concepts: list[str]
    unknown_words: list[str]
    tokens: list[str]
    tokens_read: int  # of the history
    attention: list[NodeAttention] | None = None
    tokens_cut: int = 0  # from the start of the text that the model reads, to fit `samples.max_history_tokens`
    crisis: CrisisCategory | None = None  # if set, `reply` is `safety.crisis_reply` and the model was not run

    @classmethod
    def from_crisis(cls, crisis: CrisisCategory, text: str, *, attention: bool) -> Reply:
        """Return the fixed reply `text`, with all model output fields empty."""
        return cls(text, None, None, {}, None, [], [], [], 0, [] if attention else None, crisis=crisis)

    def __str__(self) -> str:
        return self.reply


class EmotionPredictions(NamedTuple):
    emotions: list[str]  # the most probable, for each prompt
    probabilities: list[float]


class ResponseLosses(NamedTuple):
    """Teacher-forced scores, with one item per prompt in each list."""

    losses: list[float]  # negative log-likelihood, summed over the response
    target_counts: list[float]  # the response's tokens, with its end token
    predicted_emotions: list[str] | None  # None from a model that predicts none
    recall_counts: Mapping[str, list[float]]  # the vocabulary recall's columns of an evaluation


@runtime_checkable
class EmotionClassifier(Protocol):
    def predict_emotions(self, prompts: Sequence[Prompt]) -> EmotionPredictions:
        """Return the speaker's emotion in each prompt."""

    def label_tokens(self, tokens: pl.Series) -> pl.DataFrame:
        """Return the `emotion` and `probability` of each tokenized turn. This is the bulk path for a whole corpus."""


@runtime_checkable
class ReplyGenerator(Protocol):
    node_kinds: tuple[str, ...]
    """The kinds of input that `Reply.attention` can list."""

    def generate_replies(
        self, prompts: Sequence[Prompt], settings: DecodingSettings, *, attention: bool = False
    ) -> list[Reply]:
        """Return a reply to each prompt, which does not depend on the other prompts."""

    def score_responses(
        self, prompts: Sequence[Prompt], responses: Sequence[str], settings: DecodingSettings
    ) -> ResponseLosses:
        """Return the loss of each response. Unknown words share one token's probability, so pass a whole split."""
