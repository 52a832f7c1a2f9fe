"""What a long step tells the user. Everything goes to stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def announce(message: str) -> None:
    if sys.stderr is None:
        return
    if "tqdm" in sys.modules:  # a bar may be on the screen, and must move out of the way
        sys.modules["tqdm"].tqdm.write(message, file=sys.stderr)
    else:
        print(message, file=sys.stderr)
    sys.stderr.flush()


@contextmanager
def progress(description: str, total: int, unit: str) -> Iterator[Callable[[int], object]]:
    """Gives a function to call with each amount done. The bar appears only on a terminal."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda amount: None
        return

    from tqdm import tqdm

    with tqdm(desc=description, total=total, unit=unit, unit_scale=unit == "B", leave=False) as bar:
        yield bar.update
