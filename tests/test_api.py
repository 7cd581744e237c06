"""`import trainloom`, and recipes of the user's own."""

import json
import logging
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import trainloom
from tests.support import listing, make, run_fingerprint, train
from tests.user_recipes import forget_recipes  # noqa: F401
from trainloom import TrainloomError, conformance
from trainloom.recipes import registry
from trainloom.recipes.registry import get_spec

EXAMPLE = Path(__file__).parent.parent / "examples" / "topics.py"


def surroundings():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    logs = list(logging.root.handlers), logging.root.level
    switches = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
    return handlers, logs, switches, torch.get_rng_state().tolist()


def test_train_equals_the_command_and_leaves_the_caller_alone(corpus, tmp_path, capsys):
    before, settings = surroundings(), {"optim": {"lr": 0.01}, "hardware": {"deterministic": True}}
    model = trainloom.train("asr", corpus, tmp_path / "a", preset="tiny", steps=4, **settings)
    assert trainloom.load(model).recipe.config.preset == "tiny"
    assert surroundings() == before
    assert capsys.readouterr().out == ""
    with ThreadPoolExecutor() as pool:  # where no signal handler can be set
        given = {"config": tmp_path / "a" / "config.yaml", "quiet": True}
        pool.submit(trainloom.train, "asr", [corpus], tmp_path / "b", **given).result()
    assert capsys.readouterr().err == ""
    train("asr", corpus, tmp_path / "c", 4, "--optim.lr", 0.01)
    assert (
        run_fingerprint(tmp_path / "a")
        == run_fingerprint(tmp_path / "b")
        == run_fingerprint(tmp_path / "c")
    )


def test_the_callers_tf32_choice_is_no_obstacle(trained):
    conv = torch.backends.cudnn.conv
    before, conv.fp32_precision = conv.fp32_precision, "ieee"
    try:
        trainloom.load(trained)
        assert conv.fp32_precision == "ieee"
    finally:
        conv.fp32_precision = before


def test_a_loaded_model_does_its_own_job_only(corpus, trained, cli):
    model, path = trainloom.load(trained), next(iter(listing(corpus)))
    assert model.transcribe(path) + "\n" == cli("transcribe", trained, path)[0] != "\n"
    with pytest.raises(TrainloomError, match="cannot speak"):
        model.speak("a")
    with pytest.raises(TrainloomError, match=r"Did you mean --optim\.lr"):
        trainloom.load(trained, lr=1)


def test_evaluate_and_export_equal_their_commands(corpus, trained, cli, tmp_path, capsys):
    expected = json.loads(cli("eval", trained, corpus, "--decode.beam", 2, "--json")[0])
    model, before = trainloom.load(trained, decode={"beam": 2}), surroundings()
    assert trainloom.evaluate(trained, corpus, decode={"beam": 2}) == expected
    assert trainloom.evaluate(model, corpus) == expected
    written = trainloom.export(model, "onnx", tmp_path / "a.onnx")
    assert (surroundings(), capsys.readouterr().out) == (before, "")
    assert trainloom.evaluate(model, corpus) == expected
    cli("export", trained, "--format", "onnx", "--out", tmp_path / "b.onnx")
    assert written.read_bytes() == (tmp_path / "b.onnx").read_bytes()
    with pytest.raises(TrainloomError, match="Did you mean onnx"):
        trainloom.export(trained, "onx", tmp_path / "c")
    with pytest.raises(TrainloomError, match="Give decode to `load`"):
        trainloom.evaluate(model, corpus, decode={"beam": 3})


def test_every_public_name_exists():
    assert all(hasattr(trainloom, name) for name in trainloom.__all__)


@pytest.fixture
def topics(tmp_path):
    """Labelled texts."""
    rows = [f"{word} number {n}\t{word[0]}" for n in range(30) for word in ("cat", "сова")]
    return make(tmp_path, {"t.tsv": "\n".join(["text\tlabel", *rows, "no tab"])}) / "t.tsv"


@pytest.mark.parametrize("check", conformance.CHECKS, ids=lambda check: check.__name__)
def test_the_example_conforms(check, topics, tmp_path):
    name = registry.register(str(EXAMPLE))
    config = trainloom.override(get_spec(name).default_preset(), {"train": [str(topics)]})
    check(get_spec(name).recipe_class(), trainloom.override(config, {"steps": 120}), tmp_path)


def test_a_recipes_file_runs_only_when_it_is_named(cli, topics, tmp_path):
    assert len(EXAMPLE.read_text(encoding="utf-8").splitlines()) < 80
    assert json.loads(cli("check", EXAMPLE, topics, "--json")[0])["usable"] == 60
    cli("train", EXAMPLE, topics, "--out", run := tmp_path / "run", "--buckets", 512, "--steps", 30)
    assert "it needs exactly one tab" in (run / "report.html").read_text(encoding="utf-8")
    registry.USER_RECIPES.clear()
    assert "give its path as --recipe" in cli("eval", run, topics, status=2)[1]
    assert json.loads(cli("eval", run, topics, "--recipe", EXAMPLE, "--json")[0])["accuracy"] == 1
    assert trainloom.load(run / "model", recipe=EXAMPLE).module.weight.shape == (512, 2)


def test_edits_apply_and_a_recipes_slips_are_named(topics, tmp_path):
    def trained(old, new):
        make(tmp_path, {"mine.py": EXAMPLE.read_text(encoding="utf-8").replace(old, new)})
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        return trainloom.train(tmp_path / "mine.py", topics, tmp_path / "run", steps=1)

    for power in (10, 11):
        model = trainloom.load(trained("2**15", f"2**{power}"), recipe=tmp_path / "mine.py")
        assert len(model.module.weight) == 2**power
    assert trained("sum(records)", "np.float32(sum(records))").exists()
    with pytest.raises(TrainloomError, match="Did you mean acuracy"):
        trained('{"accuracy"', '{"acuracy"')
    with pytest.raises(TrainloomError, match="`loss` returns extra, which its `counts` lacks"):
        trained('return {"label": F', 'return {"extra": logits.sum(), "label": F')
    with pytest.raises(TrainloomError, match="`counts` has extra, which its `loss` does not"):
        trained('return {"label": len', 'return {"extra": 1, "label": len')
    with pytest.raises(TrainloomError, match=r"cannot give this config\.json"):
        trained("labels.json", "config.json")


@pytest.mark.full
def test_ranks_and_loader_workers_find_the_file(cli, topics, tmp_path):
    flags = "--out", tmp_path / "run", "--steps", 30, "--processes", 2, "--hardware.workers", 1
    cli("train", EXAMPLE, topics, *flags)
    assert run_fingerprint(tmp_path / "run")[0][-1]["valid/accuracy"] == 1


def test_an_entry_point_names_a_recipe(cli, topics, tmp_path):
    points = "[trainloom.recipes]\nlabels = mine\n"
    make(tmp_path / "mine-1.dist-info", {"METADATA": "Name: mine\n", "entry_points.txt": points})
    shutil.copy(EXAMPLE, tmp_path / "mine.py")
    sys.path.insert(0, str(tmp_path))
    cli("train", "labels", topics, "--out", tmp_path / "run", "--steps", 30)
    assert "100.00%" in cli("eval", tmp_path / "run", topics)[0]
    assert "Did you mean labels?" in cli("train", "lables", topics, status=2)[1]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("json.py", "", "that name is taken"),
        ("my.own.py", "", "has a dot"),
        ("mine.py", "", "must define SPEC"),
        ("mine.py", "from trainloom import Recipe as RECIPE", "build_model, collate"),
        ("mine.py", "from tests.toy import RECIPE", "must define its presets"),
    ],
)
def test_a_file_that_is_no_recipe(name, text, message, cli, topics, tmp_path):
    assert message in cli("train", make(tmp_path, {name: text}) / name, topics, status=2)[1]
