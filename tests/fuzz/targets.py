"""What is fuzzed. A reader gets the top folder or file of its input, and the file that changed.

Trainloom is imported inside the readers, so that the harness can instrument it first.
"""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np


def read_corpus(top, path):
    from trainloom.audio.config import CorpusConfig
    from trainloom.audio.corpus import Corpus
    from trainloom.engine.reporter import Reporter

    for clip in Corpus(top, CorpusConfig(), Reporter()).part_for("train").clips:
        assert clip.start >= 0
        assert clip.seconds is None or clip.seconds > 0  # zero would read the whole file


def read_arpa(top, path):
    from trainloom.text.arpa import is_arpa, parse_arpa
    from trainloom.text.decoding import stream_parts

    if is_arpa(path):
        parse_arpa((line for _, line in stream_parts(path, None, "--encoding")), path).tree()


def read_config(top, path):
    from trainloom.engine.config.settings import to_yaml
    from trainloom.recipes.configure import configure

    to_yaml(configure(path.stem, {}, path, None))


def read_model(top, path):
    """It is used too, since a wrong value may load."""
    from trainloom.audio.decode import Audio
    from trainloom.engine.reporter import Reporter
    from trainloom.recipes.loading import load_model

    loaded = load_model(str(top), {"hardware.device": "cpu"}, reporter := Reporter())
    if loaded.spec.transcriber:
        noise = np.random.default_rng(0).normal(0, 0.1, 8000).astype(np.float32)
        loaded.transcriber(reporter).transcribe_audio([Audio(noise, 16_000, 1)])
    if loaded.spec.synthesizer:
        (synthesizer := loaded.synthesizer(reporter)).speak(["ab"], synthesizer.voice(), 0)
    if loaded.spec.encoder:
        loaded.encoder(reporter).fill("a [MASK].", 2)
    if loaded.spec.classifier or loaded.spec.tagger or loaded.spec.embedder:
        loaded.predictor(reporter).predict(["the foxes " * 40])
    if loaded.spec.policy:
        image = np.zeros((32, 32, 3), np.uint8)
        observation = {"observation.images.main": image, "observation.state": np.zeros(3)}
        policy = loaded.policy(reporter).for_robot(None)
        policy.act(observation | {"prompt": "bring"}, np.random.default_rng(0))


def read_run(top, path):
    from trainloom.engine.report.page import RunReport, render_page
    from trainloom.engine.reporter import Reporter
    from trainloom.engine.runs.metrics_log import rewind
    from trainloom.engine.runs.run import Run
    from trainloom.engine.runs.saved_model import open_model
    from trainloom.recipes.configure import configure

    run = Run(top)
    if path == run.digests:
        run.stored_digests(["training", "validation", "sources"])
    elif path.name == "state.json":
        open_model(path.parent, Reporter())
    else:
        render_page([RunReport(run)])
    if path == run.metrics:
        rewind(path, 1)
    elif path in (run.record, run.config):
        configure("asr", {}, None, run)
        open_model(top, Reporter())


def read_documents(top, path):
    from trainloom.text.documents import DocumentsConfig, read_file

    list(read_file(path, DocumentsConfig())[1])


def read_labelled(top, path):
    """Each file is named after its recipe."""
    from trainloom.engine.reporter import Reporter
    from trainloom.recipes.registry import BUILT_IN

    spec = BUILT_IN[path.stem]
    for row in spec.recipe_class().read(spec.default_preset(), path, "train", Reporter()).rows:
        assert all(row.texts)
        assert not row.words or len(row.words) == len(row.labels)


def read_audio(top, path):
    from trainloom.audio import decode
    from trainloom.errors import TrainloomError

    seconds = decode.header_seconds(path)
    assert seconds >= 0
    with contextlib.suppress(TrainloomError):
        decode.read_audio(path, seconds / 2, seconds / 4)
    decode.read_audio(path)


def read_planted(top, path):
    """Faults for the test of the harness."""
    from trainloom.engine.config.yaml_file import read_yaml

    settings = read_yaml(path)
    if settings.get("steps") == "-1":
        raise KeyError("planted")
    if settings.keys() & {"hang", "hoard"}:
        _held = b"x" * 2**29 if "hoard" in settings else b""
        time.sleep(60)


class Target(NamedTuple):
    read: Callable[[Path, Path], None]
    modules: tuple[str, ...]  # how the paths of those to instrument begin


_DECODING = "text/decoding", "text/compression", "text/table"
_CORPUS = "audio/corpus/", "text/noise_tags", *_DECODING
_STORED = "engine/runs/", "engine/config/", "storage/files"
TARGETS = {
    "tables": Target(read_corpus, _CORPUS),
    "manifests": Target(read_corpus, _CORPUS),
    "workbooks": Target(read_corpus, _CORPUS),
    "shards": Target(read_corpus, _CORPUS),
    "kaldi": Target(read_corpus, _CORPUS),
    "annotations": Target(read_corpus, _CORPUS),
    "arpa": Target(read_arpa, ("text/arpa", *_DECODING)),
    "config": Target(read_config, ("engine/config/", "engine/start/resolve", *_DECODING)),
    "models": Target(read_model, (*_STORED, "engine/data/assets", "recipes/loading", "text/tok")),
    "runs": Target(read_run, (*_STORED, "engine/report/")),
    "documents": Target(read_documents, ("text/",)),
    "labelled": Target(
        read_labelled,
        (
            "recipes/classify/data",
            "recipes/embed/data",
            "recipes/tag/",
            "recipes/shared/encoders/",
            *_DECODING,
        ),
    ),
    "audio": Target(read_audio, ("audio/formats/", "audio/decode", "audio/mixing")),
    "planted": Target(read_planted, ("engine/config/yaml_file",)),
}
