"""One file a task: its inputs, head, loss, answers and score."""
