import functools

import pytest

from tests.encoders import write_encoder


@pytest.fixture(scope="session")
def parent_of(tmp_path_factory):
    """A function from a model type to such an encoder. Do not change it."""
    return functools.cache(lambda kind: write_encoder(tmp_path_factory.mktemp(kind), kind))
