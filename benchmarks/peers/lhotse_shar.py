"""Writes Lhotse Shar, and times epochs of features from it. It runs in Lhotse's environment."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from lhotse import CutSet, Fbank, FbankConfig, Recording, SupervisionSegment
from lhotse.dataset import DynamicCutSampler, IterableDatasetWrapper
from torch.utils.data import DataLoader

from trainloom.audio.config import FeatureConfig
from trainloom.audio.features import LogMel, standardize

FBANK = Fbank(FbankConfig(num_filters=64, frame_length=0.02))
LOG_MEL = LogMel(64, 2**-24)


class Batches(torch.utils.data.Dataset):
    def __init__(self, features):
        self.features = features

    def __getitem__(self, cuts):
        if self.features == "Lhotse's Fbank":
            clips = [FBANK.extract(cut.load_audio(), cut.sampling_rate) for cut in cuts]
        elif self.features == "our log-mels":
            clips = [LOG_MEL(cut.load_audio()[0]) for cut in cuts]
        else:
            clips = [cut.load_features() for cut in cuts]
        features = torch.from_numpy(
            np.concatenate([standardize(x, FeatureConfig()) for x in clips])
        )
        return features, [cut.supervisions[0].text for cut in cuts], sum(c.duration for c in cuts)


def write(manifest, folder):
    cuts = []
    for number, line in enumerate(Path(manifest).read_text("utf-8").splitlines()):
        row = json.loads(line)
        cut = Recording.from_file(row["path"], f"r{number}").to_cut()
        cut.supervisions = [SupervisionSegment(cut.id, cut.id, 0, cut.duration, text=row["text"])]
        cuts.append(cut)
    stored = CutSet(cuts).compute_and_store_features(FBANK, f"{folder}/features")
    for name, source, field in (
        ("audio", CutSet(cuts), "recording"),
        ("stored", stored, "features"),
    ):
        Path(folder, name).mkdir()
        source = source.drop_recordings() if field == "features" else source
        kind = "numpy" if field == "features" else "flac"
        source.to_shar(Path(folder, name), {field: kind}, shard_size=len(cuts) // 12 + 1)


def epochs(folder, features, workers):
    """Seconds of audio a second, in the first epoch and in the second."""
    workers, speeds = int(workers), []
    shards = Path(folder, "stored" if features == "stored" else "audio")
    cuts = CutSet.from_shar(in_dir=shards, shuffle_shards=True, split_for_dataloading=True)
    sampler = DynamicCutSampler(cuts, max_duration=120, shuffle=False, rank=0, world_size=1)
    loader = DataLoader(
        IterableDatasetWrapper(Batches(features), sampler),
        batch_size=None,
        num_workers=workers,
        persistent_workers=workers > 0,
    )
    for _ in range(2):
        start = time.perf_counter()
        seconds = sum(duration for *_, duration in loader)
        speeds.append(seconds / (time.perf_counter() - start))
    print(json.dumps({"seconds": seconds, "speeds": speeds}))


if __name__ == "__main__":
    {"write": write, "epochs": epochs}[sys.argv[1]](*sys.argv[2:])
