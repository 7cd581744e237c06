"""`trainloom eval`."""

from argparse import Namespace
from pathlib import Path

from trainloom.cli.arguments import (
    SCORING_SETTINGS,
    Parser,
)
from trainloom.cli.command import Command, Context
from trainloom.cli.inputs import outputs_of
from trainloom.recipes import registry
from trainloom.terminal import print_findings


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    add = parser.add_argument
    add("data", metavar="DATA", help="data with the right answers")
    add("--judge", metavar="MODEL", help="for a TTS model: an asr model or Whisper, to hear it")
    add("--mos", action="store_true", help="for a TTS model: a predicted mean opinion score")
    add("--language", metavar="CODE", help="for Whisper, which otherwise guesses it")
    add("--speaker-encoder", metavar="PATH", help="for the judge [the model's own]")
    add("--out", metavar="DIR", type=Path, help="a new folder for predictions, or a policy's plots")
    parser.add_json()
    parser.add_command_settings(SCORING_SETTINGS)


def run(args: Namespace, context: Context) -> None:
    from trainloom.recipes.loading import load_model
    from trainloom.recipes.scoring import JudgeOptions, score_model

    terminal, judge = context.terminal, None
    if args.out:
        outputs_of(args, terminal, args.data).check_folder(args.out)
    if args.judge or args.mos:
        judge = JudgeOptions(args.judge, args.language, args.speaker_encoder, args.mos)
        loaded = load_model(args.model, args.flags, terminal, ["speak"])
    else:
        name = registry.register(args.recipe[-1]) if args.recipe else None
        flags = args.flags | ({"language": args.language} if args.language else {})
        loaded = load_model(args.model, flags, terminal, recipe_name=name)
    print_findings(args.json, score_model(loaded, args.data, terminal, judge, args.out))


COMMAND = Command("Score a model on a data set.", add_arguments, run)
