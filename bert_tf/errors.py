"""The errors that users are meant to see."""


class UserError(ValueError):
    """A mistake in the input. The message names the file, line or flag, and the remedy.

    >>> raise UserError("reviews.csv, line 3 has an empty label. Fill it in or delete the row.")
    """


class Stopped(Exception):
    """Training was asked to stop by a signal, and has saved its state."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number
