"""Small corpora, a training helper, and ways to inspect a run."""

import hashlib
import json
import re

import numpy as np
import soundfile
import torch

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus import Corpus
from trainloom.audio.mel import Mel
from trainloom.cli.main import main
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.saved_model import open_model
from trainloom.models.vocos import Vocos
from trainloom.recipes.registry import BUILT_IN

PITCHES = {"a": 300, "b": 700, "c": 1300, "ö": 2200, " ": 3200}
SPEAKERS = {"ann": 1, "bo": 1.35}  # factors on the pitches
RHYMES = (
    "Red foxes jump over fences.",
    "Small birds sing at dawn.",
    "Old ships sail to distant harbours.",
    "Cold rain falls on empty streets today.",
)
CACHING = [name for name in BUILT_IN if name not in ("classify", "tag", "embed")]  # their data
TIMINGS = ("throughput", "examples_per_second", "data_seconds", "model_seconds")
# Filled from pytest's --train-seed and --train-precision.
TRAIN_OVERRIDES = {}
# For a test of what training learns. With the learning rate decayed to zero, the result does not
# hang on the last few batches. No example is held out, and there is no pause for validation.
CONVERGE = {"schedule.name": "linear", "validation.share": 0, "validation.every_steps": 10_000}


def tones(text, rate=16000, factor=1):
    """A language that a tiny model learns in seconds: each character is one tone."""
    time = np.arange(int(0.1 * rate)) / rate * factor
    gap = np.zeros(int(0.04 * rate))
    parts = [part for c in text for part in (0.3 * np.sin(2 * np.pi * PITCHES[c] * time), gap)]
    return np.concatenate([gap, *parts])


def pitch(samples):
    return np.abs(np.fft.rfft(samples, 16000)).argmax()


def mel_distance(samples, other):
    """The mean difference of their log mels. Twice the amplitude gives 0.69."""
    assert len(samples) == len(other)
    first, second = (np.float32(Mel()(np.float32(x))) for x in (samples, other))
    return np.abs(first - second).mean()


def make_corpus(folder, count, seed=0):
    folder.mkdir(exist_ok=True)
    rng, rows = np.random.default_rng(seed), ["file_name,text"]
    for index in range(count):
        words = ["".join(rng.choice(list("abcö"), rng.integers(1, 4))) for _ in range(2)]
        text = " ".join(words[: rng.integers(1, 3)])
        samples = tones(text)
        soundfile.write(folder / f"{index}.wav", samples + rng.normal(0, 3e-3, len(samples)), 16000)
        rows.append(f"{index}.wav,{text}")
    (folder / "metadata.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")
    return folder


def make_voices(folder, count):
    return record_voices(folder, listing(make_corpus(folder / ".texts", count)).values())


def record_voices(folder, texts):
    """A folder for each speaker, who all say `texts`, with the transcript beside the audio."""
    for name, factor in SPEAKERS.items():
        rng = np.random.default_rng(len(name))
        for index, text in enumerate(texts):
            make(folder, {f"{name}/{index}.txt": text})
            samples = tones(text, factor=factor)
            samples += rng.normal(0, 3e-3, len(samples))
            soundfile.write(folder / name / f"{index}.wav", samples, 16000)
    return folder


def record_words(folder, texts):
    """As `record_voices`, but without noise and word by word.

    So the clip of a text's first word is exactly how the clip of the whole text begins.
    """
    for name, factor in SPEAKERS.items():
        for index, text in enumerate(texts):
            make(folder, {f"{name}/{index}.txt": text})
            words = [tones(word, factor=factor) for word in re.split("(?= )", text)]
            soundfile.write(folder / name / f"{index}.wav", np.concatenate(words), 16000)
    return folder


def make_prose(folder):
    """48 documents, each of which repeats one of four sentences."""
    lines = [" ".join([RHYMES[index % 4]] * (3 + index // 4)) for index in range(48)]
    return make(folder, {"a.txt": "\n".join(lines)})


def as_flags(settings):
    return [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]


def train(recipe, data, run, steps, *flags):
    words = ["train", recipe, data, "--out", run, "--preset", "tiny", "--steps", steps]
    assert main(list(map(str, [*words, *as_flags(TRAIN_OVERRIDES), *flags]))) == 0
    return run


def converge(recipe, data, run, steps, *flags):
    """`train`, for a test with the marker `learns`."""
    return train(recipe, data, run, steps, *as_flags(CONVERGE), *flags)


def write_dac(folder):
    """A very small DAC with random weights: 4 codebooks of 8 tokens, at 40 frames a second."""
    import transformers

    sizes = {"encoder_hidden_size": 2, "decoder_hidden_size": 16, "codebook_dim": 2}
    config = transformers.DacConfig(
        **sizes, downsampling_ratios=[20, 30], n_codebooks=4, codebook_size=8, sampling_rate=24000
    )
    torch.manual_seed(0)
    transformers.DacModel(config).save_pretrained(folder)
    return folder


def write_vocos(folder):
    """A very small Vocos vocoder with random weights."""
    frames = {"n_fft": 512, "hop_length": 128, "padding": "center"}
    config = {
        "feature_extractor": {
            "class_path": "MelSpectrogramFeatures",
            "init_args": frames | {"n_mels": 20},
        },
        "backbone": {"class_path": "VocosBackbone"},
        "head": {"class_path": "ISTFTHead", "init_args": frames},
    }
    make(folder, {"config.yaml": json.dumps(config)})
    weights = Vocos(Mel(24000, 20, 512, 128), 8, 16, 2).state_dict()
    named = {f"{'head' if k.startswith('out') else 'backbone'}.{k}": x for k, x in weights.items()}
    torch.save(named, folder / "pytorch_model.bin")
    return folder


def write_wavtokenizer(folder):
    """A very small WavTokenizer codec with random weights."""
    import transformers

    sizes = {"num_filters": 2, "hidden_size": 8, "codebook_dim": 8, "codebook_size": 32}
    decoder = {"decoder_hidden_size": 32, "decoder_intermediate_size": 8, "decoder_num_layers": 1}
    torch.manual_seed(0)
    model = transformers.WavTokenizerModel(transformers.WavTokenizerConfig(**sizes, **decoder))
    encoder = model.encoder_model
    sound = torch.tensor(tones("abcöab", 24000)).float()[None, None]
    for name, tensor in model.state_dict().items():
        if name.endswith("codebook.embed"):  # it starts as zeros, and must lie among the latents
            tensor.copy_(encoder.encoder(sound).detach()[0].T[:32])
    model.save_pretrained(folder)
    transformers.WavTokenizerFeatureExtractor(normalize_audio=True).save_pretrained(folder)
    return folder


def make(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def read_corpus(path, purpose="train", reporter=None, **config):
    part = Corpus(path, CorpusConfig(**config), reporter or Reporter()).part_for(purpose)
    return list(part.clips), list(part.skipped)


def listing(folder):
    rows = (folder / "metadata.csv").read_text(encoding="utf-8").splitlines()[1:]
    return {folder / name: text for name, text, *_ in (row.split(",") for row in rows)}


def add_rows(folder, *rows):
    with (folder / "metadata.csv").open("a", encoding="utf-8") as file:
        file.writelines(row + "\n" for row in rows)


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_bytes().splitlines()]


def run_fingerprint(run):
    """The metrics without timings, and a hash of the weights: what a resume must not change."""
    lines = [{k: v for k, v in line.items() if k not in TIMINGS} for line in metrics(run)]
    return lines, hashlib.sha256((run / "model" / "model.safetensors").read_bytes()).hexdigest()


def checkpoints(run):
    return sorted(int(path.name[5:]) for path in (run / "checkpoints").glob("step-*"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def bytes_in(folder, pattern="*"):
    return sum(path.stat().st_size for path in folder.rglob(pattern) if path.is_file())


def distance(run, other):
    """The norm of the difference of all weights, over their norm."""
    a, b = (open_model(path, Reporter()).weights() for path in (run, other))
    a, b = (torch.cat([weights[name].flatten() for name in sorted(a)]) for weights in (a, b))
    return float((a - b).norm() / b.norm())


def unchanged(before, after):
    """The top-level modules whose tensors are all the same."""
    changed = {name.split(".")[0] for name in before if not before[name].equal(after[name])}
    return {name.split(".")[0] for name in before} - changed


class RecordingReporter(Reporter):
    def __init__(self):
        self.text = ""

    def note(self, text):
        self.text += text + "\n"

    warn = note
