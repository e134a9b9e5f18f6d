"""Writing SavedModel, LiteRT and ONNX exports, checking them against their source, and running them."""
