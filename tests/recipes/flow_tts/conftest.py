import pytest

from tests.support import train


@pytest.fixture(scope="session")
def voice(voices, tmp_path_factory):
    """A finished run that has learnt the two speakers of `voices` by name. Do not change it."""
    return train("flow-tts", voices, tmp_path_factory.mktemp("voice"), 400, "--model.text-depth", 2)
