"""The order in which requests get the models. Nothing here is timed."""

import asyncio
import threading

import numpy as np
import pytest
import torch

from tests.support import tones
from trainloom.audio.decode import wav_bytes
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError
from trainloom.serve import audio, scheduler
from trainloom.serve.errors import ApiError
from trainloom.serve.models import Models
from trainloom.serve.scheduler import Scheduler


async def stays():
    return False


def test_pieces_that_wait_together_are_batched_and_one_error_stays_its_own():
    batches = []

    def double(items):
        batches.append(list(items))
        if 5 in items:
            raise TrainloomError("five")
        return [2 * item for item in items]

    async def main(turns):
        requests = (turns.run_batched(double, item, 0.25) for item in range(6))
        return await asyncio.gather(*requests, return_exceptions=True)

    *results, error = asyncio.run(main(Scheduler()))
    assert (results, str(error)) == ([0, 2, 4, 6, 8], "five")
    assert batches == [[0, 1, 2, 3], [4, 5], [4], [5]]


@pytest.fixture
def recordings(trained, tmp_path, monkeypatch):
    """A transcriber, a long and a short file, and the lengths of the clips of each of its turns."""
    transcriber = Models([str(trained)], {}, None, Reporter()).transcribers[trained.name]
    long = np.tile(np.pad(tones("ab c"), (0, 16000)), 20)
    for name, samples in {"long.wav": long, "short.wav": tones("ca")}.items():
        (tmp_path / name).write_bytes(wav_bytes(samples, 16000))
    turns, recognize = [], transcriber.recognize
    monkeypatch.setattr(
        transcriber, "recognize", lambda x: turns.append(list(map(len, x))) or recognize(x)
    )
    return transcriber, tmp_path / "long.wav", tmp_path / "short.wav", turns


def test_a_short_clip_passes_a_long_recording(recordings):
    transcriber, long, short, turns = recordings
    clip = next(transcriber.clips(short))

    async def main(shared):
        others = []

        async def arrives_in_the_third_turn():
            if len(turns) == 2 and not others:
                others.append(
                    asyncio.ensure_future(shared.run_batched(transcriber.phrases_of, clip, 1))
                )
            return False

        phrases, _ = await audio.recognize(shared, transcriber, long, arrives_in_the_third_turn)
        return phrases, await others[0]

    phrases, other = asyncio.run(main(Scheduler()))
    assert turns.index([len(clip[1])]) == 3 < len(turns) - 5
    assert [word.text for word in other.words] == ["ca"]
    assert [word.text for x in phrases for word in x.words] == transcriber.transcribe(long).split()


def test_work_ends_when_its_client_has_left(recordings):
    transcriber, long, _, turns = recordings

    async def has_left():
        return len(turns) == 2

    with pytest.raises(ApiError, match="has left"):
        asyncio.run(audio.recognize(Scheduler(), transcriber, long, has_left))
    assert len(turns) == 2


def test_a_robot_goes_at_once_and_the_other_model_pauses_for_it(monkeypatch):
    layer, order, handles = torch.nn.Identity(), [], []
    began, robot_began, layer_done = threading.Event(), threading.Event(), threading.Event()
    register = scheduler.register_module_forward_pre_hook
    monkeypatch.setattr(
        scheduler, "register_module_forward_pre_hook", lambda x: handles.append(register(x))
    )

    def transcribe():
        began.set()
        assert robot_began.wait(60)
        order.append(layer("transcription"))
        layer_done.set()

    def act():
        robot_began.set()
        layer_done.wait(0.2)
        order.append(layer("robot"))

    async def main(shared):
        shared.make_way_for_robots()
        long = asyncio.ensure_future(shared.run(transcribe, stays))
        await asyncio.to_thread(began.wait)
        await asyncio.gather(shared.run_for_robot(act), long)

    try:
        asyncio.run(main(Scheduler()))
    finally:
        handles[0].remove()
    assert order == ["robot", "transcription"]
