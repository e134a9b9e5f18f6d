import gc

import pytest
import tensorflow as tf

import bert_tf
from tests.support import SMALL_CLASSIFIER, refusal


def live_variables_and_graphs():
    gc.collect()
    return sum(issubclass(type(each), tf.Variable | tf.Graph) for each in gc.get_objects())


@pytest.mark.slow
def test_a_dropped_predictor_leaves_no_weights_or_graphs_behind():
    def load_and_drop():
        predictor = bert_tf.Predictor(SMALL_CLASSIFIER)
        for _ in range(2):  # The second call traces the tokenizer.
            predictor.predict(["A boat."])

    load_and_drop()
    before = live_variables_and_graphs()
    load_and_drop()
    assert live_variables_and_graphs() <= before


def test_labels_are_refused_on_a_model_with_no_head(source, capsys):
    message = refusal(capsys, "predict", labels="a,b", text="A boat.", **source("embedder"))
    assert "--labels" in message
    with pytest.raises(bert_tf.UserError, match="--labels"):
        bert_tf.Predictor(source("embedder")["init_checkpoint"], labels=["a", "b"])
