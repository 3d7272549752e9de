"""The base classes of word-level networks. B is the batch size, N the node count and T the target count."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar, cast

import pyarrow as pa
from torch import Tensor, nn
from torch.nn import functional

from empathflow.data_contracts.codes import NODE_KINDS, PAD, SPEAKER_STATE, SPECIAL_TOKENS
from empathflow.data_contracts.settings.training import DecodingSettings, NetworkSettings, TrainSettings
from empathflow.model.data.graph_batches import Batch
from empathflow.model.networks.layers.embeddings import Embeddings, PartialDistribution
from empathflow.model.networks.layers.ngram_classifier import NgramClassifier


class TrainingStage(NamedTuple):
    """A phase of training, with its own optimizer, schedule and best weights."""

    name: str = ""
    epoch_fraction: float = 1.0  # multiplies `train.epochs`
    time_weight: float = 1.0  # relative weight when `train.max_minutes` is divided among the stages
    learning_rate_scale: float = 1.0  # multiplies `train.learning_rate`
    is_trainable: Callable[[str], bool] = lambda name: True
    uses_situations: bool = True


DEFAULT_STAGE = TrainingStage()


class TrainingContext(NamedTuple):
    """The inputs that a network receives only during training."""

    label_smoothing: float
    step: Tensor
    stage: str = ""


class Prediction(NamedTuple):
    emotion_logits: Tensor | None  # [B, emotions]
    word_losses: Tensor | None  # [B, T], 0 on padding
    auxiliary_losses: Tensor | None = None  # [B]


class InitializationData(NamedTuple):
    """The data that initializes a new network, besides the pretrained vectors."""

    response_counts: Tensor  # [vocabulary], plus one
    emotion_ids: Tensor  # [emotions]: each label as a word, or <unk>
    candidate_weights: Tensor  # [question, response] emotion sampling weights; empty if it takes no emotion
    tables: Mapping[str, pa.Table]  # the spec's `required_tables` of words, with an added `id` column


class Network(nn.Module):
    """The base of all networks. Its capability flags are private to this package: other code calls its methods."""

    has_classifier: ClassVar[bool] = True
    reads_concepts: ClassVar[bool] = False
    can_copy: ClassVar[bool] = False
    """Whether the network can output an out-of-vocabulary word of the history."""
    takes_emotion: ClassVar[bool] = False
    validation_stage = ""
    """Until the last stage, validation computes only the current stage's loss."""

    def __init__(self, settings: NetworkSettings, vocabulary_size: int, emotion_count: int) -> None:
        super().__init__()
        self.embeddings = Embeddings(settings, vocabulary_size)
        self.ngrams = (
            NgramClassifier(settings.ngrams, vocabulary_size, emotion_count)
            if settings.ngrams and self.has_classifier
            else None
        )

    @classmethod
    def get_stages(cls, settings: TrainSettings) -> list[TrainingStage]:
        return [DEFAULT_STAGE]

    @property
    def output_id_limit(self) -> float:
        """The first token ID that the network cannot output, and replaces with `<unk>`."""
        return math.inf if self.can_copy else self.embeddings.vocabulary_size

    @property
    def node_kinds(self) -> tuple[str, ...]:
        """The kinds of node that the network reads."""
        return tuple(kind for kind in NODE_KINDS if kind != "concept" or self.reads_concepts)

    def get_situation_count(self, settings: TrainSettings, stage: TrainingStage) -> int:
        """Return the number of situations that each step of `stage` classifies."""
        return settings.situations if self.has_classifier and stage.uses_situations else 0

    def is_muon_parameter(self, name: str) -> bool:
        """Return whether `train.optimiser=muon` applies to the matrix `name`. AdamW updates all other parameters."""
        return False

    def compute_loss(
        self, prediction: Prediction, batch: Batch, settings: TrainSettings, tokens_per_sample: float
    ) -> Tensor:
        """Return the joint loss (Eq. 21), summed over `batch`."""
        logits, word_losses, auxiliary_losses = prediction
        loss = batch.emotions.new_zeros((), dtype=self.embeddings.vectors.dtype)
        if logits is not None:
            smoothing = settings.emotion_smoothing
            emotion_loss = functional.cross_entropy(logits, batch.emotions, reduction="sum", label_smoothing=smoothing)
            loss = loss + settings.emotion_weight * emotion_loss
        if word_losses is not None:
            # A batch holds responses of similar length, so dividing by its token count would overweight short ones.
            loss = loss + word_losses.sum() / tokens_per_sample
        if auxiliary_losses is not None:
            loss = loss + auxiliary_losses.sum()
        return loss

    def initialize_weights(self, initialization_data: InitializationData) -> None:
        """Initialize a new network. Called once, after the embeddings are set to the pretrained vectors."""

    def prepare_for_inference(self) -> None:
        """Optimize the weight layout for decoding. The network can then no longer be trained, saved or moved."""

    def forward(self, batch: Batch, training_context: TrainingContext | None = None) -> Prediction:
        return Prediction(self.classify(batch), None)

    def predict_for_evaluation(self, batch: Batch, settings: DecodingSettings) -> Prediction:
        """Return the prediction to evaluate. A network overrides this if it depends on the decoding `settings`."""
        return cast(Prediction, self(batch))

    def classify(self, batch: Batch) -> Tensor:
        """Return [B, emotions] logits."""
        raise NotImplementedError

    def add_ngram_logits(self, logits: Tensor, ids: Tensor, states: Tensor) -> Tensor:
        """Return the network's `logits` combined with the n-gram classifier's scores, if there is one."""
        return logits if self.ngrams is None else cast(Tensor, self.ngrams(logits, ids, states))


class ClassifierNetwork(Network):
    """A network that labels any text."""

    def classify(self, batch: Batch) -> Tensor:
        """Return [B, emotions] logits from the speaker's words only, since the label is the speaker's emotion."""
        is_not_speaker, order = (batch.states != SPEAKER_STATE).sort(dim=1, stable=True)
        node_ids = self.embeddings.apply_word_dropout(batch.node_ids)
        return self.classify_words(node_ids.gather(1, order).masked_fill(is_not_speaker, PAD))

    def classify_words(self, ids: Tensor) -> Tensor:
        """Return [B, emotions] logits for [B, N] `ids`, padded with 0."""
        raise NotImplementedError


class DecoderState(Protocol):
    def select(self, rows: Tensor) -> Self: ...


State = TypeVar("State", bound=DecoderState)


class InitialDecodingState(NamedTuple, Generic[State]):
    """The values that are computed before a batch's first token."""

    state: State
    emotion_logits: Tensor | None = None  # [B, emotions]
    expressed_emotions: Tensor | None = None  # [B]: the emotion that each reply expresses
    vocabulary_ids: Tensor | None = None  # [U], ascending: the IDs that the distributions cover, if not all
    vocabulary_mask: Tensor | None = None  # [B, U]: which of `vocabulary_ids` each reply may use


class VocabularyCoverage(NamedTuple):
    """Which response tokens are in the vocabulary that each reply is decoded over."""

    vocabulary_sizes: Tensor  # [B], with the special tokens
    is_covered: Tensor  # [B, T]
    is_in_frequency_baseline: Tensor | None = None  # [B, T]: the same for a fixed vocabulary, if this one is dynamic


class GeneratorNetwork(Network, Generic[State]):
    """A network that generates replies."""

    def start_decoding(
        self, batch: Batch, settings: DecodingSettings, seeds: Sequence[int]
    ) -> InitialDecodingState[State]:
        """Return the initial state. A row's random numbers depend only on its seed and history."""
        raise NotImplementedError

    def predict_next_token(self, state: State, generated_ids: Tensor) -> tuple[PartialDistribution, State]:
        """Return the distribution after the [B, length] `generated_ids`, over the vocabulary and any OOV words."""
        raise NotImplementedError

    def compute_coverage(self, batch: Batch, settings: DecodingSettings) -> VocabularyCoverage:
        ids = batch.response_ids
        sizes = ids.new_full([len(ids)], self.embeddings.vocabulary_size)
        return VocabularyCoverage(sizes, (ids >= len(SPECIAL_TOKENS)) & (ids < self.output_id_limit))

    def compute_attention(self, batch: Batch, state: State) -> tuple[Tensor, Tensor]:
        """Return each response token's attention over the nodes, and its fraction copied from each: both [B, T, N].

        `state` is the initial decoding state. Both are zero for a network without attention.
        """
        zeros = self.embeddings.vectors.new_zeros(*batch.response_ids.shape, batch.node_ids.shape[1])
        return zeros, zeros
