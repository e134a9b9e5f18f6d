"""Pretraining: from raw text to masked sentence pairs, and the run that trains on them."""
