"""BERT as Keras 3 layers. Nothing here reads or writes a file."""
