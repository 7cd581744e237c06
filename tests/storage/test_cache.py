"""The cache's building blocks, and `trainloom cache`."""

import json
import pickle
import shutil
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.processes import Command
from tests.support import CACHING, bytes_in, make, run_fingerprint, train
from trainloom.storage import arrays, holds
from trainloom.storage.arrays import Arrays
from trainloom.storage.cache import entry
from trainloom.storage.pieces import Pieces, groups_of
from trainloom.storage.records import BLOCK_ROWS, Records

pytestmark = pytest.mark.usefixtures("cache")
_ANY_TEXT = st.text(st.characters(categories=["L", "Cs", "Cc", "P"]), max_size=5)
_VALUES = st.none() | st.integers(0, 2**64) | st.floats(allow_nan=False) | _ANY_TEXT


@given(st.lists(st.lists(_VALUES, max_size=3), max_size=5), st.integers(0, BLOCK_ROWS))
def test_records_give_back_their_rows(rows, copies):
    rows = [[number, *row] for number, row in enumerate(rows * copies)]
    in_memory = Records(rows)
    with tempfile.TemporaryDirectory() as folder:
        saved = Arrays.cached(Path(folder, "a"), lambda out: in_memory.save(out, "rows") or {})
        for records in (in_memory, pickle.loads(pickle.dumps(Records.stored(saved, "rows")))):
            assert repr(list(records)) == repr(rows)
            assert records[::-7] == rows[::-7]


@given(st.lists(st.lists(st.integers(0, 40), max_size=30), max_size=4))
def test_pieces_build_each_key_once_whatever_the_edits(listings):
    built, dtype = [], np.dtype([("key", np.uint64), ("square", np.uint64)])
    with tempfile.TemporaryDirectory() as folder:
        pieces = Pieces(Path(folder, "squares"), dtype)
        for keys in (np.array(keys, np.uint64) for keys in listings):

            def build(piece, rows, keys=keys):
                built.extend(keys[rows].tolist())
                return np.array([(0, key**2) for key in keys[rows]], dtype), {}

            found = pieces.find(keys)
            groups = groups_of(keys, found.piece_numbers < 0, range(0, 40, 4))
            for _ in range(2):  # as another process would, from the same start
                pieces.add(keys, found, groups, build)
            np.testing.assert_array_equal(pieces.find(keys).records["square"], keys**2)
    assert sorted(built) == sorted({key for keys in listings for key in keys})


def test_a_large_file_is_verified_again_once_it_is_written_to(monkeypatch, capsys):
    def numbers():
        return Arrays.cached(entry("text", 1), lambda out: out.add("a", np.arange(9)) or {})

    monkeypatch.setattr(arrays, "REREAD_BYTES", 0)
    path = [numbers(), numbers()][1].path
    with path.open("ab") as file:
        file.write(b"\0")
    assert numbers()["a"].tolist() == list(range(9))
    assert f"{path} is damaged" in capsys.readouterr().err


def listed(cli, *flags):
    record = json.loads(cli("cache", "--json", *flags)[0])
    return record, {row["data"]: row for row in record["data"]}


def test_it_lists_by_data_and_frees_only_its_own_files(corpus, prose, cache, cli):
    assert listed(cli)[0]["bytes"] == 0
    cli("prepare", "asr", corpus)
    cli("prepare", "bert", prose, "--preset=tiny")
    make(cache, {"unpacked/12345678901234567890.rows/row-1": "from an earlier version"})
    size = bytes_in(cache) - bytes_in(cache / "uses")
    make(cache, {"text/thesis.txt": "mine", "notes.txt": "mine"})
    record, rows = listed(cli)
    assert record["bytes"] == size == sum(row["bytes"] for row in rows.values())
    assert list(rows) == ["(other)", str(prose), str(corpus)]
    cli("prepare", "asr", corpus)
    assert cli("cache")[0].splitlines()[1].endswith(str(corpus))
    record, rows = listed(cli, "--clean")
    assert (record["freed"], record["bytes"], rows) == (size, 0, {})
    assert {path.name for path in cache.rglob("*") if path.is_file()} == {"thesis.txt", "notes.txt"}


@pytest.mark.parametrize("recipe", CACHING)
def test_cleaning_spares_all_that_a_live_command_uses(recipe, data, tmp_path, cache, cli):
    cli("prepare", recipe, data, "--preset=tiny")
    with holds.holding("live"):
        cli("prepare", recipe, data, "--preset=tiny")
        cli("cache", "--clean")
        assert listed(cli)[1]["live"]["in_use"]
        kept = set(cache.rglob("*.bin"))
        cli("prepare", recipe, data, "--preset=tiny")
        assert kept == set(cache.rglob("*.bin")) != set()
    assert listed(cli, "--clean")[0]["bytes"] == 0


@pytest.mark.full
def test_a_run_outlives_cleaning_and_a_killed_one_holds_nothing(corpus, tmp_path, cli):
    flags = "--preset tiny --steps 60 --hardware.workers 1 --log.every-steps 1"
    command = Command("asr", corpus, "--out", run := tmp_path / "run", flags)
    command.wait_until((run / "metrics.jsonl").exists)
    command.process.send_signal(signal.SIGSTOP)  # a suspended run is still a live one
    assert listed(cli, "--clean")[1][str(corpus)]["in_use"]
    command.process.send_signal(signal.SIGCONT)
    assert "damaged" not in command.finish()
    whole = train("asr", corpus, tmp_path / "whole", 60, "--log.every-steps=1")
    assert run_fingerprint(run) == run_fingerprint(whole)
    Command("asr", corpus, "--out", tmp_path / "b", flags, fault="0 step 2 SIGKILL").finish(-9)
    assert listed(cli, "--clean")[0]["bytes"] == 0


@pytest.mark.parametrize("recipe", CACHING)
def test_every_recipe_states_its_need_and_refuses_a_full_disk(
    recipe, data, cache, cli, monkeypatch
):
    usage = shutil.disk_usage(cache)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
        assert "has 1.0 kB free" in cli("prepare", recipe, data, "--preset=tiny", status=2)[1]
    stated = ["needs about" in cli("prepare", recipe, data, "--preset=tiny")[1] for _ in range(2)]
    assert stated == [True, False]
