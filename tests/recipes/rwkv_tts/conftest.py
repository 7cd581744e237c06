import pytest

from tests.support import make_voices, train


@pytest.fixture(scope="session")
def talker(tmp_path_factory):
    """A finished run with the two speakers of `voices`, and more texts. Do not change it."""
    flags = "--codec.size=48", "--schedule.name=linear", "--batch.size=24", "--loss.nameless=0.4"
    voices = make_voices(tmp_path_factory.mktemp("texts"), 250)
    return train("rwkv-tts", voices, tmp_path_factory.mktemp("talker"), 300, *flags)
