from bert_tf.data.cells import is_missing as is_sure  # noqa: F401
