import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import trainloom
from tests.support import train, write_dac
from trainloom.ops.packing import Packing
from trainloom.recipes.rwkv_tts.aligner import MAX_JUMP, Aligner
from trainloom.recipes.rwkv_tts.config import ModelConfig, SamplingConfig
from trainloom.recipes.rwkv_tts.generate import Request, TokenGenerator
from trainloom.recipes.rwkv_tts.layouts import interleave
from trainloom.recipes.rwkv_tts.model import Rwkv


def test_the_aligner_finds_durations_from_a_flat_start():
    rng, pairs, truths = np.random.default_rng(0), [], []
    for _ in range(60):
        ids = np.cumsum(rng.integers(1, 6, 15)) % 6
        truths.append(np.repeat(np.arange(15), rng.integers(1, 6, 15)))
        pairs.append((ids, 3 * ids[truths[-1]] + rng.integers(3, size=len(truths[-1]))))
    aligner = Aligner.from_bytes(Aligner.fit(pairs, 6, 18).to_bytes())
    paths = [aligner.path(*pair, rng) for pair in pairs]
    assert (np.concatenate(paths) == np.concatenate(truths)).mean() > 0.97


@given(st.integers(1, 400), st.integers(1, 400), st.integers(0, 9))
def test_a_path_rises_through_any_text_however_ill_it_fits(symbols, frames, seed):
    rng = np.random.default_rng(seed)
    aligner = Aligner(
        np.float32(rng.random((5, 7)) ** 8 + 1e-4), np.float32(rng.random((5, 5)) + 1e-5)
    )
    path = aligner.path(rng.integers(5, size=symbols), rng.integers(7, size=frames), rng)
    assert len(path) == frames
    assert (np.diff([0, *path, symbols - 1]) >= 0).all()
    if symbols <= MAX_JUMP * frames:
        assert np.diff([0, *path, symbols - 1]).max() <= MAX_JUMP


def test_each_cue_is_followed_by_its_audio_and_an_end():
    cues, spans = [[11, 12], [13, 14], [15, 16]], [[1, 2], [], [3]]
    item = interleave(*([np.array(x, int) for x in part] for part in (cues, spans)), end=10)
    assert item.ids.tolist() == [11, 12, 1, 2, 13, 14, 15, 16, 3]
    assert item.targets.tolist() == [-100, 1, 2, 10, -100, 10, -100, 3, 10]


@pytest.mark.parametrize("kernel", [True, False])
def test_generation_reads_every_cue_and_keeps_frames_whole(kernel, monkeypatch):
    monkeypatch.setattr("trainloom.recipes.rwkv_tts.stepper.MAX_KERNEL_WORK", 10**9 * kernel)
    torch.manual_seed(0)
    model = Rwkv(ModelConfig(64, 2), 9, 120).eval().requires_grad_(False)
    for weight in model.parameters():
        weight += 0.02 * torch.randn_like(weight)
    cues = [np.array([121 + n, 122 + n]) for n in range(4)]
    generate = TokenGenerator(model, SamplingConfig(greedy=True), codebooks=3, max_span=6)
    (made,) = generate([Request(cues[0], 99, np.random.default_rng(0), cues[1:])])
    assert made.ended
    assert (made.tokens // 40).tolist() == [0, 1, 2] * 8
    # Each token is the best of its codebook, given the sequence that training would build.
    item = interleave(cues, np.split(made.tokens, 4), 120)
    audio = np.flatnonzero((item.targets >= 0) & (item.targets < 120))
    ids = torch.from_numpy(item.ids)
    logits = model(ids, Packing.single(ids), torch.from_numpy(audio))[0][:, :120].view(-1, 3, 40)
    assert logits[range(24), [0, 1, 2] * 8].argmax(1).tolist() == (made.tokens % 40).tolist()


def test_a_codec_with_several_codebooks_trains_speaks_and_exports(short_clips, tmp_path):
    codec = "--codec.name", write_dac(tmp_path / "dac"), "--codec.size", "none"
    run = train("rwkv-tts", short_clips, tmp_path / "run", 3, *codec, "--codec.codebooks", 3)
    model, prompt = trainloom.load(run), short_clips / "ann" / "0.wav"
    for speech in (model.speak("ab"), model.speak("ab", voice=prompt, voice_text="a")):
        assert (speech.rate, len(speech.samples) > 0) == (24000, True)
    table = json.loads(
        (trainloom.export(run, "rwkv", tmp_path / "out") / "tokens.json").read_bytes()
    )
    assert (table["layout"], table["codebooks"], table["end"]) == ("aligned", 3, 24)
    assert {"a", "<a in 1>", "<a in 2>"} <= set(table["text"])
