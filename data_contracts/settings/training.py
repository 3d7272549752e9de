"""Settings of a run: network, training and decoding."""

from dataclasses import dataclass
from typing import Any, Literal

from empathflow.data_contracts.settings.section import SettingsSection, create_setting


@dataclass(frozen=True)
class NetworkSettings(SettingsSection):
    """Network architecture and dropout."""

    width: int = create_setting(256, "Size of embeddings and hidden states.", ge=2, le=4096)
    hidden: int = create_setting(128, "Size of a GRU's hidden state.", ge=2, le=4096)
    encoder_layers: int = create_setting(1, "Number of Transformer encoder layers, after graph attention.", ge=0, le=48)
    decoder_layers: int = create_setting(2, "Number of decoder layers.", ge=1, le=48)
    heads: int = create_setting(4, "Number of attention heads.", ge=1, le=64)
    head_width: int = create_setting(32, "Size of each head's queries, keys and values.", ge=1, le=512)
    feed_forward: int = create_setting(512, "Hidden size of the feed-forward layers.", ge=1, le=16384)
    norm_first: bool = create_setting(True, "Apply layer normalisation before each sub-layer instead of after it.")
    common_words: int = create_setting(
        2000,
        "Number of most frequent words that have a trained embedding and form the first level of a tied softmax. 0 "
        "trains all embeddings and uses a full, untied softmax.",
        ge=0,
    )
    learnt_pooling: bool = create_setting(True, "Add a learnt term to the intensities that weight graph pooling.")
    ngrams: int = create_setting(
        32768,
        "Maximum number of unigram and bigram features in a linear classifier whose output is added to the emotion "
        "logits; 0 disables it.",
        ge=0,
        le=2**22,
    )
    position_scale: float = create_setting(
        0.5, "Scale of the position embeddings, relative to the word embeddings.", ge=0
    )
    word_before: bool = create_setting(
        True, "Add the previous word's embedding, with a learnt weight, to each decoder input."
    )
    additive_copying: bool = create_setting(
        False, "Compute copy scores by additive attention instead of a dot product."
    )
    dropout: float = create_setting(0.15, "Dropout probability of the embeddings and the pooled graph.", ge=0, lt=1)
    word_dropout: float = create_setting(
        0.3, "Probability of replacing an encoder input node with `<unk>` in training.", ge=0, lt=1
    )
    layer_dropout: float = create_setting(0.05, "Dropout probability of each sub-layer's residual update.", ge=0, lt=1)
    graph_dropout: float = create_setting(0.0, "Dropout probability in graph attention.", ge=0, lt=1)


@dataclass(frozen=True)
class TrainSettings(SettingsSection):
    """The training loop. It stops when the first of its budgets is exhausted."""

    model: str = create_setting("mk-edg", "Name of the model to train.")
    device: str = create_setting("auto", "Torch device. `auto` selects CUDA if available, otherwise the CPU.")
    precision: Literal["auto", "float32", "bfloat16"] = create_setting(
        "auto", "`float32`, `bfloat16` (mixed precision), or `auto`: bfloat16 if the hardware supports it natively."
    )
    seed: int = create_setting(0, "Random seed for weight initialisation, batch order and dropout.", ge=0, lt=2**31)
    epochs: int = create_setting(8, "Number of passes over the training split. Ignored if `max_steps` is set.", ge=1)
    max_steps: int | None = create_setting(None, "Number of training steps. Overrides `epochs`.", ge=1)
    max_minutes: float | None = create_setting(
        None, "Time limit in minutes for the training loop, including validation.", gt=0
    )
    batch_size: int = create_setting(64, "Number of samples per step.", ge=1)
    optimiser: Literal["muon", "adamw"] = create_setting(
        "muon",
        "`muon` uses Muon for the Transformer layers' matrices and AdamW for all other parameters. `adamw` uses "
        "AdamW for all parameters.",
    )
    schedule: Literal["linear", "noam"] = create_setting(
        "linear",
        "Learning rate decay after warm-up: `linear` reaches 0 at the end of the budget; `noam` is proportional to "
        "1/sqrt(step).",
    )
    learning_rate: float = create_setting(3e-3, "Peak learning rate.", gt=0)
    warmup_steps: int = create_setting(30, "Number of steps over which the learning rate rises to its peak.", ge=1)
    weight_decay: float = create_setting(0.25, "Decoupled weight decay, applied to matrices only.", ge=0)
    max_gradient_norm: float = create_setting(1.0, "Gradient clipping norm; 0 disables clipping.", ge=0)
    label_smoothing: float = create_setting(0.0, "Label smoothing of a Transformer model's word loss.", ge=0, lt=1)
    emotion_smoothing: float = create_setting(0.2, "Label smoothing of the emotion loss.", ge=0, lt=1)
    situations: int = create_setting(
        48, "Number of training-split situations per step that are added as emotion classification examples.", ge=0
    )
    plain_epochs: int = create_setting(1, "Number of initial epochs without dropout or situations.", ge=0)
    emotion_weight: float = create_setting(0.25, "Weight of the emotion loss relative to the word loss.", ge=0)
    fine_tuning: Literal["none", "target", "both"] = create_setting(
        "target",
        "dv-erg, dvs2s: what the fine-tuning stage trains. `target` is the vocabulary predictor, `both` adds the "
        "generator, and `none` skips the stage.",
    )
    keep_by: Literal["joint", "words"] = create_setting(
        "joint",
        "Validation loss that selects the best weights: `joint` includes the emotion loss; `words` excludes it.",
    )
    patience: int = create_setting(
        3, "Early stopping: number of validations without a lower loss after which training stops.", ge=1
    )
    checkpoint_minutes: float = create_setting(2.0, "Maximum interval between checkpoints, in minutes.", gt=0)


@dataclass(frozen=True)
class DecodingSettings(SettingsSection):
    """Reply generation. A description's prefix names the strategies or models to which the setting applies."""

    strategy: Literal["nucleus", "greedy", "beam"] = create_setting(
        "nucleus", "Decoding algorithm: `nucleus`, `greedy` or `beam`."
    )
    top_p: float = create_setting(
        0.75, "nucleus: cumulative probability of the most probable words from which a token is sampled.", gt=0, le=1
    )
    temperature: float = create_setting(
        0.5, "nucleus: sampling temperature. Lower values favour the highest-scoring word.", ge=0.01, le=100
    )
    specificity: float = create_setting(
        0.7,
        "nucleus: weight of the bonus for rare words. Higher values favour rarer words in the nucleus.",
        ge=0,
        le=10,
    )
    seed: int = create_setting(
        0, "nucleus, dv-erg: random seed. The same seed and history give the same reply.", ge=0, lt=2**31
    )
    beam_size: int = create_setting(5, "beam: number of hypotheses kept at each step.", ge=1, le=64)
    min_tokens: int = create_setting(
        10,
        "nucleus, beam: minimum reply length in tokens, unless the end token has probability 0.9 or more.",
        ge=1,
        le=1024,
    )
    max_tokens: int = create_setting(30, "Maximum reply length in tokens.", ge=1, le=1024)
    content_words: int = create_setting(
        1000,
        "dv-erg, dvs2s: number of predicted content words that a reply may use, in addition to function words.",
        ge=1,
    )
    drawn_emotion_share: float = create_setting(
        0.4,
        "dv-erg: weight of the sampled emotion in the mixture that conditions the decoder. The remaining weight is "
        "divided among all candidate emotions. A requested emotion always has weight 1.",
        ge=0,
        le=1,
    )
    no_repeat_ngram: int = create_setting(
        3,
        "Size of the n-grams that a reply may not repeat. Words outside the 100 most frequent may not repeat either; "
        "0 disables both rules.",
        ge=0,
    )


PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "network.width": 300,
        "network.encoder_layers": 1,
        "network.decoder_layers": 1,
        "network.heads": 2,
        "network.head_width": 20,
        "network.feed_forward": 50,
        "network.norm_first": False,
        "network.common_words": 0,
        "network.learnt_pooling": False,
        "network.ngrams": 0,
        "network.position_scale": 1.0,
        "network.word_before": False,
        "network.additive_copying": True,
        "network.dropout": 0.0,
        "network.word_dropout": 0.0,
        "network.layer_dropout": 0.0,
        "network.graph_dropout": 0.2,
        "train.max_steps": 21_000,
        "train.batch_size": 16,
        "train.optimiser": "adamw",
        "train.schedule": "noam",
        "train.learning_rate": (300 * 8000) ** -0.5,  # the peak of Vaswani et al.'s formula
        "train.warmup_steps": 8000,
        "train.weight_decay": 0.0,
        "train.max_gradient_norm": 0.0,
        "train.label_smoothing": 0.1,
        "train.emotion_smoothing": 0.0,
        "train.situations": 0,
        "train.plain_epochs": 0,
        "train.emotion_weight": 1.0,
        "train.keep_by": "words",
        "train.patience": 10,
        "decoding.strategy": "greedy",
        "decoding.min_tokens": 1,
        "decoding.max_tokens": 30,
        "decoding.no_repeat_ngram": 0,
    },
}
