"""Hub names, through the real client: revisions, the caches, and models."""

import json
import os
import shutil
import subprocess
import sys

import huggingface_hub
import pytest
import safetensors.torch
import torch

import trainloom
from tests.support import RHYMES, make, train
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError
from trainloom.models import pretrained
from trainloom.models.codecs.pretrained import PretrainedCodec
from trainloom.models.speaker_encoder import SpeakerEncoder
from trainloom.recipes.bert.data import BertReader
from trainloom.recipes.pi0.data import Pi0Reader
from trainloom.storage import hub
from trainloom.storage.cache import cache_folder, digest
from trainloom.tasks.whisper_judge import is_whisper
from trainloom.text.tokenizer import open_tokenizer


def text(count, word="one"):
    return "".join(f"{RHYMES[n % 3]} {word} {n}. {RHYMES[0]}\n" for n in range(count))


def usable(cli, name, *flags):
    return json.loads(cli("check", "bert", name, "--json", *flags)[0])["usable"]


def edit_json(path, change):
    change(record := json.loads(path.read_bytes()))
    path.write_text(json.dumps(record))


@pytest.fixture(scope="module")
def bert(prose, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    run = train("bert", prose, folder / "run", 2, "--checkpoint.every-steps", 1)
    trainloom.export(run, "transformers", folder / "exported")
    return folder


@pytest.fixture(scope="module")
def speaker(pangrams, tmp_path_factory):
    return train("speaker", pangrams, tmp_path_factory.mktemp("speaker"), 1)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("lab/a", ("lab/a", "", "")),
        ("hf://datasets/lab/a@v1.0/mn/x/", ("lab/a", "v1.0", "mn/x")),
        ("hf://lab/a@refs/pr/3/mn", ("lab/a", "refs/pr/3", "mn")),
        ("lab/a@refs/convert/parquet/en", ("lab/a", "refs/convert/parquet", "en")),
        ("lab/a@fix%2Ftypos", ("lab/a", "fix/typos", "")),
    ],
)
def test_the_parts_of_a_name(name, parts):
    parsed = hub.HubName.parse(name)
    assert (parsed.repository, parsed.git_revision, parsed.folder) == parts


def test_a_revision_is_a_branch_a_tag_or_a_commit(mock_hub, cli):
    first = mock_hub.push("dataset", "lab/a", {"en/a.txt": text(5)}, "v1", "refs/pr/1")
    mock_hub.push("dataset", "lab/a", {"en/a.txt": text(7)})
    names = "lab/a@v1", f"hf://datasets/lab/a@{first}/en", "lab/a@refs/pr/1/en/a.txt", "lab/a"
    assert [usable(cli, name) for name in names] == [5, 5, 5, 7]
    assert "has no revision v2" in cli("check", "bert", "lab/a@v2", status=2)[1]
    assert "HF_TOKEN" in cli("check", "bert", "lab/absent", status=2)[1]
    assert "Did you mean en?" in cli("check", "bert", "lab/a/enn", status=2)[1]


def test_the_size_is_stated_first_and_must_fit_the_disk(mock_hub, cli):
    mock_hub.push("dataset", "lab/a", {"a.txt": "x" * 1500, "b.txt": "y" * 1000, "a.png": "z"})
    assert BertReader.hub_snapshot("lab/a").files == {"a.txt": 1500, "b.txt": 1000}
    assert not mock_hub.downloaded
    assert "Downloading 2.5 kB in 2 files of lab/a" in cli("check", "bert", "lab/a")[1]
    assert "Downloading" not in cli("check", "bert", "lab/a")[1]
    mock_hub.push("dataset", "lab/big", {"huge.txt": "x"})
    mock_hub.sizes["huge.txt"] = 10**18
    assert "needs 1.0 EB, and the disk" in cli("check", "bert", "lab/big", status=2)[1]
    assert sorted(mock_hub.downloaded) == ["a.txt", "b.txt"]


def test_a_run_resumes_on_its_commit_with_empty_caches(mock_hub, cli, tmp_path):
    first = mock_hub.push("dataset", "lab/a", {"a.txt": text(30)})
    run = train("bert", "lab/a", tmp_path / "run", 1, "--schedule.name", "constant")
    record = json.loads((run / "run.json").read_bytes())
    assert record["hub"]["commits"] == {"datasets/lab/a": first}
    mock_hub.push("dataset", "lab/a", {"a.txt": text(40, "two")})
    shutil.rmtree(mock_hub.cache)
    shutil.rmtree(cache_folder())
    assert usable(cli, "lab/a") == 40
    assert "resuming after step 1" in cli("train", "bert", "lab/a", "--out", run, "--steps", 2)[1]
    fork = "--from", run, "--out", tmp_path / "fork", "--steps", 3
    assert "differs" not in cli("train", "bert", "lab/a", *fork)[1]
    assert "data has changed" in cli("train", "bert", "lab/a@main", "--out", run, status=2)[1]


def test_a_run_of_an_earlier_release_keeps_its_merged_data(mock_hub, cli, tmp_path):
    shards = {
        "de/train-00000-of-00001-ab12cd.txt": text(20),
        "en/test-00000-of-00001-ef34ba.txt": text(20, "two"),
    }
    flags = "--schedule.name", "constant", "--corpus.hashed-names", "false"
    run = train("bert", make(tmp_path / "data", shards), tmp_path / "run", 1, *flags)

    def as_it_was_stored(record):
        record["settings"]["train"] = ["lab/a"]
        del record["settings"]["corpus"]["hashed_names"]

    edit_json(run / "run.json", as_it_was_stored)
    (run / "config.yaml").unlink()
    first = mock_hub.push("dataset", "lab/a", shards)
    mock_hub.push("dataset", "lab/a", {"a.txt": text(9)})
    memo = json.dumps({"root": f"snapshots/{first}", "files": list(shards)})
    make(cache_folder(), {f"hub/{digest('dataset', 'lab', 'a', []):016x}.json": memo})
    for steps in (2, 3):
        assert "resuming" in cli("train", "bert", "lab/a", "--out", run, "--steps", steps)[1]
        shutil.rmtree(cache_folder())


def test_after_prepare_train_needs_no_network(mock_hub, cli, pangrams, speaker, tmp_path):
    mock_hub.push("dataset", "lab/a", pangrams)
    mock_hub.push("model", "lab/encoder", speaker / "model")
    words = "speaker", "lab/a", "--init", "lab/encoder", "--preset", "tiny", "--steps", 1
    cli("prepare", *words)
    mock_hub.stop()
    assert "tensors from --init" in cli("train", *words, "--out", tmp_path / "run")[1]


def test_offline_the_hugging_face_cache_is_enough(mock_hub, cli, bert, monkeypatch):
    mock_hub.push("dataset", "lab/a", {"de/a.txt": text(4), "en/a.txt": text(5), "en/b.txt": "b"})
    mock_hub.push("dataset", "lab/b", {"a.txt": text(6), "b.txt": "b"})
    mock_hub.push("model", "lab/bert", bert / "exported")
    huggingface_hub.snapshot_download("lab/a", repo_type="dataset", ignore_patterns="en/b.txt")
    for file in ("config.json", "model.safetensors", "tokenizer.json"):
        huggingface_hub.hf_hub_download("lab/bert", file)
    mock_hub.stop()
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", "trainloom", "check", "bert", "lab/a/de", "--json"]
    done = subprocess.run(command, env=environment, capture_output=True, check=True)
    assert json.loads(done.stdout)["usable"] == 4
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert trainloom.load("lab/bert").fill("Red [MASK].")
    assert "cache lacks en/b.txt" in cli("check", "bert", "lab/a/en", status=2)[1]
    assert "HF_HUB_OFFLINE is set" in cli("check", "bert", "lab/b", status=2)[1]


@pytest.mark.parametrize(
    ("refs", "name", "expected"),
    [
        (["v2.0", "v3.0", "v2.1"], "lab/a", "v3.0"),
        (["v2.0", "v2.1"], "lab/a", "v2.1"),
        ([], "lab/a", "main"),
        (["v3.0"], "lab/a@main", "main"),
    ],
)
def test_a_lerobot_data_set_is_read_at_its_version_tag(mock_hub, refs, name, expected):
    card = "---\nconfigs:\n- config_name: default\n  data_files: data/*/*.parquet\n---\n"
    for ref in (*refs, "main"):
        mock_hub.push("dataset", "lab/a", {"README.md": card, "meta/info.json": ref}, ref)
    assert (Pi0Reader.locate(name) / "meta/info.json").read_text() == expected
    mock_hub.stop()
    hub.pins.begin(hub.pins.Pins())
    assert (Pi0Reader.locate(name) / "meta/info.json").read_text() == expected


def test_a_tokenizer_and_its_model_come_from_one_repository(mock_hub, bert):
    mock_hub.push("model", "lab/bert", bert / "exported")
    open_tokenizer("lab/bert")
    assert sorted(mock_hub.downloaded) == ["tokenizer.json", "tokenizer_config.json"]
    assert trainloom.load("lab/bert").fill("Red [MASK].")


def shard(folder, single="model.safetensors"):
    """Split a checkpoint in two, beside a stale copy whose weights are zero."""
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    (folder / "model.safetensors").unlink()
    stem, suffix = single.split(".")
    save = torch.save if suffix == "bin" else safetensors.torch.save_file
    shards = [f"{stem}-0000{n}-of-00002.{suffix}" for n in (1, 2)]
    weight_map = {key: shards[n % 2] for n, key in enumerate(weights)}
    for name in shards:
        save({key: x for key, x in weights.items() if weight_map[key] == name}, folder / name)
    save({key: x * 0 for key, x in weights.items()}, folder / f"{stem}_old.{suffix}")
    (folder / f"{single}.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return weights, shards


@pytest.mark.parametrize("single", ["model.safetensors", "pytorch_model.bin"])
def test_exactly_the_shards_of_the_index_are_read(mock_hub, bert, tmp_path, single):
    folder = shutil.copytree(bert / "exported", tmp_path / "sharded")
    weights, shards = shard(folder, single)
    torch.testing.assert_close(pretrained.read_weights(folder), weights)
    mock_hub.push("model", "lab/bert", folder)
    expected = trainloom.load(bert / "exported").fill("Red [MASK].")
    assert trainloom.load("lab/bert").fill("Red [MASK].") == expected
    index = folder / f"{single}.index.json"
    assert set(mock_hub.downloaded) == {
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        index.name,
        *shards,
    }

    (folder / shards[1]).unlink()
    mock_hub.push("model", "lab/bert", folder)
    for name in ("lab/bert", folder):
        with pytest.raises(TrainloomError, match=f"lacks {shards[1]}"):
            trainloom.load(name)
    index.write_text('{"weight_map": {"a": "../other.safetensors"}}')
    with pytest.raises(TrainloomError, match="files beside it"):
        pretrained.read_weights(folder)
    index.unlink()
    with pytest.raises(TrainloomError, match=f"lacks {shards[1]}"):
        pretrained.read_weights(folder)


def test_a_codec_is_its_shards_alone(mock_hub, tmp_path):
    config = {"model_type": "wavtokenizer", "codebook_size": 8, "sampling_rate": 24_000}
    make(folder := tmp_path / "codec", {"config.json": json.dumps(config)})
    safetensors.torch.save_file(
        {"a": torch.ones(1), "b": torch.ones(2)}, folder / "model.safetensors"
    )
    _, shards = shard(folder)
    mock_hub.push("model", "lab/codec", folder)
    (folder / "model_old.safetensors").unlink()
    assert PretrainedCodec.open("lab/codec") == PretrainedCodec.open(str(folder))
    assert "model_old.safetensors" not in mock_hub.downloaded
    (folder / shards[0]).unlink()
    with pytest.raises(TrainloomError, match=f"lacks {shards[0]}"):
        PretrainedCodec.open(str(folder))


@pytest.mark.parametrize("part", ["model", "."])
def test_a_trainloom_model_works_by_its_name(mock_hub, bert, prose, cli, tmp_path, part):
    commit = mock_hub.push("model", "lab/mine", bert / "run" / part)
    expected = cli("fill", bert / "run", "Red [MASK].")[0]
    assert cli("fill", "lab/mine", "Red [MASK].")[0] == expected
    assert trainloom.SavedModel.open(f"hf://lab/mine@{commit}").settings["recipe"] == "bert"
    assert open_tokenizer("lab/mine") == open_tokenizer(str(bert / "run"))
    run = tmp_path / "run"
    words = "train", "bert", prose, "--init", "lab/mine", "--steps", 1, "--out", run
    assert "tensors from --init" in cli(*words)[1]
    assert json.loads((run / "run.json").read_bytes())["hub"]["commits"] == {"lab/mine": commit}
    assert not any("checkpoints" in path for path in mock_hub.downloaded)


def test_an_unfinished_run_gives_its_newest_checkpoint(mock_hub, bert, cli, tmp_path):
    run = shutil.copytree(bert / "run", tmp_path / "run", ignore=shutil.ignore_patterns("model"))
    mock_hub.push("model", "lab/mine", run)
    assert "Using step 2" in cli("fill", "lab/mine", "Red [MASK].")[1]
    assert not any("step-00000001" in path for path in mock_hub.downloaded)
    first = "checkpoints/step-00000001"
    assert cli("fill", f"lab/mine/{first}", "[MASK]")[0] == cli("fill", run / first, "[MASK]")[0]
    mock_hub.push("model", "lab/notes", {"README.md": "# Notes"})
    assert "not a model of Trainloom's" in cli("fill", "lab/notes", "[MASK]", status=2)[1]


def test_a_judge_is_known_by_its_files_and_not_by_its_name(mock_hub, speaker):
    mock_hub.push("model", "lab/beats-whisper", speaker / "model")
    mock_hub.push("model", "lab/large-v3", {"config.json": '{"model_type": "whisper"}'})
    assert not is_whisper("lab/beats-whisper")
    assert is_whisper("lab/large-v3")


def test_a_speaker_encoder_by_its_name(mock_hub, pangrams, speaker, cli, tmp_path):
    expected = SpeakerEncoder.open(str(speaker), Reporter())
    mock_hub.push("model", "lab/run", speaker)
    torch.save(safetensors.torch.load(expected.content), tmp_path / "campplus.bin")
    mock_hub.push("model", "lab/file", {"campplus.bin": (tmp_path / "campplus.bin").read_bytes()})
    assert SpeakerEncoder.open("lab/file", Reporter()) == expected
    cli("prepare", "flow-tts", pangrams, "--preset", "tiny", "--speaker-encoder", "lab/run")
    assert "model/model.safetensors" in mock_hub.downloaded
