"""The commands of speech synthesis."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from trainloom import recipes
from trainloom.engine.data.examples import Split
from trainloom.engine.distributed.stop import Stop
from trainloom.engine.reporter import Findings, Reporter
from trainloom.errors import TrainloomError
from trainloom.recipes.loading import Loaded, load_model
from trainloom.terminal import Terminal, print_result
from trainloom.text.decoding import decode_lines, read_lines


def speak(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    if args.out.suffix.lower() not in (".wav", ".flac") or args.out.is_dir():
        raise TrainloomError(f"--out {args.out} must be a file that ends in .wav or .flac.")
    if args.voice_text is not None and not args.voice:
        raise TrainloomError("--voice-text is the transcript of a --voice. Give that too.")
    if args.voice and args.voice.resolve() == args.out.resolve():
        raise TrainloomError(f"--out would replace the --voice {args.voice}. Give another name.")
    lines = _lines(args.text, args.flags.get("corpus.encoding"))
    speaker = load_model(args.model, args.flags, terminal, recipes.TASKS["speak"]).inference(
        terminal
    )
    voice = speaker.voice(args.speaker, args.voice, args.voice_text)
    seconds = speaker.write(lines, voice, args.seed, args.out)
    record = {"path": str(args.out), "seconds": round(seconds, 3)}
    print_result(args.json, record, f"{args.out} has {seconds:,.1f} s of speech")


def judge(args: Namespace, loaded: Loaded, terminal: Terminal) -> Callable[[Split], Findings]:
    """Loads all that `eval --judge` names, so that a wrong name does not wait for the data."""
    from trainloom.models.speaker_encoder import SpeakerEncoder
    from trainloom.tasks.judge import Listener, judge
    from trainloom.tasks.whisper_judge import Whisper, is_whisper

    recipe, _, hardware = loaded
    speaker = loaded.inference(Reporter())
    encoder = SpeakerEncoder.among(recipe.assets)
    if args.speaker_encoder:
        encoder = SpeakerEncoder.open(args.speaker_encoder, terminal)
    if is_whisper(args.judge):
        listen: Listener = Whisper(args.judge, args.language, hardware)
    else:
        own = {key: raw for key, raw in args.flags.items() if key.startswith("hardware")}
        recogniser = load_model(args.judge, own, terminal, recipes.TASKS["transcribe"])
        listen = recogniser.inference(Reporter()).texts
    return lambda split: judge(speaker, split, listen, encoder, terminal)


def _lines(text: str, encoding: str | None) -> list[str]:
    if text == "-":
        return decode_lines(sys.stdin.buffer.read(), "stdin", encoding, "--corpus.encoding")
    named_like_a_file = text.lower().endswith(".txt") and (" " not in text or os.sep in text)
    if named_like_a_file or (Path(text).suffix and os.path.isfile(text)):
        return read_lines(Path(text), encoding, "--corpus.encoding")
    return text.splitlines()
