"""`trainloom.train`, `load`, `evaluate` and `export`."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from trainloom import limits, training
from trainloom.engine.distributed.stop import Stop
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.run import Run
from trainloom.errors import TrainloomError
from trainloom.recipes import registry
from trainloom.recipes.loading import LoadedModel, load_model
from trainloom.recipes.scoring import JudgeOptions, score_model
from trainloom.storage import files, holds
from trainloom.storage.outputs import Outputs
from trainloom.tasks.encoder import Encoder
from trainloom.tasks.policy import Policy
from trainloom.tasks.predictor import Predictor
from trainloom.tasks.synthesizer import Synthesizer
from trainloom.tasks.transcriber import Transcriber
from trainloom.terminal import Terminal

StrPath = str | os.PathLike[str]


class Speech(NamedTuple):
    samples: np.ndarray  # float32, mono
    rate: int


@files.path_errors()
def train(
    recipe: StrPath,
    data: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    config: StrPath | None = None,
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
    name, run = registry.register(recipe), Run(Path(_path(out)))
    file = Path(_path(config)) if config else None
    with _restoring_global_state(), holds.holding(flags["train"]):
        training.train(name, flags, file, run, Terminal(quiet=quiet), Stop())
    return run.model


@files.path_errors()
def load(path: StrPath, *, recipe: StrPath | None = None, **settings: Any) -> "Model":
    """A run, its `model/`, a checkpoint, or another toolkit's model.

    A model of your own recipe file needs that file as `recipe`.
    """
    with _restoring_global_state():
        return Model(_load(path, recipe, settings), Terminal(quiet=True), _path(path))


@files.path_errors()
def evaluate(
    model: "StrPath | Model",
    data: StrPath,
    *,
    recipe: StrPath | None = None,
    judge: StrPath | None = None,
    language: str | None = None,
    speaker_encoder: StrPath | None = None,
    mos: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Like `trainloom eval --json`: `count`, the recipe's metrics as fractions, and `skipped`."""
    encoder_path = _path(speaker_encoder) if speaker_encoder else None
    judge_path = _path(judge) if judge else None
    options = JudgeOptions(judge_path, language, encoder_path, mos) if judge or mos else None
    has_no_language = isinstance(model, Model) and not hasattr(
        model._loaded.recipe.config, "language"
    )
    if language and not (options or has_no_language):
        settings["language"] = language
    with _restoring_global_state(), holds.holding(_path(data)):
        loaded, terminal = _load(model, recipe, settings), Terminal(quiet=True)
        return score_model(loaded, _path(data), terminal, options).record


@files.path_errors()
def export(
    model: "StrPath | Model",
    format: str,
    out: StrPath,
    *,
    recipe: StrPath | None = None,
    robot: str | None = None,
    **settings: Any,
) -> Path:
    """Like `trainloom export`. Returns the path that it wrote."""
    on_cpu = {} if isinstance(model, Model) else {"hardware.device": "cpu"}
    source, target = model._source if isinstance(model, Model) else _path(model), Path(_path(out))
    outputs = Outputs([source, recipe and _path(recipe)], Terminal(quiet=True).warn)
    if not target.is_dir():
        outputs.check_file(target)
    with _restoring_global_state():
        loaded = _load(model, recipe, on_cpu | settings)
        loaded.model.cpu()
        try:
            return loaded.export(format, target, outputs, robot)
        finally:
            loaded.model.to(loaded.hardware.device)


def _load(
    model: "StrPath | Model", recipe: StrPath | None, settings: Mapping[str, Any]
) -> LoadedModel:
    if isinstance(model, Model):
        if settings:
            raise TrainloomError(f"The model is loaded already. Give {min(settings)} to `load`.")
        return model._loaded
    name = registry.register(recipe) if recipe else None
    path = _path(model)
    return load_model(path, _plain(settings), Terminal(quiet=True), recipe_name=name)


class Model:
    """What `load` returns. Use it from one thread at a time."""

    def __init__(self, loaded: LoadedModel, reporter: Reporter, source: str) -> None:
        self.recipe, self.module = loaded.recipe, loaded.model
        self._loaded, self._reporter = loaded, reporter
        self._source = os.path.abspath(source)
        self._rng = np.random.default_rng(0)

    @files.path_errors()
    def transcribe(self, audio: StrPath) -> str:
        """What is said in a file of any length."""
        return self._transcriber.transcribe(Path(_path(audio)))

    @files.path_errors()
    def speak(
        self,
        text: str,
        *,
        speaker: str | None = None,
        voice: StrPath | None = None,
        voice_text: str | None = None,
        seed: int = 0,
    ) -> Speech:
        """As a `speaker` that the model has learnt, or in the `voice` of a recording."""
        synthesizer = self._synthesizer
        chosen = synthesizer.voice(speaker, Path(_path(voice)) if voice else None, voice_text)
        return Speech(synthesizer.speak(text.splitlines(), chosen, seed), synthesizer.rate)

    def fill(self, text: str, *, top: int = 5) -> list[list[dict[str, Any]]]:
        """For each [MASK], the likeliest guesses, each with its `token` and `probability`."""
        return self._encoder.fill(text, top)

    def predict(self, texts: str | Sequence[str]) -> Any:
        """Labels, tags or an embedding: a dict for one text, and a list of them for several."""
        if isinstance(texts, str):
            return self._predictor.predict([texts])[0]
        return self._predictor.predict(list(texts))

    def act(self, observation: Mapping[str, Any], *, robot: str | None = None) -> np.ndarray:
        """A chunk of actions in the robot's units, from its images, `state` and `prompt`."""
        return self._policy.for_robot(robot).act(observation, self._rng)

    @functools.cached_property
    def _transcriber(self) -> Transcriber[Any, Any]:
        return self._loaded.transcriber(self._reporter)

    @functools.cached_property
    def _synthesizer(self) -> Synthesizer[Any, Any]:
        return self._loaded.synthesizer(self._reporter)

    @functools.cached_property
    def _encoder(self) -> Encoder[Any, Any]:
        return self._loaded.encoder(self._reporter)

    @functools.cached_property
    def _predictor(self) -> Predictor[Any, Any]:
        return self._loaded.predictor(self._reporter)

    @functools.cached_property
    def _policy(self) -> Policy[Any, Any]:
        return self._loaded.policy(self._reporter)


def _path(path: StrPath) -> str:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    with contextlib.suppress(UnicodeError):
        if isinstance(text, str) and b"\0" not in os.fsencode(text):
            return os.path.expanduser(text)
    raise TrainloomError(f"{path!r:.200} cannot be a path. Give a str or a Path, without NUL.")


def _plain(value: Any, depth: int = 0) -> Any:
    """Paths as text, and NumPy's numbers as Python's."""
    if depth > limits.MAX_CONFIG_DEPTH:
        limit = f"{limits.MAX_CONFIG_DEPTH} levels"
        raise limits.exceeded("The settings", "the nesting", limit, "Flatten them")
    if isinstance(value, Mapping):
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


@contextlib.contextmanager
def _restoring_global_state() -> Iterator[None]:
    """Restores what the engine, or a tracker, sets for the whole process."""
    threads, strict = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
    matmul, cudnn = torch.backends.cuda.matmul, cast(Any, torch.backends.cudnn)
    switches: list[tuple[Any, str]] = [(sys, "exit"), (sys, "excepthook"), (cudnn, "benchmark")]
    switches += [(backend, "allow_tf32") for backend in (matmul, cudnn)]
    switches += [(backend, "fp32_precision") for backend in (matmul, cudnn.conv, cudnn.rnn)]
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
