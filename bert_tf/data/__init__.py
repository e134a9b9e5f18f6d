"""Data files, corpora and batches."""
