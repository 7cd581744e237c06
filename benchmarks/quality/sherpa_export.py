"""A recogniser's sherpa export in sherpa-onnx, beside its greedy text here, on the test clips."""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import jiwer
import sherpa_onnx

from benchmarks.common import clips_of, machine, trainloom, write_manifest
from trainloom.audio.decode import read_audio

RATE = 16_000


def heard(folder, name, clips):
    recognizer = sherpa_onnx.OfflineRecognizer.from_omnilingual_asr_ctc(
        str(folder / name), str(folder / "tokens.txt"), num_threads=2
    )
    for samples in clips:
        stream = recognizer.create_stream()
        stream.accept_waveform(RATE, samples)
        recognizer.decode_stream(stream)
        yield " ".join(stream.result.text.split())


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("run")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--clips", type=int, help="only the first of them")
    args = parser.parse_args()
    print(machine())
    clips = clips_of(args.corpus, "test")[: args.clips]
    audio = [read_audio(Path(clip.audio)).resampled(RATE) for clip in clips]
    with tempfile.TemporaryDirectory() as scratch:
        out, scores = Path(scratch, "out"), Path(scratch, "scores")
        listing = write_manifest(Path(scratch, "a.jsonl"), [(x.audio, x.text) for x in clips])
        trainloom("eval", args.run, listing, "--decode.lm", "none", "--out", scores)
        with (scores / "predictions.csv").open(encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
        references, ours = ([row[key] for row in rows] for key in ("reference", "prediction"))
        print(f"greedy here: CER {jiwer.cer(references, ours):.2%} on {len(rows)} clips")
        trainloom("export", args.run, "--format", "sherpa", "--out", out)
        for name in ("model.onnx", "model.int8.onnx"):
            start, texts = time.perf_counter(), list(heard(out, name, audio))
            speed = sum(map(len, audio)) / RATE / (time.perf_counter() - start)
            print(
                f"{name}: {(out / name).stat().st_size / 1e6:.1f} MB, "
                f"CER {jiwer.cer(references, texts):.2%}, {speed:.0f}× real time, "
                f"the same text for {sum(x == y for x, y in zip(ours, texts, strict=True))}"
            )


if __name__ == "__main__":
    main()
