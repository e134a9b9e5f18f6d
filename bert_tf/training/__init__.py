"""The optimizer, the step, the trainer, its resume state and its reports."""
