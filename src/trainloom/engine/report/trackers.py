"""TensorBoard and Weights & Biases. Each has a thread, so that neither can hold up training."""

import contextlib
import functools
import os
import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import soundfile
from PIL import Image

from trainloom.engine.config import settings
from trainloom.engine.config.schema import Config
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.run import Run
from trainloom.errors import import_optional
from trainloom.storage import files

BACKLOG = 10_000  # lines that a tracker may be behind
CLOSING_SECONDS = 30.0


class Entry(NamedTuple):
    step: int
    scalars: dict[str, float]
    texts: list[dict[str, str]]
    sounds: list[Path]
    pictures: list[Path]


class Tracker(Protocol):
    def log(self, entry: Entry) -> None: ...

    def close(self) -> None: ...


class TensorBoard:
    def __init__(self, run: Run, done: int) -> None:
        import_optional("tensorboard", "--log.tensorboard")
        from torch.utils.tensorboard.writer import SummaryWriter

        # This hides what a killed command had logged past its last checkpoint.
        self.writer = SummaryWriter(os.path.abspath(run.tensorboard), purge_step=done + 1)

    def log(self, entry: Entry) -> None:
        writer, step = self.writer, entry.step
        for key, value in entry.scalars.items():
            writer.add_scalar(key, value, step)
        for number, sample in enumerate(entry.texts, 1):
            lines = "\n".join(f"{label}: {text}" for label, text in sample.items()).splitlines()
            # It renders Markdown, where indented lines stay as they are.
            writer.add_text(f"samples/{number}", "\n".join(f"    {x}" for x in lines), step)
        for path in entry.sounds:
            samples, rate = soundfile.read(path)
            writer.add_audio(f"samples/{path.name}", samples, step, rate)
        for path in entry.pictures:
            with Image.open(path) as picture:
                pixels = np.asarray(picture.convert("RGB"))
            writer.add_image(f"samples/{path.name}", pixels, step, dataformats="HWC")
        writer.flush()

    def close(self) -> None:
        self.writer.close()


class WeightsAndBiases:
    """Its own files go where WANDB_DIR says, and not into the run."""

    def __init__(self, run: Run, config: Config, reporter: Reporter) -> None:
        self.wandb, log = import_optional("wandb", "--log.wandb-project"), config.log
        if not run.wandb.exists():
            files.write_record(run.wandb, {"id": uuid.uuid4().hex[:16]})
        mode = os.environ.get("WANDB_MODE", "online")
        if mode == "online" and not os.environ.get("WANDB_API_KEY"):
            reporter.warn("WANDB_API_KEY is not set, so Weights & Biases logs offline.")
            mode = "offline"
        self.run = self.wandb.init(
            project=log.wandb_project,
            entity=log.wandb_entity,
            group=log.wandb_group,
            name=log.wandb_name or run.folder.resolve().name,
            id=files.read_record(run.wandb)["id"],
            resume="allow",
            mode=mode,
            reinit="create_new",
            settings=self.wandb.Settings(console="off", silent=True),
        )
        self.run.config.update(settings.values(config), allow_val_change=True)

    def log(self, entry: Entry) -> None:
        if entry.step < self.run.step:  # the server has it from a killed command
            return
        wandb = self.wandb
        found = {f"samples/{path.name}": wandb.Audio(str(path)) for path in entry.sounds}
        found |= {f"samples/{path.name}": wandb.Image(str(path)) for path in entry.pictures}
        if entry.texts:
            labels = list(dict.fromkeys(label for sample in entry.texts for label in sample))
            rows = [[sample.get(label, "") for label in labels] for sample in entry.texts]
            found["samples/texts"] = wandb.Table(columns=labels, data=rows)
        self.run.log(entry.scalars | found, step=entry.step, commit=True)

    def close(self) -> None:
        self.run.finish()


class _Feed(threading.Thread):
    def __init__(self, name: str, start: Callable[[], Tracker], reporter: Reporter) -> None:
        super().__init__(name=name, daemon=True)
        self.entries, self.failed = queue.SimpleQueue[Callable[[], Entry] | None](), False
        self._open, self._reporter = start, reporter
        self.start()

    def run(self) -> None:
        try:
            with contextlib.closing(self._open()) as tracker:
                while entry := self.entries.get():
                    tracker.log(entry())
        except Exception as error:
            self.give_up(str(error) or type(error).__name__)

    def put(self, entry: Callable[[], Entry]) -> None:
        if self.entries.qsize() >= BACKLOG:
            self.give_up("it does not keep up.")
        if not self.failed:
            self.entries.put(entry)

    def give_up(self, why: str) -> None:
        if not self.failed:
            self.failed = True
            self._reporter.warn(f"Going on without {self.name}: {why}")


@contextlib.contextmanager
def tracking(
    config: Config, run: Run, done: int, reporter: Reporter
) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields what takes each line of `metrics.jsonl`."""
    feeds = []
    if config.log.tensorboard:
        feeds.append(_Feed("TensorBoard", lambda: TensorBoard(run, done), reporter))
    if config.log.wandb_project:
        start = functools.partial(WeightsAndBiases, run, config, reporter)
        feeds.append(_Feed("Weights & Biases", start, reporter))

    def send(line: dict[str, Any]) -> None:
        for feed in feeds:
            feed.put(functools.partial(_entry, line, run))

    try:
        yield send
    finally:
        deadline = time.monotonic() + CLOSING_SECONDS
        for feed in feeds:
            feed.entries.put(None)
        for feed in feeds:
            feed.join(max(deadline - time.monotonic(), 0))
            if feed.is_alive():
                feed.give_up(f"it has not finished in {CLOSING_SECONDS:g} s.")


def _entry(line: dict[str, Any], run: Run) -> Entry:
    scalars = {k: v for k, v in line.items() if isinstance(v, int | float) and k != "step"}
    paths = sorted(run.samples_at(line["step"]).glob("*")) if "valid/samples" in line else []
    texts, sounds, pictures = (
        [path for path in paths if path.suffix == suffix] for suffix in (".txt", ".wav", ".png")
    )
    said = [{"text": path.read_text(encoding="utf-8", errors="replace")} for path in texts]
    return Entry(line["step"], scalars, [*line.get("valid/samples", ()), *said], sounds, pictures)
