"""What the cache writes after the first row of a corpus's `metadata.csv` is deleted."""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from benchmarks.common import measured


def files_in(folder):
    statuses = {path: path.stat() for path in folder.rglob("*") if path.is_file()}
    return {(path, status.st_mtime_ns): status.st_size for path, status in statuses.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        corpus = shutil.copytree(
            parser.parse_args().corpus, Path(scratch, "corpus"), copy_function=shutil.copyfile
        )
        os.environ["TRAINLOOM_CACHE"] = str(cache := Path(scratch, "cache"))
        _, first_seconds, _ = measured("prepare", "asr", corpus)
        before = files_in(cache)
        header, _, *rows = (corpus / "metadata.csv").read_bytes().splitlines(keepends=True)
        (corpus / "metadata.csv").write_bytes(b"".join([header, *rows]))
        _, seconds, _ = measured("prepare", "asr", corpus)
        after, total = files_in(cache), sum(before.values())
    written = sum(size for key, size in after.items() if key not in before)
    print(f"{len(rows) + 1:,} rows, {total / 1e6:.1f} MB, prepared in {first_seconds:.1f} s")
    print(f"then {written / 1e3:,.0f} kB written ({written / total:.2%}) in {seconds:.1f} s")
    print(f"the cache grew by {sum(after.values()) - total:,} bytes")


if __name__ == "__main__":
    main()
