import json

import pytest
import torch

from tests.support import RecordingReporter, converge, listing, make_corpus, unchanged
from trainloom.engine.runs.saved_model import open_model
from trainloom.recipes.loading import load_model
from trainloom.text.bpe import BpeAlphabet

TINY = ("--preset", "tiny")


def weights(path):
    return open_model(path, RecordingReporter()).weights()


def test_a_corpus_validates_on_its_dev_split_and_is_scored_on_its_test_split(cli, tmp_path):
    (root := tmp_path / "data").mkdir()
    for seed, (split, count) in enumerate({"train": 9, "dev": 4, "test": 3}.items()):
        make_corpus(root / split, count, seed)
    run, other = tmp_path / "run", make_corpus(tmp_path / "other", 6, 9)
    _, err = cli("train", "asr", root, "--out", run, *TINY, "--steps", 1)
    assert "training     9 examples" in err
    assert "validation   4 examples" in err
    assert json.loads(cli("eval", run, root, "--json")[0])["count"] == 3
    assert (
        json.loads(cli("eval", run, root, "--json", "--corpus.score-on", "valid")[0])["count"] == 4
    )
    assert (
        json.loads(cli("prepare", "asr", root, other, "--weights", "1,2", "--json")[0])["usable"]
        == 19
    )
    assert "is a test split" in cli("prepare", "asr", root / "test")[1]


def test_pieces_spell_any_text_and_never_span_a_space():
    pieces = BpeAlphabet.learn(["abab ab cab", "ab c"] * 3, 7)
    assert len(pieces) == 7
    assert [symbol for symbol in pieces.symbols if " " in symbol] == [" "]
    assert len(pieces.encode("ab ab")) == 3
    for text in ("abab", "cba bca", "c"):
        assert pieces.decode(pieces.encode(text)) == text


@pytest.mark.learns
def test_a_model_of_pieces_learns(cli, corpus, tmp_path, check_score):
    converge("asr", corpus, tmp_path, 200, "--text.pieces", 9)
    assert len(weights(tmp_path)["head.bias"]) == 9
    clips = listing(corpus)
    lines = cli("transcribe", tmp_path / "model", *clips)[0].splitlines()
    exact = sum(map(str.__eq__, lines, clips.values()))
    check_score("exact transcripts", exact / len(clips), above=0.7)
    assert (
        "no room"
        in cli("train", "asr", corpus, "--out", tmp_path / "x", "--text.pieces", 5, status=2)[1]
    )


def test_freezing_the_first_blocks(cli, trained, corpus, tmp_path):
    flags = "--init", trained, "--freeze-blocks", 1, "--steps", 2
    cli("train", "asr", corpus, "--out", tmp_path, *flags)
    before, after = (
        {name.replace("blocks.", "block"): x for name, x in weights(run).items()}
        for run in (trained, tmp_path)
    )
    assert unchanged(before, after) == {"stem", "block0"}


def test_averaging_takes_the_mean_and_estimates_batch_statistics(cli, tmp_path):
    from trainloom.audio.decode import read_audio
    from trainloom.audio.features import standardize

    data, run, out = make_corpus(tmp_path / "data", 6), tmp_path / "run", tmp_path / "mean"
    flags = "--preset", "crnn-single-speaker", "--steps", 3, "--batch.size", 2
    flags += "--validation.share", 0, "--checkpoint.every-steps", 1, "--schedule.warmup-steps", 1
    cli("train", "asr", data, "--out", run, *flags)
    cli("average", run, "--out", out)
    second, third = (weights(run / "checkpoints" / f"step-0000000{step}") for step in (2, 3))
    assert not torch.equal(second["head.weight"], third["head.weight"])
    torch.testing.assert_close(
        weights(out)["head.weight"], (second["head.weight"] + third["head.weight"]) / 2
    )

    recipe, model, _ = load_model(str(out), {"hardware.device": "cpu"}, RecordingReporter())
    clips = [
        standardize(recipe.encoder(read_audio(path).samples), recipe.config.features)
        for path in listing(data)
    ]
    images = model.blocks[:2]([torch.from_numpy(clip).T[None, None] for clip in clips])
    inputs = torch.cat([model.blocks[2].conv(image) for image in images], 3)
    torch.testing.assert_close(model.blocks[2].norm.running_mean, inputs.mean((0, 2, 3)))
    assert "exists already" in cli("average", run, "--out", run, status=2)[1]
    assert "only 2" in cli("average", run, "--last", 3, "--out", tmp_path / "x", status=2)[1]
