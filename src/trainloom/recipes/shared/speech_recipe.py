"""Base class for speech recipes, whose models know a fixed set of symbols and speakers."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

from trainloom.audio.recordings import without_audio
from trainloom.engine.data.examples import Split
from trainloom.engine.data.prepare import C
from trainloom.engine.recipe import Recipe
from trainloom.errors import TrainloomError


class SpeechRecipe(Recipe[C]):
    @abstractmethod
    def why_unsupported(self, example: Any) -> str | None:
        """Why the assets cannot represent this example, or None if they can."""

    def unsupported_examples(self, split: Split) -> Iterator[dict[str, str]]:
        for index, example in enumerate(without_audio(split)):
            if reason := self.why_unsupported(example):
                yield {"where": split.name(index), "why": f"{reason}."}

    def check_fork(self, train: Split) -> None:
        for problem in self.unsupported_examples(train):
            raise TrainloomError(
                f"{problem['where']}: {problem['why']} Use --init in place of --from."
            )
