"""The docs' commands, links and settings reference."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile

from benchmarks.common import peer_python, serving
from tests.support import make, make_corpus, tones, train
from tests.tone_recogniser import ALL_BUT_THE_HEAD
from trainloom.cli.parser import parse
from trainloom.recipes import registry
from trainloom.recipes.registry import BUILT_IN

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need a download or another toolkit's file, so their commands are only parsed.
NEEDS_DOWNLOAD = re.compile(
    r"(google-bert|FacebookAI|facebook|lerobot|openai)/|\.nemo|\.pth|published-|lerobot "
)


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text(encoding="utf-8"))


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    trainloom_lines = (line for line in lines if line.startswith("trainloom "))
    return [
        shlex.split(line, comments=True)[1:]
        for line in trainloom_lines
        if not re.search("RECIPE|--help", line)
    ]


def test_every_command_parses(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(registry, "USER_RECIPES", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert len([parse(words) for page in PAGES for words in commands(page)]) > 40


def test_every_link_leads_somewhere():
    for page in [*PAGES, ROOT / "benchmarks" / "README.md"]:
        for link in re.findall(r"\]\((?!https?:)(.*?)\)", page.read_text(encoding="utf-8")):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), (page, link)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
                slugs = [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles]
                assert anchor in slugs, (page, link)


def test_the_settings_reference_is_current():
    generated = runpy.run_path(str(ROOT / "docs" / "settings.py"))["page"]()
    assert generated == (ROOT / "docs" / "settings.md").read_text(encoding="utf-8"), (
        "run `make docs`"
    )


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, corpus, voices, prose, episodes, trained):
    """A folder with the data and the runs that the docs assume."""
    workspace = tmp_path_factory.mktemp("workspace")
    copies = {
        corpus: "my-corpus my-test-corpus my-data kazakh common-voice/mn untranscribed",
        make_corpus(workspace / ".other", 20, seed=1): "mbspeech",
        voices: "many-speakers",
        prose: "my-texts",
        episodes: "my-episodes my-test-episodes",
        ROOT / "examples": "examples",
        trained: "runs/base runs/tuned runs/mine",
    }
    for source, names in copies.items():
        for name in names.split():
            shutil.copytree(source, workspace / name)
    for name in ("interview.mp3", "chapter.mp3", "someone.wav"):
        soundfile.write(workspace / name, tones("ab c cab"), 16000)
    rows = "text\tlabel\n" + "".join(f"text {n}\t{n % 2}\n" for n in range(40))
    make(workspace, dict.fromkeys(("words.txt", "chapter.txt", "wikipedia.txt"), "ab c cab"))
    make(workspace, {"train.tsv": rows, "test.tsv": rows})
    topics = dict.fromkeys(("topics.csv", "test.csv", "new.csv"), rows.replace("\t", ","))
    conllu = "".join(f"1\tw{n}\t_\t{'XY'[n % 2]}" + "\t_" * 6 + "\n\n" for n in range(40))
    make(workspace, topics | {"train.conllu": conllu, "pairs.tsv": "a b\tc d\ne f\tg h\ni j\tk l"})
    train("asr", corpus, workspace / "runs/mongolian", 1, "--model.depth", 4)
    for recipe, data, name in [
        ("flow-tts", corpus, "voice"),
        ("bert", prose, "encoder"),
        ("pi0", episodes, "arm"),
    ]:
        train(recipe, data, workspace / "runs" / name, 2)
    return workspace


def shortened(words):
    """On `tiny` for two steps, with few episodes, and in the language of tones."""
    line = re.sub(r" --budget \S+| --log.wandb-project \S+", "", shlex.join(words))
    line = line.replace(" --preset few-episodes", "")  # which downloads an encoder
    words = shlex.split(re.sub(r"--episodes \d+", "", line))
    if words[0] == "train":
        if "--from" in words:
            return [*words, "--steps", 9]
        if words[1] in BUILT_IN and "--init" not in words:
            words += ["--preset", "tiny"]
        return [*words, "--steps", 2]
    if words[:2] == ["check", "classify"]:
        words += ["--preset", "tiny"]
    if words[0] == "speak":
        words[2] = "ab c"
    if words[0] in ("record", "rollout"):
        words += ["--episodes", 4]
    return words


@pytest.mark.full
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda p: p.name)
def test_the_commands_run(page, workspace, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "workspace"))
    monkeypatch.setattr(registry, "USER_RECIPES", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "topics", raising=False)
    for words in commands(page):
        if NEEDS_DOWNLOAD.search(shlex.join(words)):
            if words[0] == "train" and words[1] in ("whisper", "bert"):  # later commands use it
                shutil.rmtree(words[words.index("--out") + 1], ignore_errors=True)
                train(words[1], words[2], Path(words[words.index("--out") + 1]), 1)
            continue
        if words[0] == "serve":
            with serving(*words[1:]) as server:
                assert server.address.startswith("127.0.0.1:")
            continue
        if words[0] == "train":
            shutil.rmtree(words[words.index("--out") + 1], ignore_errors=True)
        assert cli(*shortened(words))[0]
    sys.modules.pop("topics", None)


@pytest.mark.full
def test_the_python_example_runs(workspace, tmp_path):
    code = blocks(ROOT / "docs" / "python.md", "python")[0].replace("runs/mine", str(tmp_path))
    fine_tuning = f'init="runs/base", freeze="{ALL_BUT_THE_HEAD}", steps=2'
    code = code.replace('budget="10m"', fine_tuning)
    assert subprocess.check_output([sys.executable, "-c", code], cwd=workspace) == b"ab c cab\n"


@pytest.mark.full
def test_the_colab_notebook_runs_and_resumes_on_another_machine(corpus, tmp_path):
    """In a Jupyter kernel. Nothing is mounted or installed, and a tiny model trains."""
    drive = tmp_path / "My Drive"
    shutil.copytree(corpus, drive / "my-corpus")
    soundfile.write(drive / "interview.mp3", tones("ab c"), 16000)
    notebook = json.loads((ROOT / "examples" / "colab.ipynb").read_bytes())
    mount, settings, install, *_ = (x for x in notebook["cells"] if x["cell_type"] == "code")
    mount["source"] = install["source"] = ""
    settings["source"] += [f"\nDRIVE, SETTINGS = {str(drive)!r}, '--preset tiny --steps 2'"]
    python = peer_python("nbclient", "ipykernel")
    folders = Path(sys.executable).parent, python.parent, os.environ["PATH"]
    env = os.environ | {"PATH": os.pathsep.join(map(str, folders))}
    for machine in ("first", "second"):
        folder = make(tmp_path / machine, {"a.ipynb": json.dumps(notebook)})
        execute = python.with_name("jupyter-execute"), "--inplace", "a.ipynb"
        subprocess.run(execute, check=True, cwd=folder, env=env)
        output = (folder / "a.ipynb").read_text(encoding="utf-8")
        assert "error:" not in output
        assert 'class=\\"verdict' in output
        assert ("finished already" in output) == (machine == "second")
    assert (drive / "model" / "model.safetensors").exists()
