"""The language model that a model carries, the tuning of its weights, and what `eval` shows."""

import csv
import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import RecordingReporter, listing, make, make_corpus, train
from trainloom.recipes.asr import tuning
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.decode import Decoder
from trainloom.recipes.asr.sections import DecodeConfig
from trainloom.text.alphabet import Alphabet

ALPHABET = Alphabet(["", " ", "a", "b"])
TEXT = {"lm.txt": b"abb\n" * 20 + b"ba\nbab\n"}


def unsure(share_of_a):
    """ "aba" or "abb"."""
    return np.float32(
        [[0, 0, 1, 0], [0, 0, 0, 1], [1, 0, 0, 0], [0, 0, share_of_a, 1 - share_of_a]]
    )


def decoded(probabilities, assets=TEXT, **options):
    config = replace(AsrConfig(), decode=DecodeConfig(**options))
    return ALPHABET.decode(Decoder(config, ALPHABET, assets, RecordingReporter())(probabilities))


def test_it_is_used_unless_turned_off_or_absent():
    assert decoded(unsure(0.6)) == "abb"
    assert decoded(unsure(0.6), lm=None) == decoded(unsure(0.6), {}) == "aba"


def test_an_unseen_word_stays_reachable():
    assert decoded(unsure(0.9999)) == "aba"


def test_added_text_joins_the_training_text(tmp_path):
    more = [str(make(tmp_path, {"more.txt": "Aba!\n" * 200}) / "more.txt")]
    assert decoded(unsure(0.6), add_text=more) == "aba"
    config = replace(AsrConfig(), decode=DecodeConfig(add_text=more))
    assert {"abb", "aba"} <= Decoder(config, ALPHABET, TEXT, RecordingReporter()).known_words


@pytest.mark.parametrize(("share_of_a", "spoken"), [(0.6, "aba"), (0.6, "abb"), (0.97, "abb")])
def test_tuning_trusts_the_text_as_far_as_validation_bears_out(share_of_a, spoken):
    clips = [(unsure(share), spoken) for share in np.linspace(0.51, share_of_a, 40)]
    assets, scores = tuning.tune(AsrConfig(), ALPHABET, TEXT, clips, RecordingReporter())
    assert scores == {"wer": 0, "cer": 0}
    assert decoded(unsure(share_of_a), TEXT | assets) == spoken


@pytest.mark.parametrize(
    ("budget", "num_tunings", "seconds"),
    [(None, 3, 1800), ("1h", 1, 1800), ("2m", 1, 360), ("2m", 3, 120)],
)
def test_tuning_takes_at_most_a_tenth_of_a_budget(budget, num_tunings, seconds):
    split = SimpleNamespace(lengths=np.full(3000, 4.0), column=lambda _: np.arange(3000))
    split.subset = lambda rows: split.lengths[rows]
    assert tuning.sample_of(split, 30, budget, num_tunings).sum() == pytest.approx(seconds, abs=4)


def test_a_model_carries_its_training_text_and_nothing_of_validation(cli, tmp_path):
    data, valid = make_corpus(tmp_path / "data", 6), make_corpus(tmp_path / "valid", 6, seed=1)
    more = make(tmp_path, {"more.txt": "Öööö."}) / "more.txt"
    run = train("asr", data, tmp_path / "run", 1, "--valid", valid, "--decode.add-text", more)
    lines = (run / "model" / "lm.txt").read_text(encoding="utf-8").splitlines()
    assert lines == sorted([*listing(data).values(), "öööö"])
    assert (run / "model" / "decoding.json").exists()
    private = train("asr", data, tmp_path / "private", 1, "--decode.lm", "none")
    assert not list(private.rglob("lm.txt"))
    error = cli("eval", run, data, "--decode.lm", data, "--decode.add-text", more, status=2)[1]
    assert "Drop it" in error


def test_eval_by_speaker_and_with_every_prediction(cli, trained, corpus, tmp_path):
    (first, text), (second, _), (third, third_text) = list(listing(corpus).items())[:3]
    rows = f"path,text,speaker\n{first},{text},=Ann\n{second},öööö,Bo\n{third},{third_text},=Ann\n"
    data = make(tmp_path, {"a.csv": rows}) / "a.csv"
    scores = json.loads(cli("eval", trained, data, "--json", "--out", tmp_path / "out")[0])
    worst, best = scores["speakers"]
    assert best == {"speaker": "=Ann", "count": 2, "wer": 0, "cer": 0}
    assert (worst["speaker"], worst["count"]) == ("Bo", 1)
    assert scores["greedy_cer"] == scores["cer"] > 0
    assert scores["unseen_words"]["wer"] > 0
    with (tmp_path / "out" / "predictions.csv").open(encoding="utf-8-sig", newline="") as file:
        written = list(csv.DictReader(file))
    assert [row["prediction"] for row in written] == list(listing(corpus).values())[:3]
    assert written[0]["speaker"] == "'=Ann"


def speakers_of(split):
    pairs = zip(split.sets[0].clips, split.chosen()[0], strict=True)
    return {clip.speaker for clip, is_chosen in pairs if is_chosen}


@pytest.mark.parametrize(("num_speakers", "is_held_out"), [(7, False), (10, True)])
def test_validation_holds_out_whole_speakers(cli, corpus, tmp_path, num_speakers, is_held_out):
    from trainloom.engine.data.prepare import prepare
    from trainloom.recipes.asr.data import AsrReader

    rows = [
        f"{p},{text},s{i % num_speakers}" for i, (p, text) in enumerate(listing(corpus).items())
    ]
    held = []
    for name, ordered in {"a.csv": rows, "b.csv": rows[::-1]}.items():
        make(tmp_path, {name: "\n".join(["path,text,speaker", *ordered])})
        config, reporter = AsrConfig(train=(str(tmp_path / name),)), RecordingReporter()
        data = prepare(AsrReader, config, reporter)
        heard, unheard = speakers_of(data.train), speakers_of(data.valid)
        assert (not heard & unheard) == ("holds out 1 of the 10" in reporter.text) == is_held_out
        held.append(unheard)
    assert held[0] == held[1]
    data = prepare(AsrReader, replace(config, hold_out_speakers=False), reporter)
    assert speakers_of(data.train) == {f"s{i}" for i in range(num_speakers)}


def test_check_recommends_a_start_that_suits_the_amount_and_the_machine(cli, corpus):
    from trainloom.engine.config.schema import HardwareConfig, parse_seconds
    from trainloom.recipes.asr.advice import recommendation

    assert "--init openai/whisper-small --budget" in cli("check", "asr", corpus)[0]
    cpu, gpu = HardwareConfig("cpu", threads=2), HardwareConfig("cuda")
    advice = [recommendation(hours * 3600, cpu) for hours in (0.3, 3, 110, 5000)]
    assert [row["init"] for row in advice] == [
        *["openai/whisper-small"] * 2,
        "openai/whisper-base",
        None,
    ]
    assert parse_seconds(advice[0]["budget"]) < parse_seconds(advice[1]["budget"])
    assert recommendation(110 * 3600, gpu)["init"] == "openai/whisper-small"
    assert recommendation(5000 * 3600, gpu)["preset"] == "base"


def test_a_fork_cannot_change_the_text(cli, corpus, tmp_path):
    parent = train("asr", corpus, tmp_path / "parent", 1, "--decode.lm", "none")
    (text := tmp_path / "more.txt").write_text("ab", encoding="utf-8")
    fork = "train", "asr", corpus, "--from", parent, "--out", tmp_path / "fork", "--steps", 2
    for flags in ("--decode.lm", "own"), ("--decode.add-text", text):
        assert "Use --init" in cli(*fork, *flags, status=2)[1]


def test_no_data_set_is_held_out_whole(corpus, tmp_path):
    from trainloom.engine.data.prepare import prepare
    from trainloom.recipes.asr.data import AsrReader

    rows = [f"{path},{text},s{i % 10}" for i, (path, text) in enumerate(listing(corpus).items())]
    tables = {f"{i}.csv": "\n".join(["path,text,speaker", *rows[i::10]]) for i in range(10)}
    make(tmp_path, tables)
    config = AsrConfig(train=tuple(str(tmp_path / name) for name in tables))
    assert len(set(prepare(AsrReader, config, RecordingReporter()).train.sources)) == 10
