import pytest

from tests.support import converge


@pytest.fixture(scope="session")
def talker(short_clips, tmp_path_factory):
    """A finished run that has memorised `short_clips`, with and without the speakers' names.

    At one mel frame a token, a clip has the same tokens in every epoch. Do not change the run.
    """
    flags = "--codec.size=32", "--codec.frames=1", "--loss.nameless=0.4", "--valid", short_clips
    return converge("rwkv-tts", short_clips, tmp_path_factory.mktemp("talker"), 100, *flags)
