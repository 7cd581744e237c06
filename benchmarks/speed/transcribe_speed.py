"""A recogniser on Whisper's encoder, against faster-whisper in int8 with the same size of Whisper.

Both are loaded and warm, and read the same files. faster-whisper decodes greedily, is told the
language and never retries. It has short clips one by one and in batches, and the faster counts.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import ctranslate2
import faster_whisper
import numpy as np
import soundfile
import torch
from huggingface_hub import hf_hub_download

import trainloom
from benchmarks.common import clips_of, machine, race, ratio
from trainloom.audio.corpus.unpacking import read_clip

RATE, SHORT_CLIPS, LONG_SECONDS, PAUSE_SECONDS, BATCH_SIZE, ROUNDS = 16_000, 6, 120, 0.4, 8, 3
FASTEST = {"beam_size": 1, "temperature": 0, "without_timestamps": True}


def peer_of(name, folder):
    copied = ["tokenizer.json", "preprocessor_config.json"]
    for file in copied:
        hf_hub_download(name, file)
    converter = ctranslate2.converters.TransformersConverter(name, copy_files=copied)
    converter.convert(str(folder), quantization="int8")
    threads = torch.get_num_threads()
    return faster_whisper.WhisperModel(str(folder), "cpu", compute_type="int8", cpu_threads=threads)


def report(label, seconds, runners):
    times = race(runners, ROUNDS, warm_up=1)
    ours = times.pop("Trainloom")
    best = min(times, key=lambda name: np.median(times[name]))
    speeds = (f"{seconds / np.median(x):.1f}x real time" for x in (ours, times[best]))
    print(f"{label}: {' against '.join(speeds)} ({best}): ", end="")
    print("{1:.1f}x ({0:.1f} to {2:.1f})".format(*ratio(times[best], ours)), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="an asr run that began with --init WHISPER")
    parser.add_argument("corpus", type=Path, help="its test clips are transcribed")
    parser.add_argument("--whisper", default="openai/whisper-small")
    parser.add_argument("--language", required=True, help="the token for faster-whisper")
    args = parser.parse_args()
    print(machine())
    clips = [read_clip(clip).resampled(RATE) for clip in clips_of(args.corpus, "test")]
    joined = np.concatenate([np.pad(clip, (0, int(PAUSE_SECONDS * RATE))) for clip in clips])
    with tempfile.TemporaryDirectory() as scratch:
        *shorts, long = paths = [Path(scratch, f"{n}.wav") for n in range(SHORT_CLIPS + 1)]
        audios = [*clips[:SHORT_CLIPS], joined[: LONG_SECONDS * RATE]]
        for path, samples in zip(paths, audios, strict=True):
            soundfile.write(path, samples, RATE)
        model, peer = trainloom.load(args.model), peer_of(args.whisper, Path(scratch, "peer"))
        batched = faster_whisper.BatchedInferencePipeline(peer)
        options = {"language": args.language, **FASTEST}
        ends = (np.cumsum([0, *map(len, audios[:-1])]) / RATE).tolist()
        spans = [{"start": a, "end": b} for a, b in itertools.pairwise(ends)]

        def in_batches(audio, **more):
            return list(batched.transcribe(audio, batch_size=BATCH_SIZE, **options, **more)[0])

        def one_by_one(files):
            more = {"condition_on_previous_text": False, **options}
            return [list(peer.transcribe(str(path), **more)[0]) for path in files]

        runners = {
            "Trainloom": lambda: [model.transcribe(path) for path in shorts],
            "one by one": lambda: one_by_one(shorts),
            "in batches": lambda: in_batches(np.concatenate(audios[:-1]), clip_timestamps=spans),
        }
        report(f"{SHORT_CLIPS} short clips", ends[-1], runners)
        runners = {
            "Trainloom": lambda: model.transcribe(long),
            "in batches": lambda: in_batches(str(long)),
        }
        report("A long file", len(audios[-1]) / RATE, runners)


if __name__ == "__main__":
    main()
