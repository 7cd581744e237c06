"""Fuzzes one target: `python -m tests.fuzz.harness TARGET FOLDER [LIBFUZZER FLAGS]`.

FOLDER/files holds intact files. An input is the name of one of them, a newline, and content that
replaces it. `a.xlsx!xl/workbook.xml` names a member of an archive. Each input that ends in neither
a result nor a TrainloomError is kept in FOLDER/findings, one for each place that raises.
"""

import contextlib
import os
import random
import re
import sys
import traceback
import zipfile
from collections.abc import Iterator
from pathlib import Path

from tests.fuzz.targets import TARGETS

CAPS = "-rss_limit_mb=2048", "-timeout=20", "-max_len=32768"
# Changing single bytes seldom gives another valid value, so half of the mutations swap in these.
ODD_VALUES = (
    *rb'0 -1 1 0.5 1e308 -1e308 5e-324 1e999 NaN 65536 4294967296 null true [] {} [[]] ""'.split(),
    *rb'[0] [null] {"":0} "a" "/" "." "\u0000" "\ud800" 99:99:99 1,5'.split(),
    *(b"", b"\0", b"\xff" * 4, b"9" * 400, b"9" * 5000, b"[" * 2000, b'"%b"' % (b"x" * 300)),
    *("²".encode(), "٣".encode(), b"x" * 300, b"[" * 400 + b"]" * 400),
)
VALUE = re.compile(rb'"[^"\n]*"(?!:)|\[[^][]*\]|\{[^{}]*\}|[\w.+-]+')
WORD = re.compile(rb"[\w.+-]+")


def seed_inputs(files: Path) -> Iterator[bytes]:
    for path in sorted(files.rglob("*")):
        name = path.relative_to(files).as_posix()
        if path.is_file() and path.suffix != ".safetensors" and path.stat().st_size:
            yield f"{name}\n".encode() + path.read_bytes()
            if zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as archive:
                    for member in archive.namelist():
                        yield f"{name}!{member}\n".encode() + archive.read(member)


def run_input(target: str, files: Path, data: bytes) -> None:
    from trainloom.storage.files import path_errors

    label, _, content = data.partition(b"\n")
    name, _, member = label.decode().partition("!")
    intact = (path := files / name).read_bytes()
    try:
        if member:
            with zipfile.ZipFile(path) as archive:
                members = {other: archive.read(other) for other in archive.namelist()}
            with zipfile.ZipFile(path, "w") as archive:
                for other, stored in (members | {member: content}).items():
                    archive.writestr(other, stored)
        else:
            path.write_bytes(content)
        with path_errors():  # as around every command
            TARGETS[target].read(files / Path(name).parts[0], path)
    finally:
        path.write_bytes(intact)


def fuzz(target: str, folder: Path, flags: list[str]) -> None:
    import atheris

    files, corpus, findings = folder / "files", folder / "corpus", folder / "findings"
    corpus.mkdir(exist_ok=True)
    findings.mkdir(exist_ok=True)
    seeds = list(seed_inputs(files))
    labels = [seed.partition(b"\n")[0] for seed in seeds]
    with atheris.instrument_imports(["trainloom"], _modules_outside(TARGETS[target].modules)):
        from trainloom.errors import TrainloomError

        for number, seed in enumerate(seeds):  # which imports the readers, and must succeed
            (corpus / f"seed-{number}").write_bytes(seed)
            run_input(target, files, seed)

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        rng = random.Random(seed)
        if not data or rng.random() < 0.3:  # libFuzzer drops seeds that cover the same code
            data = rng.choice(seeds)
        label, _, content = data.partition(b"\n")
        values = list(rng.choice([VALUE, WORD]).finditer(content))
        if values and rng.random() < 0.5:
            start, stop = rng.choice(values).span()
            value = rng.choice(ODD_VALUES) if rng.random() < 0.8 else rng.choice(values)[0]
            content = content[:start] + value + content[stop:]
        else:
            content = atheris.Mutate(content or b" ", len(content) + 64)
        return (label + b"\n" + content)[:max_size]

    def test_input(data: bytes) -> None:
        if data.partition(b"\n")[0] not in labels:
            return
        try:
            with contextlib.suppress(TrainloomError):
                run_input(target, files, data)
        except BaseException as error:  # a panic in Rust is no Exception
            frames = traceback.extract_tb(error.__traceback__)
            ours = (frame for frame in reversed(frames) if "site-packages" not in frame.filename)
            frame = next(ours)
            kept = findings / f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if not kept.exists():
                kept.write_bytes(data)
                traceback.print_exc(-4, chain=False)

    arguments = [__file__, str(corpus), f"-artifact_prefix={findings}/", *CAPS, *flags]
    atheris.Setup(arguments, test_input, custom_mutator=mutate)
    atheris.Fuzz()


def _modules_outside(prefixes: tuple[str, ...]) -> list[str]:
    """Instrumenting is slow, and Numba cannot compile the result."""
    source = Path(__file__).parents[2] / "src"
    return [
        ".".join(path.relative_to(source).with_suffix("").parts).removesuffix(".__init__")
        for path in source.rglob("*.py")
        if not path.relative_to(source / "trainloom").as_posix().startswith(prefixes)
    ]


if __name__ == "__main__":
    work = Path(sys.argv[2]).absolute()
    os.environ |= {"HF_HUB_OFFLINE": "1", "TRAINLOOM_CACHE": str(work / "cache")}
    os.chdir(work)
    fuzz(sys.argv[1], work, sys.argv[3:])
