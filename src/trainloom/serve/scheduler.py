"""Who gets the models next: robots at once, and everyone else in turns."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from torch.nn.modules.module import register_module_forward_pre_hook

from trainloom.serve.errors import ApiError

T = TypeVar("T")
R = TypeVar("R")
HasLeft = Callable[[], Awaitable[bool]]  # whether a request's client has gone


@dataclass(eq=False)
class _Piece:
    work: Callable[[Sequence[Any]], Sequence[Any]]
    item: Any
    share: float  # of a full batch
    has_left: HasLeft | None
    result: asyncio.Future[Any]


class Scheduler:
    """A request waits with one piece of its work at a time, so a long one lets the others pass.

    One thread runs the pieces, which bounds memory. Policies have another.
    """

    def __init__(self) -> None:
        self._thread, self._robot_thread = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._waiting: list[_Piece] = []
        self._taking_turns: asyncio.Task[None] | None = None
        self._robot_is_idle, self._local = threading.Event(), threading.local()
        self._robot_is_idle.set()

    def call(self, work: Callable[[], R]) -> R:
        """For loading on the models' own thread: a second team of OpenMP threads slows both."""
        return self._thread.submit(work).result()

    def make_way_for_robots(self) -> None:
        """From now on, other models pause at their next layer while a policy runs."""

        def pause(_module: object, _inputs: object) -> None:
            if getattr(self._local, "takes_turns", False):
                self._robot_is_idle.wait()

        register_module_forward_pre_hook(pause)

    async def run_for_robot(self, work: Callable[[], R]) -> R:
        def first_in_line() -> R:
            self._robot_is_idle.clear()
            try:
                return work()
            finally:
                self._robot_is_idle.set()

        return await asyncio.wrap_future(self._robot_thread.submit(first_in_line))

    async def run(self, work: Callable[[], R], has_left: HasLeft | None = None) -> R:
        return await self.run_batched(lambda _: [work()], None, 1, has_left)

    async def run_batched(
        self,
        work: Callable[[Sequence[T]], Sequence[R]],
        item: T,
        share: float,
        has_left: HasLeft | None = None,
    ) -> R:
        """`work` gets `item` with others that wait for it, as long as their shares add up to 1."""
        result: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Piece(work, item, share, has_left, result))
        if not self._taking_turns or self._taking_turns.done():
            self._taking_turns = asyncio.create_task(self._take_turns())
        return await result

    async def _take_turns(self) -> None:
        while self._waiting:
            if not (batch := await self._next_batch()):
                continue
            outcomes = await asyncio.wrap_future(self._thread.submit(self._outcomes, batch))
            for piece, outcome in zip(batch, outcomes, strict=True):
                _settle(piece, outcome)

    async def _next_batch(self) -> list[_Piece]:
        """The piece that has waited longest, and those that fit in with it."""
        batch: list[_Piece] = []
        room = 1.0
        for piece in list(self._waiting):
            if batch and (piece.work != batch[0].work or piece.share > room):
                continue
            self._waiting.remove(piece)
            if piece.result.done() or (piece.has_left and await piece.has_left()):
                _settle(piece, ApiError(408, "The client has left."))
            else:
                batch.append(piece)
                room -= piece.share
        return batch

    def _outcomes(self, batch: Sequence[_Piece]) -> Sequence[Any]:
        """Each piece's result or error. One bad request does not fail those beside it."""
        self._local.takes_turns = True
        try:
            results = batch[0].work([piece.item for piece in batch])
            return [result for _, result in zip(batch, results, strict=True)]
        except Exception as error:
            return [error] if len(batch) == 1 else [self._outcomes([x])[0] for x in batch]


def _settle(piece: _Piece, outcome: object) -> None:
    if piece.result.done():  # cancelled
        return
    if isinstance(outcome, Exception):
        piece.result.set_exception(outcome)
    else:
        piece.result.set_result(outcome)
