import pytest

from tests.support import train


@pytest.fixture(scope="session")
def bert(prose, tmp_path_factory):
    """A finished run that has learnt `prose`. Do not change it."""
    return train("bert", prose, tmp_path_factory.mktemp("bert") / "run", 100)
