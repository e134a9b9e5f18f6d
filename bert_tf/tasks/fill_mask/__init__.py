"""Guessing the words behind masks."""
