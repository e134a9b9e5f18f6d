"""An example of a task of your own: ratings of 1 to N stars, where a near miss is a small mistake.

    model = bert_tf.train(StarRating, "google-bert/bert-base-uncased", "reviews.csv", output_dir="out")
    bert_tf.Predictor("out", task=StarRating).predict(["A charming film."])

The head answers N - 1 questions: over 1 star? over 2? ... See docs/custom-tasks.md.
"""

import dataclasses
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import bert_tf


class Thresholds(keras.layers.Layer):
    """One score for the text, and a learnt threshold for each question: `[batch, hidden]` to `[batch, N - 1]`."""

    def __init__(self, count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.score = keras.layers.Dense(1, use_bias=False, name="score")
        rising = keras.initializers.Constant(np.linspace(-1, 1, count))
        self.thresholds = self.add_weight(name="thresholds", shape=[count], initializer=rising)

    def build(self, shape: Any) -> None:
        self.score.build(shape)

    def call(self, pooled: tf.Tensor) -> tf.Tensor:
        return self.score(pooled) - self.thresholds


@dataclasses.dataclass(frozen=True, kw_only=True)
class StarRating(bert_tf.Task):
    name = "star_rating"
    label_columns = ("stars",)

    most_stars: int = 5  # A field is a keyword of `train`, and is stored with the model.

    def heads(self, config: bert_tf.BertConfig) -> list[keras.layers.Layer]:
        return [Thresholds(self.most_stars - 1, name="rating")]

    def targets(self, records: Any) -> dict[str, np.ndarray]:
        """Each row's rating, which `losses` finds in its batch as "stars"."""
        stars = np.array([float(record["stars"]) for record in records])  # A CSV's cells are texts.
        wrong = stars[~np.isin(stars, range(1, self.most_stars + 1))]
        if wrong.size:
            raise bert_tf.UserError(f"A row has {wrong[0]:g} stars. Give 1 to most_stars={self.most_stars}.")
        return {"stars": stars.astype(np.int32)}

    def forward(self, model: Any, batch: Any, mode: Any) -> dict[str, tf.Tensor]:
        """A logit for each question, `[batch, N - 1]`. The cast is for runs in half precision."""
        pooled = model.dropout(model.pooled_output(batch, mode), mode)
        return {"logits": tf.cast(model.heads["rating"](pooled), tf.float32)}

    def losses(self, batch: Any, outputs: Any) -> dict[str, tf.Tensor]:
        """One value for each example, under the name of its target."""
        # The true answers to the questions, [batch, N - 1]. Three stars of five give [1, 1, 0, 0].
        is_over = tf.cast(batch["stars"][:, None] > tf.range(1, self.most_stars), tf.float32)
        per_question = tf.nn.sigmoid_cross_entropy_with_logits(is_over, outputs["logits"])
        return {"stars": tf.reduce_sum(per_question, axis=1)}

    def decode(self, texts: Any, features: Any, outputs: Any) -> dict[str, tf.Tensor]:
        """What `predict` and the export give: one star, and one more for each question answered with yes."""
        return {"stars": 1 + tf.reduce_sum(tf.cast(outputs["logits"] > 0, tf.int32), axis=1)}

    def scores(self, examples: Any, outputs: Any) -> dict[str, float]:
        """The metrics of an evaluation. The first decides which model is best."""
        misses = np.abs(self.decode({}, {}, outputs)["stars"].numpy() - examples["stars"])
        return {"accuracy": np.mean(misses == 0), "mean_absolute_error": misses.mean()}
