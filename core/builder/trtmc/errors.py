"""The errors that users see. Each says what was found, what was expected and what to do."""

from typing import Any


class Error(RuntimeError):
    """Any failure of a build or of the runtime."""


class UsageError(Error, ValueError):
    """An option outside its range, or one that does not apply."""


class BatchError(Error):
    """Some inputs of a list could not be used. The results of the others are kept."""

    def __init__(self, results: list[Any], errors: dict[int, str]) -> None:
        super().__init__(results, errors)
        self.results = results
        """One for each input, and None for those that failed."""
        self.errors = errors
        """Why each of those failed, by index."""

    def __str__(self) -> str:
        shown = [f"\n  {index}: {message}" for index, message in [*self.errors.items()][:5]]
        return (
            f"{len(self.errors)} of {len(self.results)} inputs failed; this error's `errors` names "
            f"them all, and its `results` holds the others{''.join(shown)}"
        )
