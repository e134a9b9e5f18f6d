"""Flags and main functions. TensorFlow is imported inside `main`, so that `--help` is quick."""
