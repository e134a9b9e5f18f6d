"""Which task a stored model does."""

from typing import Any

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.tasks.classification import Classification
from bert_tf.tasks.embedding import Embedding
from bert_tf.tasks.feature_tagging import FeatureTagging
from bert_tf.tasks.fill_mask import FillMask
from bert_tf.tasks.multiple_choice import MultipleChoice
from bert_tf.tasks.squad import Squad
from bert_tf.tasks.tagging import Tagging
from bert_tf.tasks.task import TextTask
from bert_tf.tasks.weights import with_numbered_labels

TEXT_TASKS: dict[str, type[TextTask]] = {
    task.name: task for task in (Classification, Squad, Tagging, MultipleChoice, Embedding, FillMask)
}


def text_task(checkpoint: Checkpoint, name: str | None = None, **options: Any) -> TextTask:
    """The task called `name`, or else the one that the model was fine-tuned for, or else embedding."""
    cls = TEXT_TASKS.get(name or checkpoint.task or "", Embedding)
    if cls is Tagging and "feature_layers" in checkpoint.settings | options:
        cls = FeatureTagging
    return cls.for_checkpoint(with_numbered_labels(checkpoint), **options)
