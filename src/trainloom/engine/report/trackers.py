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
from typing import Any, NamedTuple, Protocol, TypedDict

import numpy as np
import soundfile
from PIL import Image

from trainloom.engine.config import settings
from trainloom.engine.config.schema import Config
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.run import Run
from trainloom.errors import import_optional
from trainloom.storage import files

MAX_BACKLOG = 10_000  # lines that a tracker may be behind
CLOSING_SECONDS = 30.0


class _WandbRecord(TypedDict):
    id: str


class Entry(NamedTuple):
    step: int
    scalars: dict[str, float]
    texts: list[dict[str, str]]
    audio_files: list[Path]
    image_files: list[Path]


class Tracker(Protocol):
    def log(self, entry: Entry) -> None: ...

    def close(self) -> None: ...


class TensorBoard:
    def __init__(self, run: Run, start_step: int) -> None:
        import_optional("tensorboard", "--log.tensorboard")
        from torch.utils.tensorboard.writer import SummaryWriter

        # This hides what a killed command had logged past its last checkpoint.
        self.writer = SummaryWriter(os.path.abspath(run.tensorboard), purge_step=start_step + 1)

    def log(self, entry: Entry) -> None:
        writer, step = self.writer, entry.step
        for key, value in entry.scalars.items():
            writer.add_scalar(key, value, step)
        for number, sample in enumerate(entry.texts, 1):
            lines = "\n".join(f"{label}: {text}" for label, text in sample.items()).splitlines()
            # It renders Markdown, where indented lines stay as they are.
            writer.add_text(f"samples/{number}", "\n".join(f"    {x}" for x in lines), step)
        for path in entry.audio_files:
            samples, sample_rate = soundfile.read(path)
            writer.add_audio(f"samples/{path.name}", samples, step, sample_rate)
        for path in entry.image_files:
            with Image.open(path) as image:
                pixels = np.asarray(image.convert("RGB"))
            writer.add_image(f"samples/{path.name}", pixels, step, dataformats="HWC")
        writer.flush()

    def close(self) -> None:
        self.writer.close()


class WeightsAndBiases:
    """W&B's files go to WANDB_DIR, not into the run folder."""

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
            id=files.read_record(run.wandb, _WandbRecord)["id"],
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
        media = {f"samples/{path.name}": wandb.Audio(str(path)) for path in entry.audio_files}
        media |= {f"samples/{path.name}": wandb.Image(str(path)) for path in entry.image_files}
        if entry.texts:
            labels = list(dict.fromkeys(label for sample in entry.texts for label in sample))
            rows = [[sample.get(label, "") for label in labels] for sample in entry.texts]
            media["samples/texts"] = wandb.Table(columns=labels, data=rows)
        self.run.log(entry.scalars | media, step=entry.step, commit=True)

    def close(self) -> None:
        self.run.finish()


class _TrackerThread(threading.Thread):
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
        if self.entries.qsize() >= MAX_BACKLOG:
            self.give_up("it does not keep up.")
        if not self.failed:
            self.entries.put(entry)

    def give_up(self, why: str) -> None:
        if not self.failed:
            self.failed = True
            self._reporter.warn(f"Going on without {self.name}: {why}")


@contextlib.contextmanager
def tracking(
    config: Config, run: Run, start_step: int, reporter: Reporter
) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields a function that sends a line of `metrics.jsonl` to the trackers."""
    threads = []
    if config.log.tensorboard:
        threads.append(
            _TrackerThread("TensorBoard", lambda: TensorBoard(run, start_step), reporter)
        )
    if config.log.wandb_project:
        start = functools.partial(WeightsAndBiases, run, config, reporter)
        threads.append(_TrackerThread("Weights & Biases", start, reporter))

    def send(line: dict[str, Any]) -> None:
        for thread in threads:
            thread.put(functools.partial(_entry, line, run))

    try:
        yield send
    finally:
        deadline = time.monotonic() + CLOSING_SECONDS
        for thread in threads:
            thread.entries.put(None)
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))
            if thread.is_alive():
                thread.give_up(f"it has not finished in {CLOSING_SECONDS:g} s.")


def _entry(line: dict[str, Any], run: Run) -> Entry:
    scalars = {k: v for k, v in line.items() if isinstance(v, int | float) and k != "step"}
    paths = sorted(run.samples_at(line["step"]).glob("*")) if "valid/samples" in line else []
    texts, audio_files, image_files = (
        [path for path in paths if path.suffix == suffix] for suffix in (".txt", ".wav", ".png")
    )
    file_texts = [{"text": path.read_text(encoding="utf-8", errors="replace")} for path in texts]
    return Entry(
        line["step"],
        scalars,
        [*line.get("valid/samples", ()), *file_texts],
        audio_files,
        image_files,
    )
