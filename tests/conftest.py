import os

import pytest
import soundfile
import torch
from hypothesis import settings

from tests import encoders, support, tone_recogniser
from tests.mock_hub import MockHub
from tests.s3 import s3, s3_server  # noqa: F401 (fixtures)
from tests.support import make_corpus, make_prose, make_voices
from trainloom.cli.main import main
from trainloom.recipes.registry import BUILT_IN
from trainloom.storage import messages
from trainloom.storage.hub import pins

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--train-seed", type=int, help="the seed of the tests' training runs")
    parser.addoption("--train-precision", choices=["fp32", "bf16"], help="and their precision")


def pytest_configure(config):
    for option, setting in {"train_seed": "seed", "train_precision": "hardware.precision"}.items():
        if (value := config.getoption(option)) is not None:
            support.TRAIN_OVERRIDES[setting] = value


def pytest_terminal_summary(terminalreporter):
    """With --train-seed, show how far each score was from its limit."""
    if "seed" in support.TRAIN_OVERRIDES:
        for outcome in ("passed", "failed"):
            for report in terminalreporter.getreports(outcome):
                for name, score in report.user_properties:
                    terminalreporter.line(f"{report.head_line}: {name} {score}")


@pytest.fixture
def check_score(request):
    """Assert that a score of a trained model is below or above a limit, and record both."""
    assert request.node.get_closest_marker("learns"), "mark this test with `learns`"

    def check(name, score, *, below=None, above=None):
        limit = f"< {below:.3g}" if above is None else f"> {above:.3g}"
        request.node.user_properties.append((name, f"{score:.3f} {limit}"))
        assert score < below if above is None else score > above, f"{name} {score} is not {limit}"

    return check


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """A separate cache, and one thread, since two test processes share the machine."""
    os.environ["TRAINLOOM_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """An empty cache."""
    monkeypatch.setenv("TRAINLOOM_CACHE", str(folder := tmp_path_factory.mktemp("empty")))
    return folder


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return make_corpus(tmp_path_factory.mktemp("corpus"), 40)


@pytest.fixture(scope="session")
def trained(corpus, tmp_path_factory):
    """A finished asr run that transcribes `tones` by construction. Do not change it."""
    return tone_recogniser.make_run(corpus, tmp_path_factory.mktemp("trained"))


@pytest.fixture(scope="session")
def voices(tmp_path_factory):
    return make_voices(tmp_path_factory.mktemp("voices"), 30)


@pytest.fixture(scope="session")
def pangrams(tmp_path_factory):
    """Two speakers. Each clip has every tone once, so its spectrum depends only on the speaker."""
    texts = "ab cö", "ba öc", "c aöb", "öbc a", "bö ac", "a cbö", "cöa b", "öa bc"
    return support.record_voices(tmp_path_factory.mktemp("pangrams"), texts)


@pytest.fixture(scope="session")
def short_clips(tmp_path_factory):
    """Two speakers, and so few and short texts that a language model memorises their tokens."""
    texts = "a", "b", "ab", "cö", "öa", "a b"
    return support.record_words(tmp_path_factory.mktemp("short_clips"), texts)


@pytest.fixture(scope="session")
def encoder(pangrams, tmp_path_factory):
    """A finished speaker run that has learnt `pangrams`. Do not change it."""
    # The loss is down in ten steps, but the running statistics of BatchNorm need about fifty.
    return support.converge("speaker", pangrams, tmp_path_factory.mktemp("encoder"), 60)


@pytest.fixture(scope="session")
def two_documents(tmp_path_factory):
    """Each repeats one sentence, so a pair is consecutive exactly if its two sentences match."""
    lines = [" ".join([sentence] * 60) for sentence in support.RHYMES[:2]]
    return support.make(tmp_path_factory.mktemp("documents"), {"a.txt": "\n".join(lines)})


@pytest.fixture(scope="session")
def prose(tmp_path_factory):
    return make_prose(tmp_path_factory.mktemp("prose"))


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    return encoders.make_labelled(tmp_path_factory.mktemp("labelled"))


@pytest.fixture(scope="session")
def tagged(tmp_path_factory):
    return encoders.make_tagged(tmp_path_factory.mktemp("tagged"))


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    return encoders.make_pairs(tmp_path_factory.mktemp("pairs"))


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
    """A function from a recipe's name to data that it can train on."""
    names = {"asr": "corpus", "bert": "prose", "pi0": "episodes"}
    names |= {"classify": "labelled", "tag": "tagged", "embed": "pairs"}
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
def mock_hub(tmp_path_factory, monkeypatch):
    """An empty Hub and empty caches, for this process and those that it starts."""
    from huggingface_hub import constants, hf_api

    hub, home = MockHub(), tmp_path_factory.mktemp("home")
    hub.cache = home / "hub"
    variables = {"HF_ENDPOINT": hub.url, "HF_HOME": home, "HF_HUB_CACHE": hub.cache}
    for name, value in {**variables, "TRAINLOOM_CACHE": home / "trainloom"}.items():
        monkeypatch.setenv(name, str(value))
    # The client has read its environment when it was imported.
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(hf_api.api, "endpoint", hub.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(hub.cache))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    pins.begin(pins.Pins())
    messages.warn_once.cache_clear()
    yield hub
    hub.stop()
    pins.begin(pins.Pins())


@pytest.fixture
def speak(cli, tmp_path):
    """The samples and the stderr of `trainloom speak`."""

    def run(model, text, *flags):
        stderr = cli("speak", model, text, "--out", tmp_path / "a.wav", *flags)[1]
        return soundfile.read(tmp_path / "a.wav")[0], stderr

    return run


@pytest.fixture(params=["cpu", "cuda", "mps"])
def device(request):
    if not torch.get_device_module(request.param).is_available():
        pytest.skip(f"no {request.param} device")
    return torch.device(request.param)
