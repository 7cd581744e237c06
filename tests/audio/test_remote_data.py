"""DATA in a bucket, on a real S3 server."""

import json
import shutil

import pytest

from tests.processes import Command
from tests.s3 import CREDENTIALS
from tests.shards import as_shar, as_webdataset
from tests.support import bytes_in, contents, distance, run_fingerprint, train
from trainloom.storage import remote
from trainloom.storage.hub import client
from trainloom.storage.remote_copy import local_copy

pytestmark = pytest.mark.usefixtures("cache")
BOUND = "--corpus.cache-gb=0.0001"  # a third of the corpus


@pytest.mark.parametrize("recipe", ["asr", "bert", "pi0"])
def test_a_folder_in_a_bucket_trains_as_on_the_disk(recipe, data, s3, tmp_path, cache, capsys):
    url = s3.put_folder(data, "my data")
    s3.proxy.page_size, s3.proxy.drops = 7, 2
    remote = train(recipe, url, tmp_path / "remote", 2)
    stderr = capsys.readouterr().err
    assert "Downloading" in stderr
    assert run_fingerprint(remote) == run_fingerprint(train(recipe, data, tmp_path / "local", 2))
    written = b"".join([stderr.encode(), *contents(remote).values(), *contents(cache).values()])
    assert not any(secret.encode() in written for secret in CREDENTIALS)


def test_the_copy_follows_the_bucket_and_serves_when_it_is_down(corpus, s3, cli, cache):
    def usable():
        s3.proxy.requests.clear()
        out, err = cli("check", "asr", f"{url}/metadata.csv", "--json")
        return json.loads(out)["usable"], s3.proxy.count("GET", "/corpus/"), err

    url = s3.put_folder(corpus, "corpus")
    assert [usable()[:2], usable()[:2]] == [(40, 41), (40, 0)]
    s3.delete("corpus/3.wav")
    s3.put({"corpus/4.wav": b"not audio"})
    assert usable()[:2] == (38, 1)
    next(cache.rglob("5.wav")).write_bytes(b"damaged")
    count, downloads, err = usable()
    assert (count, downloads, "5.wav is damaged" in err) == (38, 1, True)
    s3.proxy.down = True
    count, _, err = usable()
    assert (count, "Using the copy" in err) == (38, True)


@pytest.mark.parametrize("pack", [as_webdataset, as_shar])
def test_shards_larger_than_the_cache_train_to_the_same_bits(pack, corpus, s3, tmp_path, cache):
    url = s3.put_folder(shards := pack(corpus, tmp_path / "shards"), "shards")
    s3.proxy.drops, s3.proxy.delay_seconds = 3, 0.01
    bounded = train("asr", url, tmp_path / "bounded", 2, BOUND)
    assert bytes_in(cache / "clips", "*.bin") <= 100_000
    assert bytes_in(cache / "remote") < bytes_in(shards) / 50
    assert run_fingerprint(bounded) == run_fingerprint(train("asr", shards, tmp_path / "local", 2))


def test_prepared_shards_need_no_store_and_a_new_one_is_read_alone(corpus, s3, tmp_path, cli):
    url = s3.put_folder(as_webdataset(corpus, tmp_path / "shards"), "shards")
    held_back = s3.get("shards/shard-000000.tar")
    s3.delete("shards/shard-000000.tar")
    cli("prepare", "asr", url, "--preset=tiny")
    s3.put({"shards/shard-000000.tar": held_back})
    s3.proxy.requests.clear()
    cli("prepare", "asr", url, "--preset=tiny")
    assert s3.proxy.count("GET", ".tar") == s3.proxy.count("GET", "shard-000000.tar") > 0
    s3.proxy.down = True
    run = train("asr", url, tmp_path / "run", 1)
    assert "Cannot reach" in cli("eval", run, f"{url}/shard-000001.tar", status=2)[1]
    s3.proxy.down = False
    assert json.loads(cli("eval", run, f"{url}/shard-000001.tar", "--json")[0])["count"] == 15


def test_mistakes_in_a_url(s3, cli, tmp_path, trained):
    assert "does not exist, or is empty" in cli("check", "asr", f"{s3.url}/none", status=2)[1]
    for url in ("s3://key:hunter2@bucket/a.csv", f"{s3.url}/a.tar?X-Amz-Signature=hunter2"):
        for command in (("train", "asr", url, "--out", tmp_path / "run"), ("eval", trained, url)):
            err = cli(*command, status=2)[1]
            assert "in the environment" in err
            assert "hunter2" not in err
    assert not (tmp_path / "run").exists()


@pytest.mark.full
def test_a_streamed_run_resumes_exactly_and_splits_freely(corpus, s3, tmp_path, cache):
    url = s3.put_folder(as_webdataset(corpus, tmp_path / "shards"), "shards")
    flags = "--preset tiny --steps 8 --checkpoint.every-steps 2 --model.dropout 0"
    flags += " --hardware.precision fp32"

    def start(name, data, more="", fault=""):
        return Command("asr", data, "--out", tmp_path / name, flags, more, fault=fault)

    for fault in ("any preparing 20", "0 step 5"):
        start("killed", url, BOUND, f"{fault} SIGKILL").finish(-9)
    shutil.rmtree(cache)  # a new machine, with a smaller disk
    start("killed", url, "--corpus.cache-gb=0 --hardware.workers 2").finish()
    start("split", url, "--corpus.cache-gb=0 --processes 2 --batch.micro-size 2").finish()
    start("whole", corpus).finish()
    assert run_fingerprint(tmp_path / "killed") == run_fingerprint(tmp_path / "whole")
    assert distance(tmp_path / "split", tmp_path / "whole") < 1e-3


def test_shards_on_the_hub_are_streamed_by_url(corpus, mock_hub, tmp_path, cli, monkeypatch):
    commit = mock_hub.push("dataset", "ann/speech", as_webdataset(corpus, tmp_path / "shards"))
    url = "hf://datasets/ann/speech"
    streamed = train("asr", url, tmp_path / "streamed", 2, BOUND)
    assert commit in (streamed / "run.json").read_text("utf-8")
    assert run_fingerprint(streamed) == run_fingerprint(train("asr", corpus, tmp_path / "local", 2))
    cli("prepare", "asr", url, "--preset=tiny")
    assert not mock_hub.downloaded
    client.list_files.cache_clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert run_fingerprint(train("asr", url, tmp_path / "offline", 2)) == run_fingerprint(streamed)


def test_a_file_without_a_version_is_not_trusted(s3, monkeypatch):
    monkeypatch.setattr(remote, "_VERSION_KEYS", ())
    for content in (b"one", b"six"):
        s3.put({"a.txt": content})
        assert local_copy(f"{s3.url}/a.txt", lambda name: False).read_bytes() == content


def test_a_language_model_comes_from_shards_in_a_bucket(corpus, s3, tmp_path, cli, trained):
    url = s3.put_folder(as_webdataset(corpus, tmp_path / "shards"), "shards")
    for name, data in ("remote", url), ("local", corpus):
        cli("lm", data, "--out", tmp_path / f"{name}.arpa")
    assert (tmp_path / "remote.arpa").read_bytes() == (tmp_path / "local.arpa").read_bytes()
    heard = (
        cli("transcribe", trained, corpus / "0.wav", "--decode.lm", lm) for lm in (url, corpus)
    )
    assert next(heard)[0] == next(heard)[0]
