"""Lines on stderr, for work that has no reporter: downloads, and repairs in loader workers."""

import functools
import sys

from trainloom.errors import printable


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    note(f"warning: {text}")


@functools.cache
def warn_once(text: str) -> None:
    warn(text)
