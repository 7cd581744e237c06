"""The commands that use a recogniser: transcribe and segment."""

from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from trainloom import recipes
from trainloom.audio.decode import audio_files
from trainloom.engine.distributed.stop import Stop
from trainloom.errors import TrainloomError
from trainloom.recipes.asr.infer import CtcTranscriber
from trainloom.recipes.loading import load_model
from trainloom.storage import files
from trainloom.tasks.transcripts import FORMATS, as_record
from trainloom.terminal import Terminal, print_findings, print_result, printable

ENDINGS = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt"}


def _transcriber(args: Namespace, terminal: Terminal) -> CtcTranscriber:
    able = recipes.TASKS["transcribe"]
    return load_model(args.model, args.flags, terminal, able).inference(terminal)


def transcribe(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    """A file that cannot be read leaves an empty line, so that lines and files stay paired."""
    by_ending = {ending: name for name, ending in ENDINGS.items()}
    named = by_ending.get(args.out.suffix.lower()) if args.out and not args.out.is_dir() else None
    if args.out and args.out.suffix[1:].isalpha() and not (named or args.out.is_dir()):
        raise TrainloomError(
            f"--out {args.out} must be a folder, or end in {', '.join(by_ending)}."
        )
    form = args.format or named or "text"
    as_json = args.json or (form == "json" and not args.out)
    inputs, faults = _inputs(args.audio)
    if len(inputs) > 1 and (named or (form in ("srt", "vtt") and not args.out)):
        raise TrainloomError(f"{len(inputs):,} recordings need a file each. Give --out a folder.")
    outputs = _outputs(inputs, args.out, ENDINGS[form], bool(named))

    transcriber, results = _transcriber(args, terminal), []
    for (path, _), output in zip(inputs, outputs, strict=True):
        if not (as_json or output or path in args.audio):
            terminal.note(f"{path}:")
        try:
            words = transcriber.transcribe(path)
        except TrainloomError as fault:
            faults.append(str(fault))
            results.append({"file": str(path), "text": None, "error": str(fault)})
            if not (as_json or output):
                print(flush=True)
            continue
        if output:
            files.write_bytes(output, FORMATS[form](words).encode())
        if as_json:
            results.append({"file": str(path), **as_record(words)})
        else:
            print(printable(f"{output}\n" if output else FORMATS[form](words)), end="", flush=True)
    if as_json:
        print_result(True, {"transcripts": results}, "")
    if faults:
        raise TrainloomError("\n".join(faults))


def _inputs(paths: Sequence[Path]) -> tuple[list[tuple[Path, Path]], list[str]]:
    """Each recording with its name below the folder that was given, and the folders' faults."""
    found, faults = [], []
    for path in paths:
        try:
            inside = audio_files(path) if path.is_dir() else []
        except TrainloomError as fault:
            faults.append(str(fault))
            continue
        found += [(one, one.relative_to(path)) for one in inside] or [(path, Path(path.name))]
    return found, faults


def _outputs(
    inputs: Sequence[tuple[Path, Path]], out: Path | None, ending: str, one_file: bool
) -> Sequence[Path | None]:
    if out is None:
        return [None] * len(inputs)
    outputs, taken = [], Counter[str]()
    for path, name in inputs:
        stem = str(name.with_suffix(""))
        taken[stem.lower()] += 1
        number = f"-{taken[stem.lower()]}" if taken[stem.lower()] > 1 else ""
        outputs.append(output := out if one_file else out / f"{stem}{number}{ending}")
        beside = output.exists() and output.parent.resolve() == path.parent.resolve()
        if beside and (not one_file or output.name == f"{path.stem}.txt"):
            raise TrainloomError(f"{output} may be your own transcript. Give another --out.")
    return outputs


def segment(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    from trainloom.tasks.segment import segment

    given = args.audio, args.text, args.out, args.language, args.min_score
    print_findings(args.json, segment(_transcriber(args, terminal), *given))
