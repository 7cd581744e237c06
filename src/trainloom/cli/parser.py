"""The commands and their flags. Nothing here imports torch, so `--help` is quick."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from trainloom import recipes
from trainloom.cli.arguments import Parser, between, count, episodes, seed, share
from trainloom.engine.config import settings
from trainloom.engine.config.schema import Config
from trainloom.errors import TrainloomError, suggest
from trainloom.version import __version__

_OWN_ARGUMENTS = ("recipe", "train", "valid")
_MODEL_HELP = "a run folder, its model/ or a checkpoint; or another toolkit's model"
_ENV_HELP = "blocks, metaworld, or the latter with its tasks, as metaworld:reach,push"
_HARDWARE = ("hardware.device", "hardware.threads")
_SCORING = ("validation.batch_size", *_HARDWARE)
_WITHOUT_MODEL = ("average", "lm", "record", "report", "serve")


class Command(NamedTuple):
    handler: str  # its module here, and its function
    about: str
    settings: tuple[str, ...] = ()  # that it takes for any recipe


COMMANDS = {
    "demo": Command("commands.demo", "Train a model on made-up data, to see how it all works."),
    "check": Command("training.check", "Report on a data set, and name what is wrong with it."),
    "train": Command("training.train", "Train a model, or go on with a run that was stopped."),
    "prepare": Command(
        "training.prepare", "Do the data work of `train` ahead of time. Needs no GPU."
    ),
    "eval": Command("models.score", "Score a model on a data set.", _SCORING),
    "average": Command(
        "models.average", "Make one model from the mean of a run's checkpoints.", _SCORING
    ),
    "export": Command("models.export", "Write a model in another format."),
    "transcribe": Command(
        "speech.transcribe",
        "Write down what is said in recordings, as text or subtitles.",
        _HARDWARE,
    ),
    "segment": Command(
        "speech.segment",
        "Cut a long recording, and its text, into a corpus of sentences.",
        _HARDWARE,
    ),
    "speak": Command("voice.speak", "Read a text aloud, into an audio file.", _HARDWARE),
    "fill": Command("models.fill", "Guess the words that [MASK] hides in a text.", _HARDWARE),
    "record": Command(
        "robot.record", "Record a simulated robot's scripted expert as a LeRobot data set."
    ),
    "rollout": Command(
        "robot.rollout", "Let a policy drive a simulated robot, and count its successes.", _HARDWARE
    ),
    "report": Command(
        "training.report", "Write a page with the curves and samples of a run, or compare several."
    ),
    "serve": Command(
        "serving.serve", "Serve models to a browser, to OpenAI's clients and to robots.", _HARDWARE
    ),
    "lm": Command("lm.lm", "Build a word n-gram model for --decode.lm."),
}


def parse(words: Sequence[str]) -> argparse.Namespace:
    name, rest = (words[0], words[1:]) if words else ("--help", [])
    if name in ("-h", "--help", "--version"):
        print(f"trainloom {__version__}" if name == "--version" else _overview())
        raise SystemExit(0)
    if name not in COMMANDS:
        raise TrainloomError(f"There is no command {name}. {suggest(name, COMMANDS)}")
    parser = _training(name, rest) if name in ("train", "prepare", "check") else _using(name)
    args = parser.parse(rest)
    args.command = name
    if getattr(args, "recipe", None):
        args.recipe = recipes.admit(args.recipe)
    return args


def _overview() -> str:
    return "\n".join(
        [
            "usage: trainloom COMMAND ...\n",
            "Train your own models with one command that you can kill at any moment.\n",
            "commands:",
            *(f"  {name:<12}{own.about}" for name, own in COMMANDS.items()),
            "\nrecipes:",
            *(f"  {name:<12}{about}" for name, about in recipes.NAMES.items()),
            "\n`trainloom train RECIPE --help` lists a recipe's settings.",
        ]
    )


def _training(name: str, words: Sequence[str]) -> Parser:
    out = "--out RUN" if name == "train" else "[--out RUN]"
    parser = Parser(
        name, COMMANDS[name].about, f"%(prog)s RECIPE DATA... {out} [--SECTION.KEY VALUE]..."
    )
    parser.add_argument("recipe", metavar="RECIPE", help=", ".join([*recipes.NAMES, "or FILE.py"]))
    parser.add_argument("data", metavar="DATA", nargs="+", help="a folder, a listing or a Hub name")
    parser.add_argument(
        "--out", metavar="RUN", type=Path, required=name == "train", help="run folder"
    )
    parser.add_argument(
        "--valid", metavar="DATA", action="append", help="validation data; else some is held out"
    )
    parser.add_argument(
        "--processes", metavar="N", type=count, default=1, help="ranks to start on this machine"
    )
    if name == "check":
        parser.add_argument("--model", help="rank the transcripts by this model's doubt")
    parser.add_argument("--config", metavar="FILE", type=Path, help="YAML settings; flags win")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    positional = words[:1] if words and not words[0].startswith("-") else []
    if named := positional or [word for word in words if word in recipes.NAMES]:
        presets = recipes.presets(recipes.admit(named[0]))
        keys = [key for key in settings.values(presets["small"]) if key not in _OWN_ARGUMENTS]
        parser.add_settings(presets["small"], keys)
        parser.epilog = f"Presets: {', '.join(presets)}. Values in brackets are those of small."
    else:
        parser.epilog = "Name a recipe before --help to list its settings."
    return parser


def _using(name: str) -> Parser:
    parser = Parser(name, COMMANDS[name].about)
    add = parser.add_argument
    if name == "demo":
        add("recipe", metavar="RECIPE", nargs="?", default="asr", help="[asr]")
        add("--out", metavar="DIR", type=Path, help="[runs/demo-RECIPE]")
        add("--budget", help="time to train for [60s, or 5m for pi0]")
        return parser
    if name not in _WITHOUT_MODEL:
        add("model", metavar="MODEL", help=_MODEL_HELP)
    match name:
        case "eval":
            add("data", metavar="DATA", help="data with the right answers")
            add("--judge", metavar="MODEL", help="for a voice: an asr model or Whisper, to hear it")
            add("--language", metavar="CODE", help="for a Whisper judge, which else guesses it")
            add("--speaker-encoder", metavar="PATH", help="for the judge [the voice's own]")
            add(
                "--out", metavar="DIR", type=Path, help="for a robot policy: a new folder for plots"
            )
        case "record":
            add("env", metavar="ENV", help=_ENV_HELP)
            add("--out", metavar="DIR", type=Path, required=True, help="a new folder")
            add("--episodes", metavar="N", type=episodes, default=100, help="[100]")
        case "rollout":
            add("--env", metavar="NAME", help=f"{_ENV_HELP} [what the model learnt]")
            add("--episodes", metavar="N", type=episodes, default=100, help="[100]")
            add("--shuffle", action="store_true", help="give each scene another one's instruction")
            add("--video", metavar="FILE", type=Path, help="an .mp4 of the first ten episodes")
        case "report":
            add("runs", metavar="RUN", type=Path, nargs="+", help="run folders, finished or not")
            add("--out", metavar="FILE", type=Path, help="[report.html, in the run if only one]")
        case "serve":
            add("models", metavar="MODEL", nargs="+", help=_MODEL_HELP)
            add("--host", metavar="ADDRESS", default="127.0.0.1", help="to listen on [127.0.0.1]")
            add("--port", metavar="N", type=between(0, 65_535), default=8000, help="[8000]")
        case "speak":
            add("text", metavar="TEXT", help="the words, a text file, or - for stdin")
            add("--out", metavar="FILE", type=Path, required=True, help="a .wav or .flac")
            add("--speaker", metavar="NAME", help="one that the model has learnt [its first]")
            add("--voice", metavar="AUDIO", type=Path, help="a recording of the voice to take")
            add("--voice-text", metavar="TEXT", help="what is said in it, for rwkv-tts")
        case "fill":
            add("text", metavar="TEXT", help="with [MASK] in place of one token or more")
            add("--top", metavar="N", type=count, default=5, help="guesses for each mask [5]")
        case "average":
            add(
                "checkpoints",
                metavar="RUN",
                type=Path,
                nargs="+",
                help="or some of its checkpoints",
            )
            add("--out", metavar="DIR", type=Path, required=True, help="a new model folder")
            add("--last", metavar="N", type=count, help="take only the newest N")
            add("--data", action="append", help="for batch statistics, if the run's has moved")
        case "export":
            add(
                "--format",
                metavar="NAME",
                required=True,
                help="lerobot, onnx, rwkv or transformers",
            )
            add("--out", metavar="PATH", type=Path, required=True, help="a file or a folder")
        case "transcribe":
            add("audio", metavar="AUDIO", type=Path, nargs="+", help="files or folders")
            add("--format", choices=("text", "json", "srt", "vtt"), help="[text, or as --out ends]")
            add("--out", metavar="PATH", type=Path, help="a folder, or a file for one recording")
        case "segment":
            add("audio", metavar="AUDIO", type=Path, help="a recording")
            add("text", metavar="TEXT", type=Path, nargs="?", help="without it, text is drafted")
            add("--out", metavar="DIR", type=Path, required=True, help="a new folder")
            add("--min-score", metavar="X", type=share, default=0.7, help="of letters heard [0.7]")
            add("--language", metavar="CODE", default="en", help="for its abbreviations [en]")
        case "lm":
            add("text", metavar="TEXT", type=Path, nargs="+", help="text files, or corpora")
            add("--out", metavar="FILE", type=Path, required=True, help="an .arpa or .arpa.gz")
            add("--order", type=int, choices=range(1, 7), default=3, help="[3]")
    if name in ("speak", "record", "rollout", "serve"):
        add("--seed", metavar="N", type=seed, default=0, help="[0]")
    if name in ("eval", "average", "export"):
        add("--recipe", metavar="FILE.py", help="for a model of your own recipe")
    if name in ("serve", "export"):
        add("--robot", metavar="TYPE", help="for a policy that has learnt several")
    add("--json", action="store_true", help="print the result as one JSON object")
    parser.add_settings(Config(), COMMANDS[name].settings)
    _add_recipes_settings(parser, name)
    return parser


def _add_recipes_settings(parser: Parser, command: str) -> None:
    """Each under the names of the recipes that have it, with the first one's value."""
    owners = defaultdict(list)
    for recipe in recipes.NAMES:
        for key in recipes.part(recipe, "config").COMMAND_SETTINGS.get(command, ()):
            owners[key].append(recipe)
    for names in dict.fromkeys(map(tuple, owners.values())):
        keys = [key for key, own in owners.items() if tuple(own) == names]
        parser.add_settings(recipes.presets(names[0])["small"], keys, ", ".join(names))
