import json

import pytest
import safetensors.torch
import torch
import transformers

import trainloom
from tests.processes import Command
from tests.recipes.asr.models import FAMILIES, XLSR, log_probs, reference_logits, save_random
from tests.support import (
    CONVERGE,
    TRAIN_OVERRIDES,
    RecordingReporter,
    as_flags,
    distance,
    listing,
    make,
    metrics,
)
from trainloom.audio.decode import read_audio
from trainloom.engine.runs.saved_model import open_model


@pytest.mark.parametrize("name", FAMILIES)
def test_a_batch_equals_transformers_on_each_clip(corpus, tmp_path, name):
    family, changes = FAMILIES[name]
    reference, paths = save_random(family, tmp_path, **changes), list(listing(corpus))[:3]
    for path, got in zip(paths, log_probs(tmp_path, paths), strict=True):
        expected = reference_logits(reference, family, path)[:, [0, 3, 2, 4, 5]].log_softmax(-1)
        torch.testing.assert_close(got, expected, atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize("name", ["wav2vec2", "mms", "hubert", "w2v-bert-adapter", "omnilingual"])
def test_a_tuned_model_goes_back_to_transformers(cli, corpus, tmp_path, name):
    (family, changes), run, out = FAMILIES[name], tmp_path / "run", tmp_path / "out"
    save_random(family, tmp_path / "base", **changes)
    flags = "--init", tmp_path / "base", "--steps", 2, "--batch.size", 4
    assert "not loaded" not in cli("train", "asr", corpus, "--out", run, *flags)[1]
    cli("export", run, "--format", "transformers", "--out", out)
    model, info = transformers.AutoModelForCTC.from_pretrained(out, output_loading_info=True)
    assert not any(info.values())
    path = corpus / "0.wav"
    logits = reference_logits(model.eval(), family, path)
    for source in (run, out):
        (got,) = log_probs(source, [path])
        torch.testing.assert_close(got, logits.log_softmax(-1), atol=2e-3, rtol=1e-4)
    text = transformers.AutoProcessor.from_pretrained(out).decode(logits.argmax(-1))
    assert text.split() == cli("transcribe", run, path, "--decode.lm", "none")[0].split()


def test_other_models_have_no_class_there(cli, trained, tmp_path):
    error = cli("export", trained, "--format", "transformers", "--out", tmp_path / "a", status=2)[1]
    assert "no CTC class" in error


def test_only_the_adapters_and_the_head_of_mms_train(cli, corpus, tmp_path):
    save_random("Wav2Vec2", base := tmp_path / "mms", **FAMILIES["mms"][1])
    flags = "--steps", 2, "--batch.size", 4, "--encoder.tune", "adapters"
    cli("train", "asr", corpus, "--out", tmp_path / "run", "--init", base, *flags)
    before, after = (trainloom.load(path).module.state_dict() for path in (base, tmp_path / "run"))
    changed = {name for name in before if not before[name].equal(after[name])}
    assert changed == {name for name in before if ".adapter_layer." in name or name[:5] == "head."}
    save_random("Wav2Vec2", plain := tmp_path / "plain")
    error = cli("train", "asr", corpus, "--out", tmp_path / "b", "--init", plain, *flags, status=2)[
        1
    ]
    assert "no adapters" in error


def test_a_config_cannot_name_an_attention_kernel_to_download(corpus, tmp_path):
    save_random("Wav2Vec2Bert", tmp_path)
    config = json.loads((tmp_path / "config.json").read_bytes())
    config |= dict.fromkeys(("attn_implementation", "_attn_implementation"), "someone/kernel")
    make(tmp_path, {"config.json": json.dumps(config)})
    assert trainloom.load(tmp_path).module.encoder.config._attn_implementation == "sdpa"


@pytest.mark.full
@pytest.mark.parametrize("name", ["wav2vec2", "w2v-bert-adapter", "omnilingual"])
def test_sharded_equals_whole(corpus, tmp_path, name):
    save_random(FAMILIES[name][0], tmp_path / "base", **FAMILIES[name][1])
    flags = "--steps 3 --batch.size 5 --model.dropout 0 --optim.name sgd --hardware.precision fp32"
    for run, more in {"one": "", "two": "--processes 2 --hardware.shard"}.items():
        Command(
            "asr", corpus, "--init", tmp_path / "base", "--out", tmp_path / run, flags, more
        ).finish()
    assert distance(tmp_path / "one", tmp_path / "two") < 1e-5


def test_mms_is_read_with_the_adapter_of_its_language(cli, corpus, mock_hub, tmp_path):
    from transformers import Wav2Vec2FeatureExtractor, Wav2Vec2ForCTC

    english = save_random("Wav2Vec2", folder := tmp_path / "mms", **XLSR, adapter_attn_dim=4)
    adapter = {name: torch.randn_like(x) for name, x in english._get_adapters().items()}
    adapter |= {name: x[:4].clone() for name, x in adapter.items() if name.startswith("lm_head")}
    vocabulary = {"eng": {"<pad>": 0, "a": 1}, "mon": {"<pad>": 0, "|": 1, "ө": 2, "ү": 3}}
    files = {"vocab.json": vocabulary, "tokenizer_config.json": {"target_lang": "mon"}}
    make(folder, {name: json.dumps(content) for name, content in files.items()})
    make(folder, {"adapter.eng.safetensors": "unread"})
    path = corpus / "0.wav"
    assert "no adapter.mon.safetensors" in cli("transcribe", folder, path, status=2)[1]
    safetensors.torch.save_file(adapter, folder / "adapter.mon.safetensors")
    reference = Wav2Vec2ForCTC.from_pretrained(folder)
    reference.load_adapter("mon")
    x = Wav2Vec2FeatureExtractor()(
        read_audio(path).samples, sampling_rate=16000, return_tensors="pt"
    )
    mock_hub.push("model", "lab/mms", folder)
    for name in (folder, "lab/mms"):
        (got,) = log_probs(name, [path])
        torch.testing.assert_close(
            got, reference(**x).logits[0].log_softmax(-1), atol=1e-3, rtol=1e-4
        )
    assert "adapter.eng.safetensors" not in mock_hub.downloaded


@pytest.mark.parametrize("letters", ["a", "abcdefg"])
def test_an_output_layer_of_another_alphabet_is_refused(cli, corpus, tmp_path, letters):
    save_random("Wav2Vec2", tmp_path)
    vocabulary = {symbol: row for row, symbol in enumerate(["<pad>", "|", *letters])}
    make(tmp_path, {"vocab.json": json.dumps(vocabulary)})
    assert "has 6 classes" in cli("transcribe", tmp_path, corpus / "0.wav", status=2)[1]


def test_letters_that_fine_tuning_loses_are_named(cli, trained, corpus, tmp_path):
    rows = "".join(f"{path},{text}\n" for path, text in listing(corpus).items() if "ö" not in text)
    for name, data in ("same", corpus), ("fewer", make(tmp_path / "data", {"a.csv": rows})):
        err = cli("train", "asr", data, "--init", trained, "--steps", 1, "--out", tmp_path / name)[
            1
        ]
        assert ("cannot write them: ö." in err) == (name == "fewer")


@pytest.mark.learns
def test_fine_tuning_a_bare_encoder(cli, corpus, tmp_path, check_score):
    reference, run = save_random("Wav2Vec2", tmp_path / "base", "ForPreTraining"), tmp_path / "run"
    assert "--init" in cli("transcribe", tmp_path / "base", corpus / "0.wav", status=2)[1]
    flags = ("--init", tmp_path / "base", "--steps", 30, "--batch.size", 4, "--optim.lr", 3e-3)
    cli("train", "asr", corpus, "--out", run, *flags, *as_flags(CONVERGE | TRAIN_OVERRIDES))
    check_score(
        "last loss / first loss", metrics(run)[-1]["loss"] / metrics(run)[0]["loss"], below=1
    )
    frozen = reference.wav2vec2.feature_extractor.conv_layers[0].conv.weight
    assert torch.equal(
        open_model(run, RecordingReporter()).weights()[
            "encoder.feature_extractor.conv_layers.0.conv.weight"
        ],
        frozen,
    )
    assert cli("transcribe", run / "model", corpus / "0.wav")[0].count("\n") == 1


@pytest.mark.full
def test_the_published_wav2vec2(cli, tmp_path):
    import soundfile
    from transformers import pipeline

    from trainloom.audio.espeak import speak

    name, path = "facebook/wav2vec2-base-960h", tmp_path / "a.wav"
    soundfile.write(path, *speak("the water is in the garden", "en-us", 140, 50))
    expected = pipeline("automatic-speech-recognition", name)(read_audio(path).resampled(16000))[
        "text"
    ]
    assert " IS IN " in expected
    assert cli("transcribe", name, path)[0].strip() == expected.lower()
