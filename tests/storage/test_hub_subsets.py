"""Which files of a data set on the Hub are read: one subset, and only its known splits."""

import json

import huggingface_hub
import pytest
import yaml

from trainloom.engine.data.prepare import Reader
from trainloom.errors import TrainloomError
from trainloom.recipes.asr.data import AsrReader
from trainloom.recipes.bert.data import BertReader
from trainloom.recipes.rwkv_tts.data import RwkvTtsReader


def card(**configs):
    """Each config is a glob, or a dict of globs by split."""
    listed = [
        {
            "config_name": name,
            "data_files": files
            if isinstance(files, str)
            else [{"split": split, "path": path} for split, path in files.items()],
        }
        for name, files in configs.items()
    ]
    return f"---\n{yaml.safe_dump({'configs': listed})}---\n# A data set\n"


@pytest.fixture
def push(mock_hub):
    def push_files(paths, readme="# A data set"):
        files = {path: path for path in paths.split()}
        mock_hub.push("dataset", "lab/a", {**files, ".gitattributes": "", "README.md": readme})

    return push_files


def chosen(reader, name="lab/a"):
    snapshot = reader.hub_snapshot(name)
    return set(map(snapshot.path_in_repository, snapshot.files))


def choices(reader, count=2):
    with pytest.raises(TrainloomError, match=f"{count} subsets") as refusal:
        reader.hub_snapshot("lab/a")
    return str(refusal.value).rpartition(": ")[2].removesuffix(".").split(", ")


@pytest.mark.parametrize(
    ("reader", "layout"),
    [
        (BertReader, "{}/train-00000-of-00001.parquet {}/test-00000-of-00001.parquet"),
        (BertReader, "data/{}/000/a.jsonl.gz data/{}/001/a.jsonl.gz"),
        (BertReader, "{}.txt"),
        (BertReader, "data/train.{}.jsonl data/test.{}.jsonl"),
        (AsrReader, "data/{}/train/0.parquet data/{}/test/0.parquet"),
        (AsrReader, "{}/shard-000000.tar"),
        (AsrReader, "audio/{}/train/0.tar audio/{}/dev/0.tar transcript/{}/train.tsv"),
        (AsrReader, "{}_books/metadata.csv {}_books/ann/1.wav {}_books/joe/1.wav"),
        (AsrReader, "{}/train/1.wav {}/train/1.txt {}/test/1.wav {}/test/1.txt"),
        (AsrReader, "{}/ann/1.flac {}/ann/1.txt"),
        (RwkvTtsReader, "{}/train.jsonl {}/validation.jsonl"),
    ],
)
def test_several_subsets_are_refused_and_each_choice_works(push, mock_hub, reader, layout):
    subsets = [layout.replace("{}", language) for language in ("ko", "mn")]
    push(" ".join(subsets))
    assert [chosen(reader, name) for name in choices(reader)] == [set(s.split()) for s in subsets]
    assert set(mock_hub.downloaded) <= {"README.md"}


@pytest.mark.parametrize(
    ("reader", "kept", "left_out"),
    [
        (BertReader, "train/a.jsonl test/a.jsonl", "other/a.txt invalidated/a.jsonl"),
        (BertReader, "data/train-00000-of-00001-ab12cd.parquet", "data/other-0-of-2-ef34.parquet"),
        (BertReader, "train.jsonl", "small/train.jsonl"),
        (BertReader, "Train.txt Bus.txt 2019/a.txt 2020/a.txt", ""),
        (AsrReader, "mn/train/0.parquet mn/dev/0.parquet", "mn/other/0.parquet"),
        (AsrReader, "train/metadata.csv train/1.wav", "other/metadata.csv other/1.mp3"),
        (AsrReader, "audio/train/0.tar text/train.tsv text/validated.tsv", "audio/other/0.tar"),
        (AsrReader, "train/metadata.csv test/metadata.csv wavs/1.wav", ""),
        (AsrReader, "metadata.csv ko/1.wav mn/1.wav", ""),
        (AsrReader, "ann/1.wav ann/1.txt joe/1.wav joe/1.txt", ""),
        (RwkvTtsReader, "train.jsonl test.jsonl", "invalidated.jsonl"),
    ],
)
def test_a_sibling_of_train_is_a_split_that_is_left_out_aloud(push, capsys, reader, kept, left_out):
    push(f"{kept} {left_out}")
    assert chosen(reader) == set(kept.split())
    assert ("Left out of lab/a" in capsys.readouterr().err) == bool(left_out)
    assert all(chosen(reader, f"lab/a/{file}") == {file} for file in left_out.split())


@pytest.mark.parametrize("reader", [BertReader, AsrReader])
def test_the_readme_names_the_subsets_and_their_splits(push, reader, capsys):
    splits = {"train": "data/x-[0-1].parquet", "test": "data/x-2.*", "noisy": "data/x-3.parquet"}
    readme = card(no=splits, news="**/y-*.parquet").replace("'no'", "no")
    push(
        " ".join(f"data/{name}.parquet" for name in ["x-0", "x-1", "x-2", "x-3", "y-0", "z"]),
        readme,
    )
    assert choices(reader) == ["lab/a/no", "lab/a/news"]
    assert chosen(reader, "lab/a/news") == {"data/y-0.parquet"}
    folder = reader.locate("lab/a/no")
    local = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.parquet"))
    assert local == ["test/data/x-2.parquet", "train/data/x-0.parquet", "train/data/x-1.parquet"]
    assert "split: noisy" in capsys.readouterr().err


def test_subsets_that_share_a_name_are_offered_with_their_folders(push):
    files = [
        f"{version}/train.{language}.txt" for version in ("a", "b") for language in ("ko", "mn")
    ]
    push(" ".join(files))
    assert [chosen(BertReader, name) for name in choices(BertReader, 4)] == [{f} for f in files]


def test_one_config_may_span_folders(push):
    push("news/a.jsonl books/a.jsonl stats.json", card(default="*/a.jsonl"))
    assert chosen(BertReader) == {"news/a.jsonl", "books/a.jsonl"}


@pytest.mark.parametrize("glob", ["audio/{}/*.wav", "text/{}/*.csv"])
def test_a_config_of_loose_audio_brings_its_other_half(push, glob):
    layout = "audio/{}/1.wav text/{}/metadata.csv"
    configs = {language: glob.format(language) for language in ("ko", "mn")}
    push(" ".join(layout.replace("{}", language) for language in configs), card(**configs))
    assert chosen(AsrReader, "lab/a/mn") == set(layout.replace("{}", "mn").split())


def test_loose_audio_that_only_the_readme_holds_out_is_not_trained_on(push, capsys):
    push("a/1.wav a/1.txt b/1.wav b/1.txt", card(default={"train": "a/*.wav", "test": "b/*.wav"}))
    assert chosen(AsrReader) == {"a/1.wav", "a/1.txt"}
    assert "b/1.wav" in capsys.readouterr().err


def test_a_malformed_readme_is_named(push, capsys):
    push("a.txt", "---\nconfigs: 3\n---\n")
    assert chosen(BertReader) == {"a.txt"}
    assert "README.md of lab/a are malformed" in capsys.readouterr().err


def test_what_else_the_cache_holds_is_not_read(push, cli):
    shards = "train-00000-of-00001-ab12cd", "test-00000-of-00001-fe98", "other-00000-of-00001-77aa"
    push(" ".join(f"data/{name}.txt" for name in shards))
    huggingface_hub.snapshot_download("lab/a", repo_type="dataset")
    stdout, stderr = cli("check", "bert", "lab/a", "--json")
    assert json.loads(stdout)["usable"] == 1
    assert f"Held out as test: data/{shards[1]}" in stderr


def test_a_users_recipe_chooses_its_own_files(push, mock_hub):
    class Images(Reader):
        @classmethod
        def hub_files(cls, name, files):
            return [file for file in files if "1" in file]

    push("cat/[1].png cat/2.png dog/1.png dog/1.txt", card(cat="cat/*", dog="dog/*"))
    assert (Images.locate("lab/a") / "cat/[1].png").read_text() == "cat/[1].png"
    assert sorted(mock_hub.downloaded) == ["cat/[1].png", "dog/1.png", "dog/1.txt"]
