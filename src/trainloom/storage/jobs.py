"""Dividing the work of filling a cache among all the processes that share it."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from trainloom.storage import locks

T = TypeVar("T")
R = TypeVar("R")


def divided(
    work: Callable[[T], R],
    items: Sequence[T],
    advance: Callable[[int, str], None] = lambda done, detail: None,
    threads: int = 1,
) -> list[R]:
    """`work` for each item. It must lock an entry to build it, and return quickly if it is built.

    An item that another process has locked is put off until the end. So ranks need no messages,
    a slow machine takes less, and what a dead one leaves is done by the others.
    """
    results: dict[int, R] = {}

    def attempt(index: int) -> None:
        with contextlib.suppress(locks.LockHeld), locks.without_waiting():
            results[index] = work(items[index])

    pool = ThreadPoolExecutor(threads)
    try:
        for _ in (pool.map if threads > 1 else map)(attempt, range(len(items))):
            advance(len(results), "")
    finally:
        pool.shutdown(cancel_futures=True)
    for index, item in enumerate(items):
        if index not in results:
            results[index] = work(item)
            advance(len(results), "")
    return [results[index] for index in range(len(items))]
