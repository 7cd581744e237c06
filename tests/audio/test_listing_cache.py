"""A cached listing is what reading the corpus again would give."""

import itertools
import os
import time

import pytest

from tests.fuzz import seeds
from tests.support import RecordingReporter, make, make_corpus, train
from trainloom.audio import listing
from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus import Corpus
from trainloom.errors import TrainloomError
from trainloom.storage import watch

pytestmark = pytest.mark.usefixtures("cache")


def cached(path, reporter):
    return listing.read_listing(path, CorpusConfig(), "test", reporter).parts["test"]


def afresh(path, reporter):
    return Corpus(path, CorpusConfig(), reporter).part_for("test")


def outcome(read, path):
    try:
        part = read(path, reporter := RecordingReporter())
    except TrainloomError as error:
        return str(error)
    return list(part.clips), list(part.skipped), reporter.text


def version(path):
    time.sleep(watch.TICK_SECONDS)
    return cached(path, RecordingReporter()).version


def other_layouts(root):
    files = {
        "vctk/wav48/p1/p1_1.wav": "",
        "vctk/txt/p1/p1_1.txt": "one",
        "beside/ann/1.wav": "",
        "beside/ann/1.txt": "one",
        "ids/metadata.csv": "first|one\nsecond|two\n",
        "ids/wavs/first.wav": "",
        "ids/wavs/second.flac": "",
        "voice/clips/a.mp3": "",
        "voice/test.tsv": "client_id\tpath\tsentence\nann\ta.mp3\tOne.\n",
        "voice/reported.tsv": "sentence\treason\nOne.\twrong\n",
    }
    make(root, files)


@pytest.mark.parametrize(
    "write",
    [seeds.tables, seeds.manifests, seeds.shards, seeds.kaldi, seeds.annotations, other_layouts],
)
def test_each_file_may_change_go_and_come_back(write, tmp_path, monkeypatch):
    """With no tick, nothing is read again merely for being new. Each change alters a status."""
    monkeypatch.setattr(watch, "TICK_SECONDS", 0)
    write(root := tmp_path / "corpora")
    ticks = itertools.count(1)
    for folder in sorted(root.iterdir()):
        assert outcome(cached, folder) == outcome(afresh, folder)
        for file in sorted(path for path in folder.rglob("*") if path.is_file()):
            content = file.read_bytes()
            for changed in (content.replace(b"one", b"seven") + b"\n", None, content):
                file.unlink() if changed is None else file.write_bytes(changed)
                os.utime(file.parent, (0, next(ticks)))
                assert outcome(cached, folder) == outcome(afresh, folder), file


def test_it_is_kept_until_a_file_is_written(tmp_path):
    folder = make_corpus(tmp_path / "corpus", 4)
    first = version(folder)
    train("asr", folder, folder / "runs" / "a", 1)
    make(folder, {"slurm-1.out": "log", ".DS_Store": ""})
    assert version(folder) == first
    status = (audio := folder / "0.wav").stat()
    audio.write_bytes(audio.read_bytes()[:-2] + b"\1\1")
    os.utime(audio, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert version(folder) != first or os.name == "nt"  # which has no time of last change


def test_a_listing_that_is_edited_while_it_is_read_is_not_kept(tmp_path, monkeypatch):
    folder, read = make_corpus(tmp_path / "corpus", 4), Corpus.part_for

    def read_then_edit(*arguments):
        part = read(*arguments)
        make(folder, {"metadata.csv": "file_name,text\n0.wav,ab\n"})
        return part

    with monkeypatch.context() as patch:
        patch.setattr(Corpus, "part_for", read_then_edit)
        version(folder)
    assert len(cached(folder, RecordingReporter()).clips) == 1


def test_new_code_reads_the_listing_again(corpus, monkeypatch):
    first = version(corpus)
    monkeypatch.setattr(listing, "source_digest", lambda: 0)
    assert version(corpus) != first


def test_training_looks_at_a_sample_of_very_many_files_and_then_at_all(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "SAMPLED_MEDIA", 64)
    rows = "".join(f"{number}.wav,a\n" for number in range(200))
    files = {f"{number}.wav": "" for number in range(200)}
    first = version(folder := make(tmp_path, files | {"metadata.csv": f"file,text\n{rows}"}))
    make(folder, {"70.wav": "changed"})
    with watch.deferring() as unchecked:
        assert version(folder) == first
    watch.check_in_background(unchecked, (warnings := []).append).join()
    (warning,) = warnings
    assert 70 - 64 < int(os.path.basename(warning.split(".wav,")[0])) <= 70
    with watch.deferring():
        second = version(folder)
        make(folder, dict.fromkeys(files, "all changed"))
        third = version(folder)
    assert len({first, second, third}) == 3
    make(folder, {"70.wav": "changed again"})
    assert version(folder) != third


def test_folders_that_appear_later_are_read(tmp_path):
    folder = make(tmp_path / "corpus", {"ann/1.wav": "", "ann/1.txt": "one"})
    (folder / "bo").symlink_to(tmp_path / "disk", target_is_directory=True)
    for count, added in enumerate([folder / "ann", tmp_path / "disk", folder / "take.log"], 1):
        make(added, {"1.wav": "", "1.txt": "one"})
        version(folder)
        assert len(cached(folder, RecordingReporter()).clips) == count
