import os

import pytest
import soundfile
import torch
from hypothesis import settings

from tests.support import make_corpus, make_prose, make_voices, train
from trainloom.cli.main import main
from trainloom.recipes.registry import BUILT_IN

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """A cache of its own, and one thread, since two test processes share the machine."""
    os.environ["TRAINLOOM_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return make_corpus(tmp_path_factory.mktemp("corpus"), 40)


@pytest.fixture(scope="session")
def trained(corpus, tmp_path_factory):
    """A finished asr run that has learnt `corpus`. Do not change it."""
    run = tmp_path_factory.mktemp("trained") / "run"
    return train("asr", corpus, run, 250, "--optim.ema-decay", 0.9)


@pytest.fixture(scope="session")
def voices(tmp_path_factory):
    return make_voices(tmp_path_factory.mktemp("voices"), 30)


@pytest.fixture(scope="session")
def encoder(voices, tmp_path_factory):
    """A finished speaker run that has learnt `voices`. Do not change it."""
    return train("speaker", voices, tmp_path_factory.mktemp("encoder"), 250)


@pytest.fixture(scope="session")
def prose(tmp_path_factory):
    return make_prose(tmp_path_factory.mktemp("prose"))


@pytest.fixture(scope="session")
def episodes(tmp_path_factory):
    """Six episodes of the blocks simulator. Do not change them."""
    folder = tmp_path_factory.mktemp("episodes") / "blocks"
    assert main(["record", "blocks", "--out", str(folder), "--episodes", "6"]) == 0
    return folder


@pytest.fixture(params=BUILT_IN)
def recipe(request):
    return request.param


@pytest.fixture
def data_for(request):
    """Gives what a recipe can train on."""
    names = {"asr": "corpus", "bert": "prose", "pi0": "episodes"}
    return lambda recipe: request.getfixturevalue(names.get(recipe, "voices"))


@pytest.fixture
def data(recipe, data_for):
    return data_for(recipe)


@pytest.fixture
def cli(capsys):
    """Run a command in this process, check its status, and return (stdout, stderr)."""

    def run(*words, status=0):
        capsys.readouterr()
        got = main(list(map(str, words)))
        out, err = capsys.readouterr()
        assert got == status, err
        return out, err

    return run


@pytest.fixture
def speak(cli, tmp_path):
    """The samples and the stderr of `trainloom speak`."""

    def run(model, text, *flags):
        said = cli("speak", model, text, "--out", tmp_path / "a.wav", *flags)[1]
        return soundfile.read(tmp_path / "a.wav")[0], said

    return run


@pytest.fixture(params=["cpu", "cuda", "mps"])
def device(request):
    if not torch.get_device_module(request.param).is_available():
        pytest.skip(f"no {request.param} device")
    return torch.device(request.param)
