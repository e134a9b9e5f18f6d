"""Pretraining's recipes: its settings, from a few facts about the model and the corpus.

Each setting has the name of its flag. One that the user gave is never changed, and the rest are chosen around it.
"""

import dataclasses
import math

from bert_tf.modeling.config import BertConfig
from bert_tf.options.pretraining import PretrainingHyperparameters, PretrainingOptions
from bert_tf.pretraining import initialization


@dataclasses.dataclass(frozen=True)
class PretrainingFacts:
    config: BertConfig
    is_pretrained: bool  # Whether the run continues a model.
    max_seq_length: int
    num_examples: int  # In one epoch.
    is_text: bool  # Records have their masks already.


def original(options: PretrainingOptions, num_examples: int) -> PretrainingOptions:
    """The paper's settings, for a run whose length the user gave in epochs of `num_examples`."""
    steps = _steps(options.run.num_train_epochs or 0, num_examples, options.hyperparameters.train_batch_size)
    warm_up = min(steps // 10, PretrainingHyperparameters.num_warmup_steps)
    return options.choose(num_train_steps=steps, num_warmup_steps=warm_up)


def auto(options: PretrainingOptions, facts: PretrainingFacts) -> PretrainingOptions:
    """The rules come from short runs of small models. For larger ones they are scaled by theory, not measured."""
    config, batch_size = facts.config, options.hyperparameters.train_batch_size
    parameters, epoch_tokens = _parameters(config), facts.num_examples * facts.max_seq_length

    # A new model wants some 20 tokens a parameter (Hoffmann et al., 2022), and a trained one learns most of
    # a domain from a few million. All text is read once, and none so often that it is learnt by heart.
    wanted_tokens = 4e6 if facts.is_pretrained else 20 * parameters
    epochs = options.run.num_train_epochs or min(max(wanted_tokens / epoch_tokens, 1), 20)
    options = options.choose(num_train_steps=_steps(epochs, facts.num_examples, batch_size))
    steps = options.hyperparameters.num_train_steps
    epochs = steps * batch_size / facts.num_examples

    # The rate stays at its peak for most of the run. Adam's second moment follows the quick early changes.
    options = options.choose(
        train_batch_size=batch_size,
        num_warmup_steps=min(max(steps // 20, min(steps // 4, 25)), 10_000),
        decay_proportion=1.0 if facts.is_pretrained else 0.4,
        bias_correction=True,
        adam_beta_2=0.98,
        weight_decay=0.01 if facts.is_pretrained else 0.05,
    )

    # Muon learns more from each token, but its cost does not fall with the batch: below this size it is
    # over a quarter of a step. A model that Adam trained goes on best with Adam.
    batch_tokens = batch_size * facts.max_seq_length
    suits_muon = batch_tokens >= 16 * config.hidden_size and not facts.is_pretrained
    options = options.choose(optimizer="muon" if suits_muon else "adamw")
    options = options.choose(
        learning_rate=_rate(facts, options.hyperparameters.optimizer, batch_tokens, steps)
    )

    # Dropout slows learning, and pays only where a model sees text often and is large enough to keep it.
    overfits = epochs > 4 and epochs * parameters > 30 * epoch_tokens
    options = options.choose(dropout=0.1 if overfits else 0.0)
    if not facts.is_pretrained and initialization.suits(config):
        options = options.choose(initialization="corpus")
    if facts.is_text and not config.left_to_right:
        # More predictions from each sequence, for little more work (Wettig et al., 2023).
        options = options.choose(masked_lm_prob=0.25)
        masks = math.ceil(options.hyperparameters.masked_lm_prob * facts.max_seq_length)
        options = options.choose(max_predictions_per_seq=max(masks, 1))
    return options


def _rate(facts: PretrainingFacts, optimizer: str, batch_tokens: int, steps: int) -> float:
    """The best rate of 2 layers of 128, in 600 steps of 4,096 tokens, scaled to this run."""
    narrowness, shallowness = 128 / facts.config.hidden_size, 2 / facts.config.num_hidden_layers
    # A step of Adam changes a layer's output in proportion to its width, and one of Muon to the root of that.
    rate = 6e-3 * narrowness**0.5 if optimizer == "muon" else 3e-3 * narrowness
    rate *= min(shallowness, 1) ** 0.25  # The layers' changes add up.
    rate *= min(batch_tokens / 4096, 16) ** 0.33  # A larger batch is less noisy.
    rate *= min(600 / steps, 1) ** 0.2  # A long run gains from finer steps.
    if facts.is_pretrained:
        rate /= 3  # It has much to forget.
    return float(f"{min(rate, 1e-2):.2g}")


def _steps(epochs: float, num_examples: int, batch_size: int) -> int:
    return max(round(epochs * num_examples / batch_size), 1)


def _parameters(config: BertConfig) -> int:
    per_layer = 4 * config.hidden_size + 2 * config.intermediate_size
    return config.hidden_size * (config.vocab_size + config.num_hidden_layers * per_layer)
