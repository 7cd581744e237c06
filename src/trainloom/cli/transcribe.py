"""`trainloom transcribe`."""

import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainloom.cli.arguments import (
    HARDWARE_SETTINGS,
    Parser,
)
from trainloom.cli.command import Command, Context
from trainloom.cli.inputs import outputs_of
from trainloom.errors import TrainloomError, printable
from trainloom.storage import files
from trainloom.storage.outputs import Outputs, distinct
from trainloom.terminal import print_result

if TYPE_CHECKING:
    from trainloom.tasks.transcriber import Transcriber

SUFFIXES = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt"}
SUFFIXES |= {"eaf": ".eaf", "textgrid": ".TextGrid", "csv": ".csv"}
DRAFT_FORMATS = ("eaf", "textgrid", "csv")
STDIN, TABLE, REVIEW = Path("-"), "drafts.csv", "review.csv"
Inputs = Sequence[tuple[Path, Path]]  # each recording, and its name below the folder that was given


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    add = parser.add_argument
    add("audio", metavar="AUDIO", type=Path, nargs="+", help="files, folders, or - for a stream")
    add("--format", type=_format_named, choices=list(SUFFIXES), help="[text, or as --out ends]")
    add("--out", metavar="PATH", type=Path, help="a folder, or a file for one recording")
    add("--raw-rate", metavar="HZ", type=int, help="if the stream is headerless 16-bit mono")
    parser.add_json()
    parser.add_command_settings(HARDWARE_SETTINGS)


def run(args: Namespace, context: Context) -> None:
    if STDIN in args.audio:
        _transcribe_live(args, context)
        return
    if args.raw_rate is not None:
        raise TrainloomError("--raw-rate is for a stream. Give - as AUDIO, or drop it.")
    out_format = _format_of(args.out)
    format_name = args.format or out_format or "text"
    inputs, errors = _inputs(args.audio, args.out if format_name == "textgrid" else None)
    needs_out = format_name in ("srt", "vtt") and not args.out
    if len(inputs) > 1 and format_name != "csv" and (out_format or needs_out):
        raise TrainloomError(f"{len(inputs):,} recordings need a file each. Give --out a folder.")
    write = _write_drafts if format_name in DRAFT_FORMATS else _write_transcripts
    if errors := errors + write(args, context, inputs, format_name, bool(out_format)):
        raise TrainloomError("\n".join(errors))


def _write_transcripts(
    args: Namespace, context: Context, inputs: Inputs, format_name: str, one_file: bool
) -> list[str]:
    """A file that cannot be read leaves an empty line, so that lines and files stay paired."""
    from trainloom.tasks.transcripts import FORMATS, as_record

    as_json = args.json or (format_name == "json" and not args.out)
    targets = _targets(inputs, args.out, SUFFIXES[format_name], one_file)
    outputs = _checked_outputs(args, context, inputs, filter(None, targets))
    transcriber, errors = _transcriber(args, context), []
    results: list[dict[str, Any]] = []
    for (path, _), output in zip(inputs, targets, strict=True):
        if not (as_json or output or path in args.audio):
            context.terminal.note(f"{path}:")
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
    return errors


def _write_drafts(
    args: Namespace, context: Context, inputs: Inputs, format_name: str, one_file: bool
) -> list[str]:
    from trainloom.tasks import drafts

    if not args.out:
        raise TrainloomError("Drafts link to their recordings. Give --out a folder, or a file.")
    is_table, review = format_name == "csv", None
    if is_table:
        targets = [args.out if one_file else args.out / TABLE]
    else:
        inputs = _without_namesakes(inputs, args.out) if format_name == "textgrid" else inputs
        targets = list(filter(None, _targets(inputs, args.out, SUFFIXES[format_name], one_file)))
        review = None if one_file else args.out / REVIEW
    outputs = _checked_outputs(args, context, inputs, filter(None, [*targets, review]))
    transcriber, errors, done, written = _transcriber(args, context), [], [], []
    with context.terminal.task("Recordings drafted", len(inputs)) as advance:
        for number, (path, _) in enumerate(inputs):
            try:
                draft = drafts.draft_of(path, transcriber.phrases(path))
                if not is_table:
                    with outputs.staged(target := targets[number]) as staged:
                        if format_name == "eaf":
                            drafts.write_eaf(draft, target.parent, staged)
                        else:
                            drafts.write_textgrid(draft, staged)
                            _link_recording(path, target, staged)
                    written.append(target)
                done.append(draft)
            except TrainloomError as error:
                errors.append(str(error))
            advance(number + 1, "")
    if is_table and done:
        outputs.write(targets[0], drafts.as_table(done, targets[0].parent))
        written = targets
    elif review and done:
        names = [target.relative_to(args.out).as_posix() for target in written]
        outputs.write(review, drafts.review_list(done, names))
        context.terminal.note(f"{review} lists what is most worth correcting.")
    record: dict[str, Any] = {"drafts": list(map(str, written)), "errors": errors}
    record |= {"review": str(review)} if review and done else {}
    print_result(args.json, record, "\n".join(map(str, written)))
    return errors


def _without_namesakes(inputs: Inputs, out: Path) -> Inputs:
    """Beside a.wav, a.TextGrid would not be taken for that of a.ogg, which gets a-ogg.TextGrid."""
    from trainloom.audio.decode import is_audio

    def stem(path: Path) -> str:
        return str(path.with_suffix("")).casefold()

    suffixes = defaultdict(set)
    folders = {(out / name).parent for _, name in inputs}
    present = (path for folder in folders for path in folder.glob("*") if is_audio(path.name))
    for path in (*present, *(out / name for _, name in inputs)):
        suffixes[stem(path)].add(path.suffix.lower())
    return [
        (path, name.with_stem(f"{name.stem}-{name.suffix[1:]}"))
        if len(suffixes[stem(out / name)]) > 1
        else (path, name)
        for path, name in inputs
    ]


def _link_recording(audio: Path, target: Path, staged: Path) -> None:
    """A TextGrid does not name its recording, so that must lie beside it under the same name."""
    beside = target.with_suffix(audio.suffix)
    if not (beside.exists() and beside.samefile(audio)):
        files.link(audio.resolve(), staged.with_suffix(audio.suffix))


def _transcribe_live(args: Namespace, context: Context) -> None:
    """One line for each utterance: its text, or its JSON."""
    from trainloom.audio.live import stream_pipe
    from trainloom.tasks.transcripts import as_record, as_text

    if len(args.audio) > 1 or args.out or args.format not in (None, "text", "json"):
        raise TrainloomError("A stream is printed as text or JSON. Give - alone, without --out.")
    if args.raw_rate is not None and not 1000 <= args.raw_rate <= 768_000:
        raise TrainloomError(f"--raw-rate {args.raw_rate} is no sample rate. Give one like 16000.")
    if not sys.stdin or sys.stdin.isatty():
        raise TrainloomError("Nothing is piped in. Try `arecord -f S16_LE -r 16000 |` before it.")
    transcriber = _transcriber(args, context)
    blocks = stream_pipe(sys.stdin.fileno(), transcriber.rate, args.raw_rate)
    for start, end, words in transcriber.live_phrases(blocks):
        if words:
            record = {"start": round(start, 3), "end": round(end, 3), **as_record(words)}
            print_result(args.json or args.format == "json", record, as_text(words))
            sys.stdout.flush()


def _transcriber(args: Namespace, context: Context) -> "Transcriber[Any, Any]":
    from trainloom.recipes.loading import load_model

    terminal = context.terminal
    return load_model(args.model, args.flags, terminal, ["transcribe"]).transcriber(terminal)


def _checked_outputs(
    args: Namespace, context: Context, inputs: Inputs, targets: Iterable[Path]
) -> Outputs:
    outputs = outputs_of(args, context.terminal, *(path for path, _ in inputs))
    for target in targets:
        outputs.check_file(target)
    return outputs


def _format_named(name: str) -> str:
    return "eaf" if name.lower() == "elan" else name.lower()


def _format_of(out: Path | None) -> str | None:
    """None unless --out names a single file."""
    if not out or out.is_dir():
        return None
    by_suffix = {suffix.lower(): name for name, suffix in SUFFIXES.items()}
    if out.suffix[1:].isalpha() and out.suffix.lower() not in by_suffix:
        raise TrainloomError(f"--out {out} must be a folder, or end in {', '.join(by_suffix)}.")
    return by_suffix.get(out.suffix.lower())


def _inputs(paths: Sequence[Path], links: Path | None) -> tuple[Inputs, list[str]]:
    """With the folders' errors. A subfolder of `links` to recordings is left out."""
    from trainloom.audio.decode import audio_files

    inputs, errors = [], []
    for path in paths:
        try:
            inside = audio_files(path) if path.is_dir() else []
        except TrainloomError as error:
            errors.append(str(error))
            continue
        if links and path.resolve() in (inner := links.resolve()).parents:
            below = path / inner.relative_to(path.resolve())
            inside = [file for file in inside if not file.is_relative_to(below)] or inside
        inputs += [(file, file.relative_to(path)) for file in inside] or [(path, Path(path.name))]
    return inputs, errors


def _targets(
    inputs: Inputs, out: Path | None, suffix: str, one_file: bool
) -> Sequence[Path | None]:
    if out is None or one_file:
        return [out] * len(inputs)
    stems = [str(name.parent / name.stem) for _, name in inputs]
    return [out / name for name in distinct(stems, suffix)]


COMMAND = Command(
    "Write down what is said in recordings, as text, subtitles or drafts to correct.",
    add_arguments,
    run,
)
