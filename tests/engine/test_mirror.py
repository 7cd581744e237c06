"""`--checkpoint.mirror`: a new machine goes on from the mirror, whatever the store has done."""

import contextlib
import json
import shutil
import threading

import pytest

import trainloom
from tests import toy
from tests.engine.test_budget import Clock
from tests.processes import Command
from tests.s3 import CREDENTIALS
from tests.support import RecordingReporter, checkpoints, contents, make, metrics, run_fingerprint
from trainloom import Stopped, TrainloomError, training
from trainloom.engine.distributed.stop import Stop
from trainloom.engine.learner import Learner
from trainloom.engine.runs import mirror as mirror_module
from trainloom.engine.runs.mirror import Mirror
from trainloom.engine.runs.run import Run
from trainloom.recipes import plugins, registry
from trainloom.storage import files, remote

full = pytest.mark.full
FLAGS = {"checkpoint.every_steps": 3, "model.dropout": 0.1, "log.every_steps": 2}


@pytest.fixture(autouse=True)
def toy_recipe(monkeypatch):
    monkeypatch.setitem(registry.USER_RECIPES, "toy", plugins.import_spec("tests.toy"))


@pytest.fixture
def train(data, tmp_path):
    """Trains in the folder of that name, and returns the notes and warnings."""

    def train(name, mirror, stop_after=None, **flags):
        flags = {key.replace("__", "."): value for key, value in flags.items()}
        flags = {"train": [str(data)], **FLAGS, **flags}
        flags |= {"checkpoint.mirror": str(mirror)} if mirror else {}
        reporter, stop = RecordingReporter(), toy.StopAfter(stop_after) if stop_after else Stop()
        with pytest.raises(Stopped) if stop_after else contextlib.nullcontext():
            training.train("toy", flags, None, Run(tmp_path / name), reporter, stop)
        return reporter.text

    return train


@pytest.fixture
def unbroken(train, tmp_path):
    train("unbroken", None)
    return run_fingerprint(tmp_path / "unbroken")


@pytest.fixture
def drive(tmp_path):
    return tmp_path / "drive"


@pytest.fixture
def every_upload(monkeypatch):
    """No checkpoint is skipped, since each waits for its upload."""
    offer = Mirror.offer
    monkeypatch.setattr(Mirror, "offer", lambda self: (offer(self), self.finish(60)))


@pytest.fixture
def before_step(monkeypatch):
    """Maps a step to an action that comes before its update."""
    actions, update = {}, Learner.update

    def hooked(self, batch, *arguments):
        actions.pop(batch.step + 1, lambda: None)()
        return update(self, batch, *arguments)

    monkeypatch.setattr(Learner, "update", hooked)
    return actions


def snapshots(drive):
    return sorted(path.stem.removeprefix("step-000000") for path in drive.glob("snapshots/*"))


def manifest(drive, step):
    return drive / "snapshots" / f"step-{step:08d}.json"


def mirrored_tensors(drive, step):
    name = "tensors-00000.safetensors"
    entries = json.loads(manifest(drive, step).read_bytes())["files"]
    checksum = entries[f"checkpoints/step-{step:08d}/{name}"]["checksum"]
    return drive / "files" / f"{checksum}-{name}"


def by_name(folder):
    return {path.relative_to(folder).as_posix(): data for path, data in contents(folder).items()}


def flip(path):
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-9])


def test_a_new_machine_resumes_through_a_bad_connection(train, s3, unbroken, tmp_path):
    url, s3.proxy.page_size, s3.proxy.drops = f"{s3.url}/runs/a", 4, 2
    text = train("first", url, stop_after=7)
    s3.proxy.drops = 2
    text += train("second", url)
    assert "Restored step 7" in text
    assert "behind" not in text
    assert run_fingerprint(tmp_path / "second") == unbroken
    assert s3.proxy.count("GET", "continuation-token")

    uploads = s3.proxy.count("PUT")
    assert "finished already" in train("third", url)
    assert s3.proxy.count("PUT") == uploads
    second, third = by_name(tmp_path / "second"), by_name(tmp_path / "third")
    assert third.items() <= second.items()
    assert all(name.startswith("checkpoints/step-00000009") for name in second.keys() - third)
    stored = b"".join([text.encode(), *contents(tmp_path).values(), *s3.contents().values()])
    assert not any(secret.encode() in stored for secret in CREDENTIALS)


def test_the_best_checkpoint_and_small_files_come_along(train, drive, tmp_path, monkeypatch):
    monkeypatch.setattr(toy.Toy, "higher_is_better", True)  # so the first validation is the best
    flags = {"validation__every_steps": 2, "steps": 30, "validation__share": 0.3}
    train("first", None, stop_after=3, **flags)
    make(tmp_path / "first", {"notes ö.txt": "mine", ".env": "KEY=1", "big.bin": bytes(17 << 20)})
    train("first", drive, stop_after=20, **flags)
    train("second", drive, stop_after=1, **flags)
    best = checkpoints(tmp_path / "first")[0]
    assert best < 21
    assert checkpoints(tmp_path / "second") == [best, 23, 24]
    assert (tmp_path / "second" / "notes ö.txt").read_bytes() == b"mine"
    assert not {".env", "big.bin"} & by_name(tmp_path / "second").keys()


@pytest.mark.parametrize("damage", [flip, truncate, lambda path: path.unlink()])
@pytest.mark.parametrize("locate", [manifest, mirrored_tensors])
def test_a_damaged_or_half_uploaded_step_is_passed_over_and_repaired(
    train, drive, unbroken, every_upload, tmp_path, locate, damage
):
    train("first", drive, stop_after=9)
    assert snapshots(drive) == ["06", "09"]
    damage(locate(drive, 9))
    assert "Restored step 6" in train("second", drive, stop_after=3)
    assert "Restored step 9" in train("third", drive)
    assert run_fingerprint(tmp_path / "third") == unbroken


def test_a_torn_manifest_is_pruned(train, drive):
    train("first", drive, stop_after=2)
    manifest(drive, 4).write_bytes(b"{")
    assert "step-00000004.json is damaged" in train("second", drive, stop_after=1)
    assert snapshots(drive) == ["02", "03"]


def test_with_no_intact_step_nothing_is_changed(train, drive, every_upload, tmp_path):
    train("first", drive, stop_after=6)
    for step in 3, 6:
        flip(mirrored_tensors(drive, step))
    before = contents(drive)
    with pytest.raises(TrainloomError, match=r"No checkpoint in .* is intact"):
        train("second", drive)
    assert contents(drive) == before
    assert not (tmp_path / "second").exists()


def test_a_damaged_model_is_written_again(train, drive, unbroken, tmp_path):
    train("first", drive)
    flip(next(drive.glob("files/*-model.safetensors")))
    assert "Going on without model" in train("second", drive)
    assert "finished already" in train("third", drive)
    assert run_fingerprint(tmp_path / "third") == unbroken


def test_frozen_weights_go_up_once_and_old_steps_are_pruned(train, s3, every_upload):
    train("first", s3.url, stop_after=9, freeze="stem")
    assert s3.proxy.count("PUT", "-frozen-") == 1
    assert s3.proxy.count("PUT", "-tensors-") == 3
    assert sum("-tensors-" in key for key in s3.contents()) == 2
    writes = [request for request in s3.proxy.requests if request[0] in ("PUT", "DELETE")]
    first_delete = [method for method, _ in writes].index("DELETE")
    assert writes[first_delete - 1][1].endswith("snapshots/step-00000009.json")
    assert "Restored step 9" in train("second", s3.url, stop_after=1, freeze="stem")


def test_a_slow_upload_outlives_pruning_and_is_followed_by_the_newest(
    train, drive, before_step, unbroken, tmp_path, monkeypatch
):
    upload, began, released, sent = remote.upload, threading.Event(), threading.Event(), []

    def slow_upload(path, url):
        began.set()
        assert released.wait(60)
        upload(path, url)
        sent.append(url)

    def release():
        assert 3 not in checkpoints(tmp_path / "first")
        assert len(list((tmp_path / "first").glob(".tmp-*-mirror"))) == 2
        released.set()

    finish = Mirror.finish
    monkeypatch.setattr(remote, "upload", slow_upload)
    monkeypatch.setattr(Mirror, "finish", lambda self, seconds: (release(), finish(self, seconds)))
    before_step[4] = lambda: began.wait(60)
    assert "behind" not in train("first", drive, checkpoint__keep=1)
    assert snapshots(drive) == ["03", "12-model"]
    assert sum("snapshots/" in url for url in sent) == 2
    assert not list((tmp_path / "first").glob(".tmp-*"))
    monkeypatch.setattr(Mirror, "finish", finish)
    (drive / "snapshots" / "step-00000012-model.json").unlink()
    assert "Restored step 3" in train("second", drive)
    assert run_fingerprint(tmp_path / "second") == unbroken


def test_a_store_that_is_down_is_named_once_and_caught_up_with(
    train, s3, before_step, unbroken, tmp_path, monkeypatch
):
    monkeypatch.setattr(mirror_module, "RETRY_SECONDS", 0.01)
    failures, arrived = threading.Semaphore(0), threading.Event()

    def bring_back():
        for _ in range(12):  # three attempts
            assert failures.acquire(timeout=60)
        s3.proxy.down = lambda method, path: "snapshots/" in path and arrived.set()
        assert arrived.wait(60)  # with no new checkpoint to prompt it

    before_step[2] = lambda: setattr(s3.proxy, "down", lambda *_: not failures.release())
    before_step[8] = bring_back
    text = train("first", s3.url)
    assert (text.count("The mirror is behind"), text.count("caught up")) == (1, 1)
    assert "finished already" in train("second", s3.url)
    assert run_fingerprint(tmp_path / "second") == unbroken


def test_the_wait_for_a_hanging_store_is_bounded_and_the_same_command_uploads(
    train, s3, before_step, unbroken, tmp_path
):
    before_step[1] = s3.proxy.answering.clear
    text = train("first", s3.url, checkpoint__mirror_wait_seconds=0.05)
    assert "Step 12 is only in" in text
    assert "more --checkpoint.mirror-wait-seconds" in text
    assert run_fingerprint(tmp_path / "first") == unbroken
    s3.proxy.answering.set()
    assert "only in" not in train("first", None, checkpoint__mirror_wait_seconds=60)
    assert "finished already" in train("second", s3.url)


def test_a_fresh_start_while_the_store_is_down_spares_the_mirror(
    train, s3, before_step, unbroken, tmp_path
):
    train("first", s3.url, stop_after=10)
    before, s3.proxy.down = s3.contents(), True
    text = train("second", s3.url, stop_after=2)
    assert (text.count("Cannot reach"), text.count("Step 2 is only in")) == (1, 1)
    before_step[3] = s3.proxy.reset
    assert "is at step 10" in train("second", s3.url, stop_after=4)

    s3.proxy.down, before_step[1] = True, s3.proxy.reset
    assert "mirror of another run" in train("other", s3.url, seed=1)
    assert s3.contents() == before
    assert "Restored step 10" in train("second", s3.url)
    assert run_fingerprint(tmp_path / "second") == unbroken


@pytest.mark.parametrize("has_begun", [False, True])
@pytest.mark.parametrize("change", [{"optim__lr": 0.5}, {"schedule__name": "linear", "steps": 20}])
def test_the_mirror_of_another_run_is_refused(train, drive, tmp_path, change, has_begun):
    train("first", drive, stop_after=4)
    if has_begun:
        train("other", None, stop_after=9, **change)
    before = contents(tmp_path)
    with pytest.raises(TrainloomError, match="mirror of another run"):
        train("other", drive, **change)
    assert contents(tmp_path) == before


def test_other_data_makes_another_run(train, drive, data):
    train("first", drive, stop_after=4)
    toy.numbers(data, seed=1)
    train("other", None, stop_after=9)
    with pytest.raises(TrainloomError, match="its data differs"):
        train("other", drive)


def test_other_files_are_never_touched(train, drive, every_upload):
    make(drive, {"files/thesis.txt": "mine"})
    with pytest.raises(TrainloomError, match=r"holds other files \(files/thesis.txt\)"):
        train("first", drive)
    train("first", drive / "run", stop_after=3)
    make(drive / "run", {"files/thesis.txt": "mine", "snapshots/a.json": "mine"})
    train("first", drive / "run")
    assert list(contents(drive).values()).count(b"mine") == 3


def test_mistakes_are_named_before_step_one(train, s3, tmp_path):
    def refusal(mirror):
        with pytest.raises(TrainloomError) as caught:
            train("run", mirror)
        assert not (tmp_path / "run").exists()
        return str(caught.value)

    assert "hunter2" not in refusal("s3://key:hunter2@bucket/a")
    assert "does not exist" in refusal("s3://no-such-bucket/a")
    assert "lie in each other" in refusal(tmp_path / "run" / "copy")
    s3.proxy.refusal = 403, "InvalidAccessKeyId"
    assert "is denied" in refusal(s3.url)


def test_credentials_that_expire_stay_out_of_the_warning(train, s3, before_step):
    before_step[1] = lambda: setattr(s3.proxy, "refusal", (400, "ExpiredToken"))
    text = train("first", s3.url)
    assert text.count("The mirror is behind") == 1
    assert not any(secret in text for secret in CREDENTIALS)


def test_a_budget_is_not_timed_again(train, drive, tmp_path):
    assert "Timing a few steps" in train("first", drive, stop_after=1, budget="2s")
    assert "Timing a few steps" not in train("second", drive, stop_after=1, budget="2s")
    first, second = (Run(tmp_path / name).stored_settings() for name in ("first", "second"))
    assert first == second


def test_a_run_returns_to_its_machine_after_another_has_revised_its_budget(
    train, drive, tmp_path, monkeypatch
):
    clock, flags = Clock(monkeypatch), {"budget": "10m", "schedule__name": "cosine"}
    flags["checkpoint__every_steps"] = 1000
    train("first", drive, stop_after=3, **flags)
    clock.factor, clock.now = 1.5, 301
    train("second", drive, stop_after=60, **flags)
    assert len(Run(tmp_path / "second").stored_settings()["planned_steps"]) > 1
    train("first", drive, **flags)
    assert metrics(tmp_path / "first")[:30] == metrics(tmp_path / "second")[:30]


def test_an_extended_run_keeps_its_mirror(train, drive, tmp_path):
    train("whole", None, steps=18, validation__every_steps=6)
    train("first", drive, validation__every_steps=6)
    train("second", drive, stop_after=3, steps=18)
    assert "Restored step 15" in train("first", drive, steps=18)
    assert run_fingerprint(tmp_path / "first") == run_fingerprint(tmp_path / "whole")


def test_a_fork_needs_neither_its_parent_nor_its_parents_mirror(train, drive, tmp_path):
    train("parent", drive / "parent", stop_after=6)
    before, fork = contents(drive), {"parent": str(tmp_path / "parent"), "optim__lr": 0.001}
    train("whole", None, **fork)
    assert contents(drive) == before
    train("first", drive / "fork", stop_after=2, **fork)
    shutil.rmtree(tmp_path / "parent")
    train("second", drive / "fork", **fork)
    assert run_fingerprint(tmp_path / "second") == run_fingerprint(tmp_path / "whole")
    assert (tmp_path / "second" / "parent.json").exists()


@full
@pytest.mark.parametrize("local_steps", [0, 4])
def test_a_kill_at_any_rename_of_a_restore(train, drive, unbroken, tmp_path, local_steps):
    """An exception stands for the kill. It only removes the temporary folder besides."""
    train("first", drive, stop_after=9)
    publish = files.publish
    for count in range(100):
        name, renames = f"killed-{count}", []
        if local_steps:
            train(name, None, stop_after=local_steps)

        def dying(draft, path, name=name, renames=renames, count=count):
            if path.is_relative_to(tmp_path / name) and ".tmp-" not in str(path):
                if len(renames) == count:
                    raise KeyboardInterrupt
                renames.append(path)
            publish(draft, path)

        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(files, "publish", dying)
            train(name, drive)
        copy = shutil.copytree(drive, tmp_path / f"drive-{count}")
        text = train(name, copy)
        assert run_fingerprint(tmp_path / name) == unbroken
        if "Restored step 9" not in text:
            break
    assert count > 3


def test_python_and_a_config_file(data, drive, tmp_path):
    config = make(tmp_path, {"a.yaml": f"checkpoint:\n  mirror: {drive}\n"}) / "a.yaml"
    flags = {"steps": 2, "quiet": True}
    trainloom.train("toy", data, tmp_path / "first", checkpoint={"mirror": drive}, **flags)
    trainloom.train("toy", data, tmp_path / "second", config=config, **flags)
    assert metrics(tmp_path / "second") == metrics(tmp_path / "first")  # timings included
    assert by_name(tmp_path / "second" / "model") == by_name(tmp_path / "first" / "model")


@full
@pytest.mark.parametrize("layout", ["--processes 1", "--processes 2 --hardware.shard"])
def test_sigterm_and_sigkill_on_real_processes(data, s3, tmp_path, layout):
    def start(name, mirror=s3.url, fault=""):
        flags = f"--steps 60 --checkpoint.every-steps 4 --checkpoint.mirror {mirror} {layout}"
        return Command("toy", data, "--out", tmp_path / name, flags, fault=fault)

    def kill_at(method, part, name):
        held = threading.Event()

        def hold(sent, path):
            return sent == method and part in path and not held.set()

        s3.proxy.down, command = hold, start(name)
        command.wait_until(held.is_set)
        for process in command.alive():
            process.kill()
        s3.proxy.down = False
        return command.finish(-9, 1)

    start("whole", "none").finish()
    s3.proxy.delay_seconds, s3.proxy.page_size = 0.02, 5
    output = start("first", fault="0 step 7 SIGTERM").finish(75)
    assert any(key.endswith("step-00000007.json") for key in s3.contents())
    output += kill_at("GET", "-tensors-", "second")
    output += kill_at("PUT", "snapshots/", "second")
    output += (last := start("third").finish())
    assert last.count("Restored step 7 ") == 1
    assert run_fingerprint(tmp_path / "third") == run_fingerprint(tmp_path / "whole")
    assert "finished already" in start("fourth").finish()
    assert "Traceback" not in output
    assert not any(secret in output for secret in CREDENTIALS)


@full
def test_a_process_ends_although_its_upload_hangs(data, s3, run):
    s3.proxy.down = lambda method, path: method == "PUT" and s3.proxy.answering.clear()
    flags = f"--checkpoint.mirror {s3.url} --checkpoint.mirror-wait-seconds 1"
    output = Command("toy", data, "--out", run, flags).finish()
    assert "Step 12 is only in" in output
    assert "Traceback" not in output
