"""What every area of `Model` reads."""

from trtmc import _runtime


class Loaded:
    def __init__(self, bundle: _runtime.Bundle, native: _runtime.Model) -> None:
        self._bundle = bundle
        self._native = native

    @property
    def family(self) -> str:
        return self._bundle.family

    @property
    def tasks(self) -> tuple[str, ...]:
        """The default task first."""
        return tuple(self._bundle.tasks)

    @property
    def backend(self) -> str:
        return self._bundle.backend
