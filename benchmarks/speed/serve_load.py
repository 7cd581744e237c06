"""32 clients at once, with a tenth of their requests malformed. Every answer is checked.

The right answers come from `trainloom.load`. The clients share the machine with the server.
"""

import argparse
import io
import random
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import openai
import psutil
import soundfile

import trainloom
from benchmarks.common import clips_of, machine, serving
from trainloom.engine.config.schema import parse_seconds
from trainloom.serve import limits

CLIENTS, CASES, MALFORMED, WINDOWS = 32, 20, 0.1, 5


def transcribe(content, client):
    return client.audio.transcriptions.create(model="whisper-1", file=("a.wav", content)).text


def synthesize(text, client):
    reply = client.audio.speech.create(model="tts-1", input=text, voice=None, response_format="wav")
    return soundfile.read(io.BytesIO(reply.content))[0]


def post(route, content, client):
    return client.post(route, content=content, cast_to=object)


def fill(text, client):
    return client.post("/fill-mask", body={"input": text}, cast_to=object)["masks"]


def cases(asr, tts, encoder, corpus):
    """Good requests with their answers, and malformed ones with their statuses."""
    asr, tts, encoder = map(trainloom.load, (asr, tts, encoder))
    good = []
    for clip in random.Random(0).sample(clips_of(corpus, "test"), CASES):
        wav_bytes, masked = Path(clip.audio).read_bytes(), f"{clip.text[:40]} [MASK]"
        good.append((partial(transcribe, wav_bytes), asr.transcribe(clip.audio)))
        good.append((partial(synthesize, clip.text), tts.speak(clip.text).samples))
        good.append((partial(fill, masked), encoder.fill(masked)))
    return good, [
        (partial(transcribe, b""), 400),
        (partial(transcribe, b"not a recording" * 999), 400),
        (partial(transcribe, wav_bytes[:30]), 400),
        (partial(transcribe, bytes(limits.MAX_UPLOAD_BYTES + 1)), 413),
        (partial(synthesize, ""), 400),
        (partial(synthesize, "a" * 5000), 400),
        (partial(fill, "no mask"), 400),
        (partial(post, "/audio/speech", b'{"input": '), 400),
        (partial(post, "/fill-mask", b"[" * 50_000), 400),
        (partial(post, "/audio/transcriptions", b"--"), 400),
    ]


def matches(answer, expected):
    if isinstance(expected, np.ndarray):
        return np.shape(answer) == expected.shape and np.abs(answer - expected).max() < 1e-3
    return answer == expected


def run_client(address, good, bad, end, seed):
    rng, tally = random.Random(seed), Counter()
    direct = openai.DefaultHttpxClient(trust_env=False)
    url = f"http://{address}/v1"
    with openai.OpenAI(base_url=url, api_key="-", max_retries=0, http_client=direct) as client:
        while time.monotonic() < end:
            category = "malformed" if rng.random() < MALFORMED else "good"
            request, expected = rng.choice(bad if category == "malformed" else good)
            try:
                answer = request(client)
            except openai.APIError as error:
                answer = getattr(error, "status_code", None)
            tally[category, "right" if matches(answer, expected) else f"wrong: {answer!r:.40}"] += 1
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs=3, help="an asr run, a TTS run and a bert run")
    parser.add_argument("corpus", type=Path, help="its test clips are transcribed and synthesized")
    parser.add_argument("--time", type=parse_seconds, default="5m")
    args = parser.parse_args()
    print(machine())
    good, bad = cases(*args.runs, args.corpus)
    with serving(*args.runs) as server, ThreadPoolExecutor(CLIENTS) as pool:
        end, sizes = time.monotonic() + args.time, []
        tallies = pool.map(partial(run_client, server.address, good, bad, end), range(CLIENTS))
        while time.monotonic() < end:
            time.sleep(1)
            sizes.append(psutil.Process(server.pid).memory_info().rss / 1e6)
        for (category, verdict), count in sorted(sum(tallies, Counter()).items()):
            print(f"{category}, {verdict}: {count:,}")
    medians = (statistics.median(window) for window in np.array_split(sizes, WINDOWS))
    print("median MB in each fifth of the time:", *map(round, medians))


if __name__ == "__main__":
    main()
