import pytest

from trainloom.audio import clip_pieces, encoding
from trainloom.audio.decode import read_audio


@pytest.fixture
def decoded(monkeypatch):
    """The files that this process decodes for the cache, whose pieces have eight clips."""
    paths = []
    monkeypatch.setattr(clip_pieces, "PIECE_CLIPS", 8)
    monkeypatch.setattr(encoding, "read_audio", lambda *a: paths.append(a[0]) or read_audio(*a))
    return paths
