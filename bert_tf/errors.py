"""The one error that users are meant to see."""


class UserError(ValueError):
    """A mistake in the input. The message names the file, line or flag, and the remedy."""
