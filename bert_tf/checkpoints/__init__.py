"""Weights in and out: the model folder and the foreign formats."""
