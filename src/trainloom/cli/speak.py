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
from trainloom.cli.inputs import outputs_of
from trainloom.errors import TrainloomError
from trainloom.terminal import print_result


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    add = parser.add_argument
    add("text", metavar="TEXT", help="the words, a text file, or - for stdin")
    add("--out", metavar="FILE", type=Path, required=True, help="a .wav or .flac, or - for stdout")
    add("--speaker", metavar="NAME", help="one that the model has learnt [its first]")
    add("--voice", metavar="AUDIO", type=Path, help="a recording of the voice to take")
    add("--voice-text", metavar="TEXT", help="what is said in it, for rwkv-tts")
    parser.add_seed()
    parser.add_json()
    parser.add_command_settings(HARDWARE_SETTINGS)


def run(args: Namespace, context: Context) -> None:
    from trainloom.audio.live import write_pipe
    from trainloom.recipes.loading import load_model

    is_piped = str(args.out) == "-"
    if not is_piped and args.out.suffix.lower() not in (".wav", ".flac"):
        raise TrainloomError(f"--out {args.out} must be a file that ends in .wav or .flac.")
    if is_piped and (args.json or sys.stdout.isatty()):
        raise TrainloomError("--out - writes audio to stdout. Pipe it to a player, without --json.")
    if args.voice_text is not None and not args.voice:
        raise TrainloomError("--voice-text is the transcript of a --voice. Give that too.")
    terminal, text_file = context.terminal, _text_file(args.text)
    outputs = outputs_of(args, terminal, args.voice, text_file)
    if not is_piped:
        outputs.check_file(args.out)
    lines = _lines(args.text, text_file, args.flags.get("corpus.encoding"))
    synthesizer = load_model(args.model, args.flags, terminal, ["speak"]).synthesizer(terminal)
    voice = synthesizer.voice(args.speaker, args.voice, args.voice_text)
    if is_piped:
        write_pipe(synthesizer.stream(lines, voice, args.seed), synthesizer.rate, sys.stdout.buffer)
        return
    with outputs.staged(args.out) as draft:
        seconds = synthesizer.write(lines, voice, args.seed, draft)
    record = {"path": str(args.out), "seconds": round(seconds, 3)}
    print_result(args.json, record, f"{args.out} has {seconds:,.1f} s of speech")


def _text_file(text: str) -> Path | None:
    named_like_a_file = text.lower().endswith(".txt") and (" " not in text or os.sep in text)
    is_file = named_like_a_file or (Path(text).suffix and os.path.isfile(text))
    return Path(text) if is_file else None


def _lines(text: str, file: Path | None, encoding: str | None) -> list[str]:
    from trainloom.text.decoding import decode_lines, read_lines

    if text == "-":
        return decode_lines(sys.stdin.buffer.read(), "stdin", encoding, "--corpus.encoding")
    return read_lines(file, encoding, "--corpus.encoding") if file else text.splitlines()


COMMAND = Command("Read a text aloud, into an audio file.", add_arguments, run)
