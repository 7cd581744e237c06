import pytest

from tests import toy


@pytest.fixture
def data(tmp_path):
    return toy.numbers(tmp_path / "numbers.txt")


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"
