import pytest

from tests.robots import make_arm
from tests.support import train


@pytest.fixture(scope="session")
def arm(tmp_path_factory):
    return make_arm(tmp_path_factory.mktemp("arm"))


@pytest.fixture(scope="session")
def policy(arm, tmp_path_factory):
    """A finished run on `arm`. Do not change it."""
    return train("pi0", arm, tmp_path_factory.mktemp("policy"), 10, "--space.delta", "0:3")
