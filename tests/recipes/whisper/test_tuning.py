"""Training, loading and exporting, on a tiny Whisper with random weights."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
import transformers

import trainloom
from benchmarks.common import serving
from tests.processes import Command
from tests.serve.test_routes import connect
from tests.support import distance, make, metrics, tones, train
from trainloom.engine.reporter import Reporter
from trainloom.recipes.whisper import choices, infer
from trainloom.recipes.whisper import model as models
from trainloom.recipes.whisper.config import PRESETS
from trainloom.recipes.whisper.decode import Decoded
from trainloom.recipes.whisper.recipe import Scored
from trainloom.text.normalize import normalize


@pytest.fixture(scope="module")
def run(corpus, tmp_path_factory):
    return train("whisper", corpus, tmp_path_factory.mktemp("run"), 3, "--language", "ru")


@pytest.fixture(scope="module")
def pretrained(run, tmp_path_factory):
    """As transformers saves it, with weights large enough to give varied text, and no language."""
    folder = trainloom.export(run, "transformers", tmp_path_factory.mktemp("pretrained") / "a")
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    model.generation_config.language = None
    model.generation_config.suppress_tokens += trainloom.load(run).recipe.vocabulary.encode("a#")[
        1:
    ]
    model.save_pretrained(folder)
    return folder


def details(run):
    return json.loads((run / "model" / "whisper.json").read_bytes())


def tuned(cli, pretrained, corpus, out, *flags):
    words = "train", "whisper", corpus, "--init", pretrained, "--out", out, "--steps", 2
    return cli(*words, "--optim.lr", 1e-3, "--validation.max-examples", 2, *flags)[1]


def test_loss_and_text_equal_transformers(pretrained):
    ours, samples = trainloom.load(pretrained, language="ru"), np.float32(tones("ab c"))
    reference = transformers.WhisperForConditionalGeneration.from_pretrained(pretrained)
    vocabulary, features = ours.recipe.vocabulary, models.log_mels([samples], 80)
    prompt = vocabulary.prompt(vocabulary.languages["ru"], timed=False)
    inputs = torch.tensor([prompt + vocabulary.encode("Ab, c.")])
    expected = reference(features, decoder_input_ids=inputs).logits
    torch.testing.assert_close(ours.module(features, decoder_input_ids=inputs).logits, expected)
    batch = ours.recipe.collate([Scored([samples], "Ab, c.")])
    (record,) = ours.recipe.evaluate(ours.module, batch)
    targets = torch.tensor([*inputs[0, 4:], vocabulary.end])
    loss = torch.nn.functional.cross_entropy(expected[0, 3:], targets, reduction="sum")
    assert record.loss == pytest.approx(loss.item(), rel=1e-4)
    suppressed = [*reference.generation_config.suppress_tokens, *range(vocabulary.start, 1768)]
    tokens = reference.generate(
        features, language="ru", max_new_tokens=30, suppress_tokens=suppressed
    )
    assert record.written[1]
    assert vocabulary.decode(tokens[0].tolist()).startswith(record.written[1][:-1][:10])


def test_a_language_that_whisper_lacks_borrows_the_likeliest_token(
    cli, pretrained, corpus, tmp_path
):
    stderr = tuned(cli, pretrained, corpus, run := tmp_path / "run", "--language", "qu")
    token = details(run)["token"]
    assert f"no token for qu. It hears {token} " in stderr
    out = trainloom.export(run, "transformers", tmp_path / "out")
    assert transformers.GenerationConfig.from_pretrained(out).language == f"<|{token}|>"
    assert trainloom.load(out, language="qu").recipe.details.token == token
    assert "It hears" not in tuned(cli, run, corpus, tmp_path / "again")
    assert details(tmp_path / "again")["language"] == "qu"
    assert "no token for qu" in cli("eval", pretrained, corpus, "--language", "qu", status=2)[1]
    # The corpus has an a, which the pretrained model would never write.
    assert details(run)["suppressed"] == trainloom.load(run).recipe.vocabulary.encode("#")[1:]
    assert metrics(run)[0]["step"] == 0
    assert f"(untuned: {metrics(run)[0]['valid/loss']:.3f})" in (run / "report.html").read_text(
        "utf-8"
    )


@pytest.mark.parametrize(("loss", "factor"), [(0.1, 0.25), (1, 0.4), (2.5, 1), (np.nan, 1)])
def test_a_known_language_is_learnt_more_slowly(loss, factor):
    assert choices.lr_factor_for(loss) == factor


def test_the_first_loss_sets_the_rates(cli, pretrained, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(choices, "NEW_LANGUAGE_LOSS", 1000)
    flags = "--steps", 1, "--optim.weight-decay", 0, "--schedule.name", "constant"
    stderr = tuned(cli, pretrained, corpus, run := tmp_path / "run", *flags)
    assert "--lr-factor 0.25" in stderr
    before, after = (trainloom.load(x).module.state_dict() for x in (pretrained, run))
    # Adam's first step is as long as its rate.
    names = [f"model.{part}.layers.0.fc2.bias" for part in ("encoder", "decoder")]
    encoder, decoder = ((after[name] - before[name]).abs().max().item() for name in names)
    assert decoder / encoder == pytest.approx(0.25, rel=0.05)
    tuned(cli, pretrained, corpus, tmp_path / "given", "--lr-factor", 0.5)
    assert details(tmp_path / "given")["lr_factor"] == 0.5


@pytest.mark.parametrize(("tune", "moved"), [("lora", "_proj.weight"), ("decoder", "decoder")])
def test_what_trains_and_that_lora_is_merged(cli, pretrained, corpus, tmp_path, tune, moved):
    stderr = tuned(cli, pretrained, corpus, run := tmp_path / "run", "--tune", tune)
    assert "not loaded" not in stderr
    out = trainloom.export(run, "transformers", tmp_path / "out")
    before, after = map(transformers.WhisperModel.from_pretrained, (pretrained, out))
    changed = {k for k, x in after.state_dict().items() if not x.equal(before.state_dict()[k])}
    assert changed
    assert all(moved in name or (tune == "lora" and ".fc" in name) for name in changed)
    unmerged = trainloom.load(run).recipe.build_model().eval()
    unmerged.load_state_dict(trainloom.SavedModel.open(run).weights())
    inputs = {
        "input_features": torch.randn(1, 80, 3000),
        "decoder_input_ids": torch.tensor([[1, 2]]),
    }
    torch.testing.assert_close(after(**inputs)[0], unmerged.model(**inputs)[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("gigabytes", "tune"), [(80, "all"), (24, "lora")])
def test_large_is_tuned_as_memory_allows(monkeypatch, gigabytes, tune):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (0, gigabytes * 1e9))
    hardware = SimpleNamespace(can_probe=True, device=None, precision="bf16")
    assert choices._tune_that_fits(PRESETS["whisper-large"], hardware, Reporter()) == tune


def test_overlong_labels_are_named_and_overlong_clips_are_scored(cli, run, corpus, tmp_path):
    data = shutil.copytree(corpus, tmp_path / "data")
    soundfile.write(
        data / "long.wav", np.tile(np.append(tones("ab" * 9), np.zeros(8000)), 11), 16000
    )
    make(data, {"metadata.csv": f"file_name,text\n0.wav,{'ө' * 221}\n1.wav,A!\nlong.wav,ab\n"})
    flags = "--preset", "tiny", "--steps", 1, "--validation.share", 0
    stderr = cli("train", "whisper", data, "--out", tmp_path / "run", *flags)[1]
    assert "metadata.csv:2 (0.wav): its transcript is 443 tokens" in stderr
    assert "longer than Whisper's window" in stderr
    assert len((tmp_path / "run" / "skipped.jsonl").read_bytes().splitlines()) == 2
    scores = json.loads(cli("eval", run, data, "--json", "--out", tmp_path / "out")[0])
    assert scores["count"] == 3
    assert ",A!," in (tmp_path / "out" / "predictions.csv").read_text("utf-8")


def test_segments_get_their_times_and_an_early_stop_goes_on(run, tmp_path, monkeypatch):
    model = trainloom.load(run)
    time, encode = model.recipe.vocabulary.time, model.recipe.vocabulary.encode
    heard = {
        20: [time(1), *encode("Aa, b"), time(5), time(6), *encode("c."), time(9), time(10)],
        11: encode("Rest"),
    }

    def decode(_model, _encoded, _prompts, seconds, *_):
        return [Decoded(heard[round(x)], [0.5] * len(heard[round(x)])) for x in seconds]

    monkeypatch.setattr(infer, "decode", decode)
    (words,) = model._transcriber.recognize([np.zeros(20 * 16000, np.float32)])
    expected = [("Aa,", 1, 4), ("b", 4, 5), ("c.", 6, 9), ("Rest", 9, 20)]
    assert [word[:3] for word in words] == expected


def test_a_piece_with_too_many_tokens_is_halved(run, monkeypatch):
    model = trainloom.load(run)
    tokens = model.recipe.vocabulary.encode("word")

    def decode(_model, _encoded, _prompts, seconds, *_):
        return [Decoded(tokens, [0.5] * len(tokens), is_cut_short=x > 12) for x in seconds]

    monkeypatch.setattr(infer, "decode", decode)
    half = np.append(np.resize(tones("ab"), 9 * 16000), np.zeros(16000))
    (words,) = model._transcriber.recognize([np.float32(np.tile(half, 2))])
    assert [round(word.start) for word in words] == [0, 10]


@pytest.mark.full
def test_the_layout_of_turbo_in_half_precision_is_tuned_and_served(
    cli, pretrained, corpus, tmp_path
):
    folder = shutil.copytree(pretrained, tmp_path / "turbo")
    config = transformers.WhisperConfig.from_pretrained(folder, num_mel_bins=128, encoder_layers=2)
    transformers.WhisperForConditionalGeneration(config).half().save_pretrained(folder)
    run = tmp_path / "run"
    assert "not loaded" not in tuned(cli, folder, corpus, run, "--language", "es")
    out = trainloom.export(run, "transformers", tmp_path / "out")
    assert transformers.WhisperProcessor.from_pretrained(out).feature_extractor.feature_size == 128
    with serving(run) as server, connect(f"http://{server.address}") as client:
        reply = client.audio.transcriptions.create(model="whisper-1", file=corpus / "0.wav")
    assert reply.text == trainloom.load(run).transcribe(corpus / "0.wav")


def test_an_untuned_model_transcribes_a_clip_as_eval_does(cli, pretrained, corpus, tmp_path):
    make(tmp_path, {"metadata.csv": f"file_name,text\n{corpus}/0.wav,a\n"})
    (worst,) = trainloom.evaluate(pretrained, tmp_path, language="es")["worst"]
    text = cli("transcribe", pretrained, corpus / "0.wav", "--language", "Spanish")[0]
    assert text.strip()
    assert normalize(text) == worst["prediction"]


def test_mistakes(cli, run, pretrained, corpus, tmp_path):
    words = "train", "whisper", corpus, "--out", tmp_path / "run"
    assert "other sizes" in cli(*words, "--init", pretrained, "--preset", "small", status=2)[1]
    for flag, value in {"--tune": "lora", "--language": "es", "--lora-rank": 4}.items():
        assert flag in cli(*words, "--from", run, "--steps", 9, flag, value, status=2)[1]
    make(tmp_path / "adapter", {"adapter_config.json": "{}"})
    assert "Merge it" in cli(*words, "--init", tmp_path / "adapter", status=2)[1]
    with pytest.raises(trainloom.TrainloomError, match="Give language to `load`"):
        trainloom.evaluate(trainloom.load(pretrained), corpus, language="ru")
    assert "own tokens" in cli("export", run, "--format", "ggml", "--out", tmp_path, status=2)[1]
    (shutil.copytree(pretrained, tmp_path / "bare") / "tokenizer.json").unlink()
    assert "no tokenizer.json" in cli(*words, "--init", tmp_path / "bare", status=2)[1]


@pytest.mark.full
@pytest.mark.parametrize("tune", ["all", "lora"])
def test_two_processes_equal_one(pretrained, corpus, tmp_path, tune):
    flags = f"--tune {tune} --steps 3 --optim.name sgd --optim.lr 1e-2 --hardware.precision fp32"
    layouts = {
        "one": "",
        "two": "--processes 2 --hardware.workers 1",
        "sharded": "--processes 2 --hardware.shard",
    }
    for name, more in layouts.items():
        words = "whisper", corpus, "--init", pretrained, "--out", tmp_path / name
        Command(*words, "--validation.batch-size 2", flags, more).finish()
        assert distance(tmp_path / "one", tmp_path / name) < 1e-5
        assert metrics(tmp_path / name)[0]["valid/cer"] == metrics(tmp_path / "one")[0]["valid/cer"]
