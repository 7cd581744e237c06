"""A stop request: set by a signal handler, and checked by the training loop."""

import contextlib
from collections.abc import Iterator

from trainloom.errors import Stopped


class Stop:
    def __init__(self) -> None:
        self.requested = False
        self._deferred = False

    def request(self) -> None:
        """Stop at once if nothing would be lost, and otherwise after the present step."""
        self.requested = True
        if not self._deferred:
            raise Stopped("Stopped. Run the same command to go on.")

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        was_deferred, self._deferred = self._deferred, True
        try:
            yield
        finally:
            self._deferred = was_deferred
