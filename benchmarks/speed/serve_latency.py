"""A short clip's wait behind a long upload, and requests a second from one client and from many.

The clients are plain HTTP connections with ready bodies, since they share the server's cores.
"""

import argparse
import http.client
import io
import json
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
from urllib3 import encode_multipart_formdata

from benchmarks.common import clips_of, machine, ratio, serving
from trainloom.audio.corpus.unpacking import read_clip

RATE, SHORT_SECONDS, LONG_SECONDS = 16_000, 3, 599
CLIENTS, ROUNDS, ROUND_SECONDS = 32, 5, 4


def form(samples):
    soundfile.write(file := io.BytesIO(), samples, RATE, "PCM_16", format="WAV")
    body, content_type = encode_multipart_formdata({"file": ("a.wav", file.getvalue())})
    return body, {"Content-Type": content_type}


def seconds_for(connection, request):
    start = time.perf_counter()
    connection.request("POST", "/v1/audio/transcriptions", *request)
    assert "text" in json.loads(connection.getresponse().read())
    return time.perf_counter() - start


def requests_per_second(address, requests, clients):
    def client(seed):
        connection, rng, count = http.client.HTTPConnection(address), random.Random(seed), 0
        while time.perf_counter() < start + ROUND_SECONDS:
            count += bool(seconds_for(connection, rng.choice(requests)))
        return count

    with ThreadPoolExecutor(clients) as pool:
        start = time.perf_counter()
        return sum(pool.map(client, range(clients))) / (time.perf_counter() - start)


def waits_behind(address, long, requests):
    """Of short clips that arrive at random moments while `long` is being answered."""
    connection, waits = http.client.HTTPConnection(address), []
    with ThreadPoolExecutor(1) as pool:
        upload = pool.submit(seconds_for, http.client.HTTPConnection(address), long)
        while not upload.done():
            time.sleep(random.uniform(0, 0.4))
            waits.append(seconds_for(connection, random.choice(requests)))
    return waits, upload.result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a recogniser")
    parser.add_argument("corpus", type=Path, help="its test clips are joined, and cut up again")
    args = parser.parse_args()
    print(machine())
    clips = [read_clip(clip).resampled(RATE) for clip in clips_of(args.corpus, "test")]
    speech = np.resize(np.concatenate(clips), LONG_SECONDS * RATE)
    shorts = list(map(form, speech[: 50 * SHORT_SECONDS * RATE].reshape(50, -1)))
    with serving(args.model) as server:
        address = server.address
        requests_per_second(address, shorts, CLIENTS)  # compiles the kernels
        idle = statistics.median(
            seconds_for(http.client.HTTPConnection(address), x) for x in shorts
        )
        waits, long_seconds = waits_behind(address, form(speech), shorts)
        print(f"idle: {idle:.3f} s. The long upload took {long_seconds:.1f} s.")
        median, most = statistics.median(waits) - idle, max(waits) - idle
        print(f"{len(waits)} clips behind it waited {median:.2f} s more, and at most {most:.2f} s")
        rates = [
            [requests_per_second(address, shorts, n) for n in (CLIENTS, 1)] for _ in range(ROUNDS)
        ]
    many, one = zip(*rates, strict=True)
    print(f"requests a second: {statistics.median(many):.1f} against {statistics.median(one):.1f}")
    print("{1:.2f}x ({0:.2f} to {2:.2f})".format(*ratio(many, one)))


if __name__ == "__main__":
    main()
