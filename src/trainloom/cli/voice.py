"""The command of speech synthesis."""

import sys
from argparse import Namespace
from pathlib import Path

from trainloom import recipes
from trainloom.cli.terminal import Terminal, print_result
from trainloom.engine.stop import Stop
from trainloom.errors import TrainloomError
from trainloom.text.decoding import decode_lines, read_lines


def speak(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    if args.out.suffix.lower() not in (".wav", ".flac") or args.out.is_dir():
        raise TrainloomError(f"--out {args.out} must be a file that ends in .wav or .flac.")
    if args.speaker is not None and args.voice:
        raise TrainloomError("Give --speaker or --voice, not both.")
    if args.voice and args.voice.resolve() == args.out.resolve():
        raise TrainloomError(f"--out would replace the --voice {args.voice}. Give another name.")
    lines = _lines(args.text, args.flags.get("corpus.encoding"))
    loaded = recipes.load_model(args.model, args.flags, terminal, wanted="flow-tts")
    speaker = recipes.part("flow-tts", "infer").Speaker(*loaded, terminal)
    seconds = speaker.write(lines, speaker.voice(args.speaker, args.voice), args.seed, args.out)
    record = {"path": str(args.out), "seconds": round(seconds, 3)}
    print_result(args.json, record, f"{args.out} has {seconds:,.1f} s of speech")


def _lines(text: str, encoding: str | None) -> list[str]:
    if text == "-":
        return decode_lines(sys.stdin.buffer.read(), "stdin", encoding, "--corpus.encoding")
    if text.lower().endswith(".txt"):
        return read_lines(Path(text), encoding, "--corpus.encoding")
    return text.splitlines()
