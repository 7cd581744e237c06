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


def hear(content, client):
    return client.audio.transcriptions.create(model="whisper-1", file=("a.wav", content)).text


def say(text, client):
    reply = client.audio.speech.create(model="tts-1", input=text, voice=None, response_format="wav")
    return soundfile.read(io.BytesIO(reply.content))[0]


def post(route, content, client):
    return client.post(route, content=content, cast_to=object)


def fill(text, client):
    return client.post("/fill-mask", body={"input": text}, cast_to=object)["masks"]


def cases(ears, mouth, mind, corpus):
    """Good requests with their answers, and malformed ones with their statuses."""
    ears, mouth, mind = map(trainloom.load, (ears, mouth, mind))
    good = []
    for clip in random.Random(0).sample(clips_of(corpus, "test"), CASES):
        sound, masked = Path(clip.audio).read_bytes(), f"{clip.text[:40]} [MASK]"
        good.append((partial(hear, sound), ears.transcribe(clip.audio)))
        good.append((partial(say, clip.text), mouth.speak(clip.text).samples))
        good.append((partial(fill, masked), mind.fill(masked)))
    return good, [
        (partial(hear, b""), 400),
        (partial(hear, b"not a recording" * 999), 400),
        (partial(hear, sound[:30]), 400),
        (partial(hear, bytes(limits.UPLOAD_BYTES + 1)), 413),
        (partial(say, ""), 400),
        (partial(say, "a" * 5000), 400),
        (partial(fill, "no mask"), 400),
        (partial(post, "/audio/speech", b'{"input": '), 400),
        (partial(post, "/fill-mask", b"[" * 50_000), 400),
        (partial(post, "/audio/transcriptions", b"--"), 400),
    ]


def same(found, expected):
    if isinstance(expected, np.ndarray):
        return np.shape(found) == expected.shape and np.abs(found - expected).max() < 1e-3
    return found == expected


def converse(address, good, bad, end, seed):
    rng, tally = random.Random(seed), Counter()
    direct = openai.DefaultHttpxClient(trust_env=False)
    url = f"http://{address}/v1"
    with openai.OpenAI(base_url=url, api_key="-", max_retries=0, http_client=direct) as client:
        while time.monotonic() < end:
            kind = "malformed" if rng.random() < MALFORMED else "good"
            request, expected = rng.choice(bad if kind == "malformed" else good)
            try:
                found = request(client)
            except openai.APIError as error:
                found = getattr(error, "status_code", None)
            tally[kind, "right" if same(found, expected) else f"wrong: {found!r:.40}"] += 1
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs=3, help="an asr run, a voice and a bert run")
    parser.add_argument("corpus", type=Path, help="whose test clips are heard and spoken")
    parser.add_argument("--time", type=parse_seconds, default="5m")
    args = parser.parse_args()
    print(machine())
    good, bad = cases(*args.runs, args.corpus)
    with serving(*args.runs) as server, ThreadPoolExecutor(CLIENTS) as pool:
        end, sizes = time.monotonic() + args.time, []
        tallies = pool.map(partial(converse, server.address, good, bad, end), range(CLIENTS))
        while time.monotonic() < end:
            time.sleep(1)
            sizes.append(psutil.Process(server.pid).memory_info().rss / 1e6)
        for (kind, verdict), count in sorted(sum(tallies, Counter()).items()):
            print(f"{kind}, {verdict}: {count:,}")
    medians = (statistics.median(own) for own in np.array_split(sizes, WINDOWS))
    print("median MB in each fifth of the time:", *map(round, medians))


if __name__ == "__main__":
    main()
