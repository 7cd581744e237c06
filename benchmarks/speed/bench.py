"""Each recipe beside its fastest peer, and its default preset in a real run, as Markdown tables.

Needs Linux and `pip install ".[peers]"`. Other peers get environments of their own on first use.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.common import machine, matcha_python, nemo_python
from benchmarks.speed import episode_loading
from benchmarks.speed.default_run import default_run, matmul_peak
from benchmarks.speed.paired_steps import duel
from benchmarks.synthetic_data import data_sets
from benchmarks.training_setup import steps_of
from trainloom.engine.config.schema import HardwareConfig
from trainloom.engine.hardware import set_up

BOTH, QUARTZNET = ("eager", "compiled"), {"preset": "quartznet5x5", "batch.size": 8}
# The recipe; the peer's name, contender and variants, its Python, and our settings that match it.
PEERS = [
    ("asr", "NeMo's QuartzNet 5x5", "nemo", BOTH, nemo_python, QUARTZNET),
    ("flow-tts", "Matcha-TTS", "matcha", BOTH, matcha_python, {}),
    ("rwkv-tts", "PyTorch with chunked WKV7", "ours", ("plain", "plain, compiled"), None, {}),
    ("bert", "Hugging Face Trainer", "trainer", BOTH, None, {}),
    ("pi0", "transformers' PI0", "pi0", BOTH, None, {}),
    ("pi0", "The same with one draw of noise", "pi0", BOTH, None, {"flow.draws": 1}),
]
NAMES = list(dict.fromkeys(name for name, *_ in PEERS))


def against_peers(name, data):
    for peer, contender, variants, python, flags in (own for one, *own in PEERS if one == name):
        steps, _ = steps_of(name, data, flags | {"optim.name": "adamw"})
        found = duel(steps, contender, variants, python() if python else sys.executable)
        yield [
            f"{peer}, {found.variant}",
            "{1:.1f}× ({0:.1f} to {2:.1f})".format(*found.ratios),
            " against ".join(f"{1000 * own:,.0f}" for own in found.seconds),
            " against ".join(f"{own / 1e6:,.0f}" for own in found.peaks),
        ]


def by_itself(name, data):
    hardware = set_up(HardwareConfig())
    before, found = matmul_peak(hardware), default_run(name, data)
    peak = max(before, matmul_peak(hardware))  # a busy neighbour would flatter us
    yield [
        f"{1000 * found.step_seconds:.0f} ms",
        f"{found.flops / peak:.0%} of {peak / 1e9:,.0f} GFLOP/s",
        f"{found.waiting:.1%}",
        f"{found.start_seconds:.1f} s",
        f"{found.peak_mb:,.0f} MB",
        f"{found.growth:.2f}×",
    ]


TABLES = {
    "peers": (against_peers, ["Peer at its best", "Ratio", "Step, ms", "Peak memory, MB"]),
    "defaults": (
        by_itself,
        ["Step", "Matmul peak", "Waiting for data", "To the first step", "Peak memory", "Growth"],
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--speech", type=Path, help="made up if not given, as the text is")
    parser.add_argument("--text", type=Path)
    parser.add_argument("--recipes", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--only", choices=TABLES)
    args = parser.parse_args()
    lines = [f"{machine()}, {set_up(HardwareConfig()).precision}"]
    with tempfile.TemporaryDirectory() as scratch:
        data = data_sets(Path(scratch), args.speech, args.text)
        for measure, heads in [TABLES[args.only]] if args.only else TABLES.values():
            rows = [["Recipe", *heads], ["---"] * (1 + len(heads))]
            for name in args.recipes:
                for cells in measure(name, data[name]):
                    rows.append([f"`{name}`", *cells])
                    print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
            lines += ["", *(f"| {' | '.join(row)} |" for row in rows)]
    if "pi0" in args.recipes and not args.only:
        lines += ["", *episode_loading.compared()]
    print("\n".join(lines))


if __name__ == "__main__":
    main()
