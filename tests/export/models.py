"""Small models of every task, and a way to call their exports as TF Serving does."""

import dataclasses

import keras
import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.model_folder import write_model_folder
from bert_tf.export import samples
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.fill_mask.task import FillMask
from bert_tf.tasks.multiple_choice.task import MultipleChoice
from bert_tf.tasks.tagging.feature_based import FeatureTagging
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.tasks.weights import load_model, snapshot
from tests.support import SMALL_CLASSIFIER, SMALL_SQUAD

TAGS = ("O", "B-LOC", "I-LOC", "B-PER", "I-PER")
_TRAINED = {
    "classifier": (
        SMALL_CLASSIFIER,
        {"pair": True, "max_seq_length": 48, "labels": "contradiction,entailment,neutral"},
    ),
    "squad": (SMALL_SQUAD, {"doc_stride": 24, "max_query_length": 16, "version_2_with_negative": True}),
}
_RANDOM_HEADS = {
    "regressor": (Classification, {"problem_type": "regression"}),
    "multi_label": (
        Classification,
        {"problem_type": "multi_label_classification", "labels": ("a", "b", "é")},
    ),
    "tagger": (Tagging, {"labels": TAGS}),
    "feature_tagger": (FeatureTagging, {"labels": TAGS, "feature_layers": "sum_all"}),
    "chooser": (MultipleChoice, {}),
    "embedder": (FillMask, {}),
}
NAMES = (*_TRAINED, *_RANDOM_HEADS)


SENTENCES = list(samples.SENTENCES)
TEXTS = [
    "",
    "🙂 北京",
    " ".join(SENTENCES[:10]),
    "ΟΔΟΣ [SEP] cafe\u0301s a\u200bb\ue000 \ud800.",
    *SENTENCES[::3],
]


def inputs_for(name):
    seconds = [TEXTS[at - 1] for at in range(len(TEXTS))]
    choices = [["Yes.", second, "No, never."][: 2 + at % 2] for at, second in enumerate(seconds)]
    columns = {
        "classifier": {"text": TEXTS, "text_b": seconds},
        "squad": {"question": seconds, "context": TEXTS},
        "chooser": {"context": TEXTS, "choices": [[choice or "So." for choice in row] for row in choices]},
        "fill_mask": {"text": [text.replace(" ", " [MASK] ", at % 3) for at, text in enumerate(TEXTS)]},
    }.get(name, {"text": TEXTS})
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def model_flags(name, folder):
    """The flags that name this model to a binary. Those with random heads are first written to `folder`."""
    if name in _TRAINED:
        source, flags = _TRAINED[name]
        return {"init_checkpoint": source, **flags}
    cls, options = _RANDOM_HEADS[name]
    small = load_checkpoint(str(SMALL_SQUAD))
    # Wide random weights, so that answers differ from text to text and are far from ties.
    small = dataclasses.replace(small, config=dataclasses.replace(small.config, initializer_range=0.3))
    task = cls.for_checkpoint(small, **options)
    keras.utils.set_random_seed(0)
    checkpoint = snapshot(task, load_model(task, small, for_training=True), 0)
    if cls is FillMask:
        checkpoint = dataclasses.replace(checkpoint, task="pretraining", settings={})
    write_model_folder(checkpoint, str(folder))
    return {"init_checkpoint": folder}


class Served:
    """A SavedModel in a Session."""

    def __init__(self, folder):
        self.folder = folder
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        with self._session.graph.as_default():
            self.signatures = tf.compat.v1.saved_model.load(
                self._session, ["serve"], str(folder)
            ).signature_def

    def __call__(self, signature="serving_default", **inputs):
        definition = self.signatures[signature]
        feeds = {
            info.name: np.asarray(inputs[name], tf.as_dtype(info.dtype).as_numpy_dtype)
            for name, info in definition.inputs.items()
        }
        return self._session.run({name: info.name for name, info in definition.outputs.items()}, feeds)
