import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import toy
from trainloom import TrainloomError
from trainloom.engine.config import settings
from trainloom.engine.config.schema import Config, parse_seconds
from trainloom.engine.config.yaml_file import read_yaml
from trainloom.recipes.asr.config import PRESETS, AsrConfig


def test_layers_go_defaults_preset_file_flags(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_bytes("seed: 3\r\noptim:\r\n  lr: 1e-4\r\n  eps: .5\r\nlog:\r\n".encode("utf-16"))
    config = toy.configure("data", file=file, optim__lr="2e-4")
    assert (config.optim.momentum, config.optim.weight_decay) == (0.9, 0.01)
    assert (config.seed, config.optim.eps, config.optim.lr) == (3, 0.5, 2e-4)


@pytest.mark.parametrize("preset", PRESETS)
def test_config_file_reads_back_the_same(preset, tmp_path):
    odd = {"text.keep": "'\": #", "train": ["no", "a, b", "010"], "optim.lr_by_module": "a.0=1e-9"}
    odd |= {"encoder.layers": [8, 12]} if preset == "whisper" else {}
    config = settings.override(PRESETS[preset], odd)
    config.check()
    file = tmp_path / "config.yaml"
    file.write_text(settings.to_yaml(config), encoding="utf-8")
    assert settings.override(PRESETS["tiny"], read_yaml(file), file) == config


def test_an_alternative_clears_the_others():
    config = settings.override(PRESETS["small"], {"epochs": "2", "batch.size": "4"})
    assert (config.budget, config.epochs, config.batch.length) == (None, 2, None)


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("optim.betas", "0.8, 0.5", (0.8, 0.5)),
        ("optim.betas", "[0.8,0.5]", (0.8, 0.5)),
        ("optim.lr_by_module", "a.b=1e-4, c=0", {"a.b": 1e-4, "c": 0}),
        ("optim.lr_by_module", "{a: 0.5}", {"a": 0.5}),
        ("optim.clip_norm", "none", None),
        ("freeze", "stem,blocks.0", ("stem", "blocks.0")),
        ("steps", "1e5", 100_000),
        ("batch.bucket", "Yes", True),
    ],
)
def test_typed_forms(key, typed, value):
    assert settings.values(settings.override(Config(), {key: typed}))[key] == value


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ({"batch": {"sise": "3"}}, "Did you mean --batch.size"),
        ({"lr": "3"}, "Did you mean --optim.lr"),
        ({"optim.name": "adamm"}, "Did you mean adam"),
        ({"steps": "0"}, "--steps cannot be '0'"),
        ({"steps": "1.5"}, "--steps cannot be"),
        ({"optim.lr": "nan"}, "Expected a number"),
        ({"optim.lr": "0,001"}, "Expected a number"),
        ({"steps": "1", "epochs": "1"}, "not both"),
        ({"optim.lr": "1", "optim": {"lr": "2"}}, "set twice"),
    ],
)
def test_mistakes_are_explained(layer, message):
    with pytest.raises(TrainloomError, match=message):
        settings.override(Config(), layer)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed: 1\nseed: 2\n", r"f.yaml:2: seed appears twice"),
        (b"optim:\n\tlr: 1\n", r"f.yaml:2"),
        (b"- seed\n", "expected settings"),
        (b"seed: \xff\n", "UTF-8"),
    ],
)
def test_bad_files_are_explained(tmp_path, content, message):
    (tmp_path / "f.yaml").write_bytes(content)
    with pytest.raises(TrainloomError, match=message):
        read_yaml(tmp_path / "f.yaml")


TEXT = st.text("01.,=-e[]{}: anu", max_size=8)


@given(st.sampled_from(list(settings.describe(AsrConfig))), TEXT | st.lists(TEXT, max_size=2))
def test_any_value_is_refused_or_survives_storage(key, typed):
    config = PRESETS["tiny"]
    with contextlib.suppress(TrainloomError):
        config = settings.override(config, {key: typed})
    assert settings.override(AsrConfig(), settings.values(config)) == config


def test_durations():
    assert [parse_seconds(d) for d in ("90s", "2m", "1h30m", "1.5 min")] == [90, 120, 5400, 90]
    for wrong in ("10", "0m", "", "m", "-1m", "1d"):
        with pytest.raises(TrainloomError, match="not a duration"):
            parse_seconds(wrong)
