"""Devices, the optimizer, the trainer and its reports."""
