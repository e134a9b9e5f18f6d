"""From texts to final answers for a LiteRT or ONNX export, with only NumPy, `tokenizers` and the engine.

Each such export holds a copy of this package under the name `bert_tf_runtime`. So its imports are relative, and it
imports nothing else of bert-tf.
"""
