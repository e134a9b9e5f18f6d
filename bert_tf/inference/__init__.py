"""The Python API for trained models: the predictor, the tokenizer and the Keras encoder."""
