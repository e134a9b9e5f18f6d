"""Helping a user to label: the labels to check, and the rows to label next."""
