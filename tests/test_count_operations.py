import pytest

from bert_tf import BertConfig
from tools.count_operations import operations_per_token


@pytest.mark.slow
def test_the_count_is_that_of_the_matrix_products_and_a_little_more():
    vocab, hidden, layers, length, predictions = 500, 256, 2, 64, 7
    config = BertConfig(vocab, hidden, layers, num_attention_heads=2, intermediate_size=4 * hidden)
    dense, attention = layers * 12 * hidden**2, layers * 2 * length * hidden
    head = predictions / length * hidden * (hidden + vocab)
    # After its attention, the last layer runs only on [CLS] and the masks.
    spared = (1 - (predictions + 1) / length) * 9 * hidden**2
    products = 6 * (dense + attention + head - spared)
    assert operations_per_token(config, length, predictions) == pytest.approx(1.015 * products, rel=0.015)
