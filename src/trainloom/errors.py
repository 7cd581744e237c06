"""The errors that a caller is meant to see."""

import contextlib
import difflib
import importlib
import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Iterator
from typing import Any

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")


class TrainloomError(Exception):
    """A problem that the user can fix. The message says where, why, and how to fix it."""

    status = 2  # the command's exit status


class ProcessFailure(TrainloomError):
    """A process of the run died or hung."""

    status = 1


class Stopped(BaseException):
    """A signal ended the work early. Like KeyboardInterrupt, it passes `except Exception`."""

    status = 75  # EX_TEMPFAIL: try again later


ExitReason = TrainloomError | Stopped


def import_optional(module: str, purpose: str, packages: str = "") -> Any:
    """Import an optional dependency. `packages` is what to install, if not the module's name."""
    try:
        return importlib.import_module(module)
    except ImportError:
        name = module.partition(".")[0]
        advice = f"Run `pip install {packages or name}`."
        raise TrainloomError(f"{purpose} needs {name}. {advice}") from None


@contextlib.contextmanager
def out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, RuntimeError) and not any(
            sign in str(error) for sign in _OUT_OF_MEMORY
        ):
            raise
        raise TrainloomError(f"Out of memory. {advice}") from None


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or a few of them if none is near."""
    names = list(known)
    nearest = difflib.get_close_matches(wrong, names, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {abridge(names, 12)}."


def abridge(items: Iterable[str], limit: int = 5) -> str:
    """The first few items and how many more there are."""
    names = list(items)
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def quoted(words: Iterable[str]) -> str:
    """For this system's shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(words)


def printable(text: str) -> str:
    """Escape control characters, so that users' text cannot send commands to the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)
