"""`trainloom segment`."""

from argparse import Namespace
from pathlib import Path

from trainloom.cli.arguments import (
    HARDWARE_SETTINGS,
    Parser,
    fraction,
)
from trainloom.cli.command import Command, Context
from trainloom.cli.inputs import outputs_of
from trainloom.terminal import print_findings


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    add = parser.add_argument
    add("audio", metavar="AUDIO", type=Path, help="a recording, or a folder of them")
    add("text", metavar="TEXT", type=Path, nargs="?", help="or a folder of NAME.txt; else drafted")
    add("--out", metavar="DIR", type=Path, required=True, help="a new folder")
    add("--min-score", metavar="X", type=fraction, default=0.7, help="of letters recognised [0.7]")
    add("--language", metavar="CODE", help="for Whisper, and for abbreviations [en]")
    parser.add_json()
    parser.add_command_settings(HARDWARE_SETTINGS)


def run(args: Namespace, context: Context) -> None:
    from trainloom.recipes.loading import load_model
    from trainloom.tasks.segment import segment

    terminal = context.terminal
    outputs_of(args, terminal, args.audio, args.text).check_folder(args.out)
    flags = args.flags | ({"language": args.language} if args.language else {})
    transcriber = load_model(args.model, flags, terminal, ["transcribe"]).transcriber(terminal)
    language = args.language or "en"
    findings = segment(transcriber, args.audio, args.text, args.out, language, args.min_score)
    print_findings(args.json, findings)


COMMAND = Command(
    "Cut long recordings, and their text, into a corpus of sentences.", add_arguments, run
)
