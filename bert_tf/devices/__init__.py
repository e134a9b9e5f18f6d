"""Running on one device or many: the strategy, feeding replicas, and inference."""
