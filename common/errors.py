"""The exception for a user's mistake."""


class ActedgeError(Exception):
    """Bad input or set-up. The message names the cause and, where there is one, the fix."""
