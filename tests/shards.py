"""A corpus of loose files, packed as WebDataset's shards or as Lhotse Shar."""

import gzip
import io
import json
import tarfile

import soundfile

from tests.support import listing


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            content = content if isinstance(content, bytes) else content.encode()
            (header := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return path


def _in_shards(corpus, size):
    rows = list(listing(corpus).items())
    return enumerate(rows[first : first + size] for first in range(0, len(rows), size))


def as_webdataset(corpus, folder, size=15, suffix=".tar"):
    for number, rows in _in_shards(corpus, size):
        members = {}
        for audio, text in rows:
            members |= {audio.name: audio.read_bytes(), f"{audio.stem}.txt": text}
        write_tar(folder / f"shard-{number:06d}{suffix}", members)
    return folder


def shar_cut(name, seconds, *supervisions):
    """Each supervision is (start, duration, text)."""
    source = {"type": "shar", "channels": [0], "source": ""}
    return {
        "id": name,
        "start": 0,
        "duration": seconds,
        "channel": 0,
        "supervisions": [
            {"id": name, "start": start, "duration": duration, "channel": 0, "text": text}
            for start, duration, text in supervisions
        ],
        "recording": {"id": name, "sources": [source], "duration": seconds},
        "type": "MonoCut",
    }


def write_shar(folder, number, cuts, members):
    write_tar(folder / f"recording.{number:06d}.tar", members)
    lines = "".join(json.dumps(cut) + "\n" for cut in cuts)
    (folder / f"cuts.{number:06d}.jsonl.gz").write_bytes(gzip.compress(lines.encode()))


def as_shar(corpus, folder, size=15):
    for number, rows in _in_shards(corpus, size):
        cuts, members = [], {}
        for audio, text in rows:
            seconds = soundfile.info(audio).duration
            cuts.append(shar_cut(audio.stem, seconds, (0, seconds, text)))
            members |= {audio.name: audio.read_bytes(), f"{audio.stem}.json": "{}"}
        write_shar(folder, number, cuts, members)
    return folder
