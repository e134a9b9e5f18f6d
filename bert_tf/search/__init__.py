"""Searching a corpus: its index on disk, the models that embed and rerank, and scoring a run."""
