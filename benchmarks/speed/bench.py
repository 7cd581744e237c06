"""Each recipe beside its peers, and its default preset in a real run, as Markdown tables.

Needs Linux and `pip install ".[peers]"`. Other peers get environments of their own on first use.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import machine, matcha_python, nemo_python
from benchmarks.speed import episode_loading
from benchmarks.speed.default_run import default_run, flops_per_step, matmul_peak
from benchmarks.speed.paired_steps import TRAINLOOM, compare_steps, median_step
from benchmarks.synthetic_data import data_sets, without_download
from benchmarks.training_setup import steps_of
from trainloom.engine.config.schema import HardwareConfig
from trainloom.engine.hardware import set_up


class Peer(NamedTuple):
    recipe: str
    label: str
    module: str  # in `benchmarks.peers.steps`
    settings: dict  # of Trainloom, to match the peer
    variants: tuple[str, ...] = ("eager", "compiled")
    find_python: Callable | None = None  # for one that needs an environment of its own


PLAIN = "plain", "plain, compiled"
FROM_SCRATCH = "asr", "flow-tts", "rwkv-tts", "bert", "pi0"
QUARTZNET = {"preset": "quartznet5x5", "batch.size": 8}
WAV2VEC2 = {"preset": "wav2vec2", "batch.length": 24}
WHISPER_ENCODER = {"preset": "whisper", "encoder.tune": "all", "batch.length": 24}
PEERS = [
    Peer("asr", "QuartzNet 5x5 in plain `nn.Conv1d` code", "conv1d", QUARTZNET),
    Peer("asr", "transformers' wav2vec2-base", "pretrained", WAV2VEC2),
    Peer(
        "asr",
        "Whisper-small's encoder, tuned, in PyTorch's own operations",
        TRAINLOOM,
        WHISPER_ENCODER,
        PLAIN,
    ),
    Peer(
        "asr",
        "NeMo's QuartzNet 5x5 (not the fastest peer)",
        "nemo",
        QUARTZNET,
        find_python=nemo_python,
    ),
    Peer(
        "flow-tts",
        "Matcha-TTS (another architecture, shrunk)",
        "matcha",
        {},
        find_python=matcha_python,
    ),
    Peer("flow-tts", "The same model in PyTorch's own operations", TRAINLOOM, {}, PLAIN),
    Peer("rwkv-tts", "PyTorch with chunked WKV7", TRAINLOOM, {}, PLAIN),
    Peer("speaker", "The same model in PyTorch's own operations", TRAINLOOM, {}, PLAIN),
    Peer("whisper", "transformers' Whisper-tiny on the same windows", "pretrained", {}),
    Peer("classify", "transformers' MiniLM", "pretrained", {}),
    Peer("tag", "transformers' XLM-R base", "pretrained", {}),
    Peer("embed", "transformers' MiniLM", "pretrained", {}),
    Peer("bert", "Hugging Face Trainer", "trainer", {}),
    Peer("pi0", "transformers' PI0", "pi0", {}),
    Peer("pi0", "The same with one draw of noise", "pi0", {"flow.draws": 1}),
]
RECIPES = list(dict.fromkeys(peer.recipe for peer in PEERS))


def peer_rows(recipe, data, scratch, offline):
    for peer in PEERS:
        if peer.recipe != recipe or (offline and peer.find_python):
            continue
        flags = without_download(recipe, peer.settings, scratch) | {"optim.name": "adamw"}
        loader, _ = steps_of(recipe, data, flags)
        python = peer.find_python() if peer.find_python else sys.executable
        hardware = set_up(HardwareConfig())
        peak_before = matmul_peak(hardware)
        result = compare_steps(loader, peer.module, peer.variants, python)
        flops = flops_per_step(loader, [median_step(loader)]) / result.seconds[0]
        yield [
            f"{peer.label}, {result.variant}",
            "{1:.1f}× ({0:.1f} to {2:.1f})".format(*result.ratios),
            " against ".join(f"{1000 * seconds:,.0f}" for seconds in result.seconds),
            " against ".join(f"{peak / 1e6:,.0f}" for peak in result.peak_bytes),
            f"{flops / max(peak_before, matmul_peak(hardware)):.0%}",
        ]


def default_run_rows(name, data, *_):
    if name not in FROM_SCRATCH:
        return
    hardware = set_up(HardwareConfig())
    peak_before = matmul_peak(hardware)
    figures = default_run(name, data)
    peak = max(peak_before, matmul_peak(hardware))  # a busy neighbour would flatter us
    yield [
        f"{1000 * figures.step_seconds:.0f} ms",
        f"{figures.flops / peak:.0%} of {peak / 1e9:,.0f} GFLOP/s",
        f"{figures.waiting:.1%}",
        f"{figures.start_seconds:.1f} s",
        f"{figures.peak_mb:,.0f} MB",
        f"{figures.growth:.2f}×",
    ]


TABLES = {
    "peers": (peer_rows, ["Peer", "Ratio", "Step, ms", "Peak memory, MB", "Matmul peak"]),
    "defaults": (
        default_run_rows,
        ["Step", "Matmul peak", "Waiting for data", "To the first step", "Peak memory", "Growth"],
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--speech", type=Path, help="a speech corpus [synthetic]")
    parser.add_argument("--text", type=Path, help="a text corpus [synthetic]")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES)
    parser.add_argument("--only", choices=TABLES)
    parser.add_argument("--offline", action="store_true", help="no peer that must be installed")
    args = parser.parse_args()
    lines = [f"{machine()}; {set_up(HardwareConfig())}"]
    with tempfile.TemporaryDirectory() as scratch:
        data = data_sets(Path(scratch), args.speech, args.text)
        for measure, headings in [TABLES[args.only]] if args.only else TABLES.values():
            rows = [["Recipe", *headings], ["---"] * (1 + len(headings))]
            for name in args.recipes:
                for cells in measure(name, data[name], Path(scratch), args.offline):
                    rows.append([f"`{name}`", *cells])
                    print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
            lines += ["", *(f"| {' | '.join(row)} |" for row in rows)]
    if "pi0" in args.recipes and not args.only:
        lines += ["", *episode_loading.compare_loaders()]
    print("\n".join(lines))


if __name__ == "__main__":
    main()
