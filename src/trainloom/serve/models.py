"""The models that a server holds."""

import os
import time
import typing
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from trainloom.engine.config import settings
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, abridge
from trainloom.recipes.loading import load_model
from trainloom.recipes.spec import PREDICTING, TaskName
from trainloom.serve.errors import ApiError
from trainloom.serve.scheduler import Scheduler
from trainloom.tasks.encoder import Encoder
from trainloom.tasks.policy import Policy
from trainloom.tasks.predictor import Predictor
from trainloom.tasks.synthesizer import Synthesizer
from trainloom.tasks.transcriber import Transcriber

T = TypeVar("T")
ALL_TASKS = typing.get_args(TaskName)
# What programs written for OpenAI ask for. They get the first model that does the task.
ALIASES = {
    "transcribe": ("whisper-1", "gpt-4o-transcribe", "gpt-4o-mini-transcribe"),
    "speak": ("tts-1", "tts-1-hd", "gpt-4o-mini-tts"),
    "embed": ("text-embedding-3-small", "text-embedding-3-large", "text-embedding-ada-002"),
}


class Models:
    def __init__(
        self, paths: Sequence[str], flags: Mapping[str, Any], robot: str | None, reporter: Reporter
    ) -> None:
        self.transcribers: dict[str, Transcriber[Any, Any]] = {}
        self.synthesizers: dict[str, Synthesizer[Any, Any]] = {}
        self.encoders: dict[str, Encoder[Any, Any]] = {}
        self.policies: dict[str, Policy[Any, Any]] = {}
        self.predictors: dict[TaskName, dict[str, Predictor[Any, Any]]] = defaultdict(dict)
        self.tasks: dict[str, TaskName] = {}  # each model's first task
        self.started = int(time.time())
        self.scheduler = Scheduler()
        self.scheduler.call(lambda: self._load(paths, flags, robot, reporter))
        if 0 < len(self.policies) < len(self.tasks):
            self.scheduler.make_way_for_robots()

    def _load(
        self, paths: Sequence[str], flags: Mapping[str, Any], robot: str | None, reporter: Reporter
    ) -> None:
        flags_known = set[str]()
        for name, path in _named(paths).items():
            loaded = load_model(path, flags, reporter, ALL_TASKS, ignore_unknown_flags=True)
            spec, quiet = loaded.spec, Reporter()
            self.tasks[name] = spec.tasks[0]
            if spec.transcriber:
                self.transcribers[name] = loaded.transcriber(quiet)
            if spec.synthesizer:
                self.synthesizers[name] = loaded.synthesizer(quiet)
            if spec.encoder:
                self.encoders[name] = loaded.encoder(quiet)
            if spec.policy:
                self.policies[name] = loaded.policy(reporter).for_robot(robot)
            for task in set(spec.tasks) & set(PREDICTING):
                self.predictors[task][name] = loaded.predictor(quiet)
            flags_known |= settings.describe(type(loaded.recipe.config)).keys()
        if unused := [settings.flag(key) for key in flags if key not in flags_known]:
            raise TrainloomError(f"None of these models has the setting {abridge(unused)}.")


def choose(models: Mapping[str, T], name: str | None, task: TaskName) -> T:
    if name is not None and name in models:
        return models[name]
    if models and name in (None, *ALIASES.get(task, ())):
        return next(iter(models.values()))
    advice = f"Choose from: {abridge(models, 12)}." if models else "This server has none."
    message = f"There is no model {name!r:.100} that can {task}. {advice}"
    raise ApiError(404, message, "model", "model_not_found")


def _named(paths: Sequence[str]) -> dict[str, str]:
    """Paths by model name, which is the name of its folder or of its run."""
    named: dict[str, str] = {}
    for path in paths:
        folder = Path(os.path.abspath(path))
        name = folder.parent.name if folder.name == "model" else folder.name
        if (name := name.encode(errors="replace").decode()) in named:
            raise TrainloomError(f"{named[name]} and {path} are both named {name}. Rename one.")
        named[name] = path
    return named
