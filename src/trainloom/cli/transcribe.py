"""`trainloom transcribe`."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trainloom.cli.arguments import (
    HARDWARE_SETTINGS,
    Parser,
)
from trainloom.cli.command import Command, Context
from trainloom.cli.inputs import outputs_of
from trainloom.errors import TrainloomError, printable
from trainloom.storage.outputs import distinct
from trainloom.terminal import print_result

SUFFIXES = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt"}


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    add = parser.add_argument
    add("audio", metavar="AUDIO", type=Path, nargs="+", help="files or folders")
    add("--format", choices=list(SUFFIXES), help="[text, or as --out ends]")
    add("--out", metavar="PATH", type=Path, help="a folder, or a file for one recording")
    parser.add_json()
    parser.add_command_settings(HARDWARE_SETTINGS)


def run(args: Namespace, context: Context) -> None:
    """A file that cannot be read leaves an empty line, so that lines and files stay paired."""
    from trainloom.recipes.loading import load_model
    from trainloom.tasks.transcripts import FORMATS, as_record

    terminal, out_format = context.terminal, _format_of(args.out)
    format_name = args.format or out_format or "text"
    as_json = args.json or (format_name == "json" and not args.out)
    inputs, errors = _inputs(args.audio)
    if len(inputs) > 1 and (out_format or (format_name in ("srt", "vtt") and not args.out)):
        raise TrainloomError(f"{len(inputs):,} recordings need a file each. Give --out a folder.")
    targets = _targets(inputs, args.out, SUFFIXES[format_name], one_file=bool(out_format))
    outputs = outputs_of(args, terminal, *(path for path, _ in inputs))
    for target in filter(None, targets):
        outputs.check_file(target)
    transcriber = load_model(args.model, args.flags, terminal, ["transcribe"]).transcriber(terminal)
    results: list[dict[str, Any]] = []
    for (path, _), output in zip(inputs, targets, strict=True):
        if not (as_json or output or path in args.audio):
            terminal.note(f"{path}:")
        try:
            words = transcriber.words(path)
        except TrainloomError as error:
            errors.append(str(error))
            results.append({"file": str(path), "text": None, "error": str(error)})
            if not (as_json or output):
                print(flush=True)
            continue
        text = FORMATS[format_name](words)
        if output:
            outputs.write(output, text.encode())
        if as_json:
            results.append({"file": str(path), **as_record(words)})
        else:
            print(printable(f"{output}\n" if output else text), end="", flush=True)
    if as_json:
        print_result(True, {"transcripts": results}, "")
    if errors:
        raise TrainloomError("\n".join(errors))


def _format_of(out: Path | None) -> str | None:
    """None unless --out names a single file."""
    if not out or out.is_dir():
        return None
    by_suffix = {suffix: name for name, suffix in SUFFIXES.items()}
    if out.suffix[1:].isalpha() and out.suffix.lower() not in by_suffix:
        raise TrainloomError(f"--out {out} must be a folder, or end in {', '.join(by_suffix)}.")
    return by_suffix.get(out.suffix.lower())


def _inputs(paths: Sequence[Path]) -> tuple[list[tuple[Path, Path]], list[str]]:
    """Each recording with its name below the folder that was given, and the folders' errors."""
    from trainloom.audio.decode import audio_files

    inputs, errors = [], []
    for path in paths:
        try:
            inside = audio_files(path) if path.is_dir() else []
        except TrainloomError as error:
            errors.append(str(error))
            continue
        inputs += [(file, file.relative_to(path)) for file in inside] or [(path, Path(path.name))]
    return inputs, errors


def _targets(
    inputs: Sequence[tuple[Path, Path]], out: Path | None, suffix: str, one_file: bool
) -> Sequence[Path | None]:
    if out is None or one_file:
        return [out] * len(inputs)
    stems = [str(name.parent / name.stem) for _, name in inputs]
    return [out / name for name in distinct(stems, suffix)]


COMMAND = Command(
    "Write down what is said in recordings, as text or subtitles.", add_arguments, run
)
