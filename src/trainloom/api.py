"""`trainloom.train` and `trainloom.load`."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from trainloom import recipes
from trainloom.engine import loop
from trainloom.engine.distributed.stop import Stop
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.run import Run
from trainloom.errors import TrainloomError
from trainloom.recipes.loading import Loaded, load_model
from trainloom.terminal import Terminal

Place = str | os.PathLike[str]


class Speech(NamedTuple):
    samples: np.ndarray  # float32, mono
    rate: int


def train(
    recipe: Place,
    data: Place | Sequence[Place],
    out: Place,
    *,
    config: Place | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Path:
    """Like `trainloom train`, in this process. Returns the model's folder.

    Settings are named as in `config.yaml`: `budget="10m", optim={"lr": 1e-3}`.
    """
    flags = _plain({"train": data, **settings})
    flags |= {key: [flags[key]] for key in ("train", "valid") if isinstance(flags.get(key), str)}
    if not flags["train"]:
        raise TrainloomError("There is no data to train on. Give a path, or a list of them.")
    name, run = recipes.admit(os.fspath(recipe)), Run(Path(out).expanduser())
    with _leaving_no_trace():
        chosen = recipes.configure(name, flags, Path(config) if config else None, run)
        loop.train(recipes.recipe_class(name), chosen, run, Terminal(quiet=quiet), Stop())
    return run.model


def load(path: Place, *, recipe: Place | None = None, **settings: Any) -> "Model":
    """A run, its `model/`, a checkpoint, or another toolkit's model.

    A model of your own recipe file needs that file as `recipe`.
    """
    wanted = [recipes.admit(os.fspath(recipe))] if recipe else []
    name, reporter = os.path.expanduser(path), Terminal(quiet=True)
    with _leaving_no_trace():
        return Model(load_model(name, _plain(settings), reporter, wanted), reporter)


class Model:
    """What `load` returns. Use it from one thread at a time."""

    def __init__(self, loaded: Loaded, reporter: Reporter) -> None:
        self.recipe, self.module = loaded.recipe, loaded.model
        self._inference = functools.cache(functools.partial(loaded.inference, reporter))
        self._noise = np.random.default_rng(0)

    def transcribe(self, audio: Place) -> str:
        """What is said in a file of any length."""
        return self._able_to("transcribe").text(Path(audio))

    def speak(
        self,
        text: str,
        *,
        speaker: str | None = None,
        voice: Place | None = None,
        voice_text: str | None = None,
        seed: int = 0,
    ) -> Speech:
        """As a `speaker` that the model has learnt, or in the `voice` of a recording."""
        own = self._able_to("speak")
        chosen = own.voice(speaker, Path(voice) if voice else None, voice_text)
        return Speech(own.whole(text.splitlines(), chosen, seed), own.rate)

    def fill(self, text: str, *, top: int = 5) -> list[list[dict[str, Any]]]:
        """For each [MASK], the likeliest guesses, each with its `token` and `probability`."""
        return self._able_to("fill")(text, top)

    def act(self, observation: Mapping[str, Any], *, robot: str | None = None) -> np.ndarray:
        """A chunk of actions in the robot's units, from its pictures, `state` and `prompt`."""
        from trainloom.robot.observation import parse_observation

        policy = self._able_to("act", name=robot)
        return policy.act(parse_observation(observation, policy.robot), policy.noise(self._noise))

    def _able_to(self, task: str, **options: Any) -> Any:
        if (name := self.recipe.config.recipe) not in (able := recipes.TASKS[task]):
            raise TrainloomError(
                f"A model of the {name} recipe cannot {task}. Load one of {' or '.join(able)}."
            )
        return self._inference(**options)


def _plain(value: Any) -> Any:
    """Paths as text, and NumPy's numbers as Python's."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Restores what the engine, or a tracker, sets for the whole process."""
    threads, strict = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
    matmul, cudnn = torch.backends.cuda.matmul, cast(Any, torch.backends.cudnn)
    switches: list[tuple[Any, str]] = [(sys, "exit"), (sys, "excepthook"), (cudnn, "benchmark")]
    switches += [(own, "allow_tf32") for own in (matmul, cudnn)]
    switches += [(own, "fp32_precision") for own in (matmul, cudnn.conv, cudnn.rnn)]
    before = [_read(*switch) for switch in switches]
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
        if strict != torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(strict)
        for switch, value in zip(switches, before, strict=True):
            if value not in (None, _read(*switch)):
                setattr(*switch, value)


def _read(owner: object, name: str) -> object:
    try:
        return getattr(owner, name)
    except RuntimeError:  # as `allow_tf32` does once `fp32_precision` has been set
        return None
