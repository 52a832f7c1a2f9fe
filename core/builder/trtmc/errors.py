"""The errors that users see. Each says what was found, what was expected and what to do."""


class Error(RuntimeError):
    """Any failure of a build or of the runtime."""


class UsageError(Error, ValueError):
    """An option outside its range, or one that does not apply."""
