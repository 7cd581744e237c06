"""Words and sentences in every script, and the versions of those rules that runs keep."""

import json
import sys

import pytest
import regex

import trainloom
from tests.support import add_rows, make, make_corpus, train
from trainloom.audio.symbols import TextConfig, symbols_of
from trainloom.text import sentences

KHMER = "ថ្ងៃនេះភ្លៀង។ ស្អែកទៅផ្ទះ។ខ្ញុំមានទឹក៕"


def test_every_sentence_terminal_of_unicode_ends_a_sentence():
    terminals = regex.findall(r"\p{Sentence_Terminal}", "".join(map(chr, range(sys.maxunicode))))
    assert len(terminals) > 150
    for mark in terminals:
        expected = [f"Some words{mark} ", f"More words{mark} ", "The end"]
        assert sentences.split("".join(expected)) == expected


def test_khmer_is_split_and_version_1_is_as_released():
    assert list(map(len, sentences.split(KHMER))) == [14, 12, 12]
    assert len(sentences.split(f"{KHMER} " * 400)) == 1200
    assert sentences.split(KHMER, version=1) == [KHMER]


def test_a_voice_reads_one_apostrophe():
    assert symbols_of("Oʻgʻil bog‘, tog’", TextConfig()) == "o'g'il bog', tog'"
    assert symbols_of("Oʻg‘il", TextConfig(normalizer=1)) == "oʻg'il"


def test_a_run_and_a_model_from_before_the_setting_keep_their_normaliser(tmp_path, cli):
    add_rows(corpus := make_corpus(tmp_path / "data", 8), "0.wav,a·b")
    run = train("asr", corpus, tmp_path / "run", 1, "--text.normalizer", 1)
    for path in (run / "run.json", run / "model" / "config.json"):
        record = json.loads(path.read_bytes())
        del record["settings"]["text"]["normalizer"]
        path.write_text(json.dumps(record), encoding="utf-8")
    (run / "config.yaml").unlink()
    assert trainloom.load(run).recipe.config.text.normalize("a·b") == "a b"
    assert "resuming" in cli("train", "asr", corpus, "--out", run, "--preset=tiny", "--steps=2")[1]
    assert "·" in json.loads(cli("check", "asr", corpus, "--json")[0])["alphabet"]


@pytest.mark.parametrize("language", ["nonsense", "e", "", "../x"])
def test_a_language_must_be_a_code(language, prose, cli):
    error = cli("check", "bert", prose, f"--text.language={language}", status=2)[1]
    assert "Give an ISO 639 code" in error


def test_text_in_which_nothing_can_be_masked_gives_no_nan(prose, tmp_path, cli):
    foreign, run = make(tmp_path, {"b.txt": "яяя\nююю"}) / "b.txt", tmp_path / "run"
    flags = "--preset=tiny", "--steps=1", "--valid", foreign
    progress = cli("train", "bert", prose, "--out", run, *flags)[1]
    assert "Nothing in the validation text could be masked" in progress
    assert "masked_loss" not in progress
    assert "Nothing in the text could be masked" in cli("eval", run, foreign, status=2)[1]


def test_a_mark_that_only_some_words_lose_is_named(tmp_path, cli):
    add_rows(corpus := make_corpus(tmp_path, 4), "0.wav,a:b a:", "1.wav,a’b")
    assert "--text.keep): :\n" in cli("check", "asr", corpus)[1]
    add_rows(corpus, "2.wav,'a b'")
    assert "--text.keep): ' :\n" in cli("check", "asr", corpus)[1]
