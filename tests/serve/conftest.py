import shutil

import pytest

from benchmarks.common import serving
from tests.serve.names import KEY
from tests.support import train


@pytest.fixture(scope="session")
def served(trained, voices, prose, tmp_path_factory):
    """A folder with the runs `ears` (asr), `mouth` (flow-tts) and `mind` (bert)."""
    folder = tmp_path_factory.mktemp("served")
    shutil.copytree(trained, folder / "ears")
    train("flow-tts", voices, folder / "mouth", 2)
    train("bert", prose, folder / "mind", 2)
    return folder


@pytest.fixture(scope="session")
def site(served):
    with serving(served / "ears", served / "mouth" / "model", served / "mind", key=KEY) as server:
        yield f"http://{server.address}"


@pytest.fixture(scope="session")
def served_texts(labelled, tagged, pairs, tmp_path_factory):
    """A folder with the runs `classify`, `tag` and `embed`."""
    folder = tmp_path_factory.mktemp("served_texts")
    for recipe, data in {"classify": labelled, "tag": tagged, "embed": pairs}.items():
        train(recipe, data, folder / recipe, 2)
    return folder


@pytest.fixture(scope="session")
def text_site(served_texts):
    with serving(*served_texts.iterdir(), key=KEY) as server:
        yield f"http://{server.address}"
