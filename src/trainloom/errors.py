"""The errors that a caller is meant to see."""

import contextlib
import difflib
import importlib
from collections.abc import Iterable, Iterator
from typing import Any

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")


class TrainloomError(Exception):
    """A problem that the user can fix. The message gives its place, cause and cure."""

    status = 2  # of the command that it ends


class ProcessFailure(TrainloomError):
    """A process of the run died or hung."""

    status = 1


class Stopped(BaseException):
    """A signal ended the work early. Like KeyboardInterrupt, it passes `except Exception`."""

    status = 75  # EX_TEMPFAIL: try again later


ExitReason = TrainloomError | Stopped


def import_optional(module: str, purpose: str, packages: str = "") -> Any:
    """Import what only an extra installs: from `packages`, or the package of the module's name."""
    try:
        return importlib.import_module(module)
    except ImportError:
        name = module.partition(".")[0]
        cure = f"Run `pip install {packages or name}`."
        raise TrainloomError(f"{purpose} needs {name}. {cure}") from None


@contextlib.contextmanager
def out_of_memory(cure: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, RuntimeError) and not any(
            sign in str(error) for sign in _OUT_OF_MEMORY
        ):
            raise
        raise TrainloomError(f"Out of memory. {cure}") from None


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or a few of them if none is near."""
    names = list(known)
    nearest = difflib.get_close_matches(wrong, names, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {abridge(names, 12)}."


def abridge(items: Iterable[str], most: int = 5) -> str:
    """The first few items and how many more there are."""
    names = list(items)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
