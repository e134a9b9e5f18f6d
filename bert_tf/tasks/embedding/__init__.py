"""Sentence vectors, and training them for search and similarity."""
