"""`trainloom speak`."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from trainloom.cli.arguments import (
    HARDWARE_SETTINGS,
    Parser,
)
from trainloom.cli.command import Command, Context
from trainloom.errors import TrainloomError
from trainloom.terminal import print_result


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    add = parser.add_argument
    add("text", metavar="TEXT", help="the words, a text file, or - for stdin")
    add("--out", metavar="FILE", type=Path, required=True, help="a .wav or .flac")
    add("--speaker", metavar="NAME", help="one that the model has learnt [its first]")
    add("--voice", metavar="AUDIO", type=Path, help="a recording of the voice to take")
    add("--voice-text", metavar="TEXT", help="what is said in it, for rwkv-tts")
    parser.add_seed()
    parser.add_json()
    parser.add_command_settings(HARDWARE_SETTINGS)


def run(args: Namespace, context: Context) -> None:
    from trainloom.recipes.loading import load_model

    if args.out.suffix.lower() not in (".wav", ".flac") or args.out.is_dir():
        raise TrainloomError(f"--out {args.out} must be a file that ends in .wav or .flac.")
    if args.voice_text is not None and not args.voice:
        raise TrainloomError("--voice-text is the transcript of a --voice. Give that too.")
    if args.voice and args.voice.resolve() == args.out.resolve():
        raise TrainloomError(f"--out would replace the --voice {args.voice}. Give another name.")
    lines = _lines(args.text, args.flags.get("corpus.encoding"))
    terminal = context.terminal
    synthesizer = load_model(args.model, args.flags, terminal, ["speak"]).synthesizer(terminal)
    voice = synthesizer.voice(args.speaker, args.voice, args.voice_text)
    seconds = synthesizer.write(lines, voice, args.seed, args.out)
    record = {"path": str(args.out), "seconds": round(seconds, 3)}
    print_result(args.json, record, f"{args.out} has {seconds:,.1f} s of speech")


def _lines(text: str, encoding: str | None) -> list[str]:
    from trainloom.text.decoding import decode_lines, read_lines

    if text == "-":
        return decode_lines(sys.stdin.buffer.read(), "stdin", encoding, "--corpus.encoding")
    named_like_a_file = text.lower().endswith(".txt") and (" " not in text or os.sep in text)
    if named_like_a_file or (Path(text).suffix and os.path.isfile(text)):
        return read_lines(Path(text), encoding, "--corpus.encoding")
    return text.splitlines()


COMMAND = Command("Read a text aloud, into an audio file.", add_arguments, run)
