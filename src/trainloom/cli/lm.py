"""`trainloom lm`."""

from argparse import Namespace

from trainloom.engine.config import settings
from trainloom.engine.distributed.stop import Stop
from trainloom.errors import TrainloomError
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.language_model import build_model
from trainloom.terminal import Terminal, print_result
from trainloom.text.arpa import is_arpa, write_arpa


def lm(args: Namespace, terminal: Terminal, stop: Stop) -> None:

    if args.out.is_dir() or (args.out.exists() and not is_arpa(args.out)):
        raise TrainloomError(f"{args.out} exists, and is no ARPA file. Give another --out.")
    config = settings.override(AsrConfig(), args.flags)
    model = build_model(args.text, args.order, config.text, config.corpus, terminal)
    write_arpa(model, args.out)
    counts = [len(level.word) for level in model.levels]
    sizes = ", ".join(f"{count:,} {n}-grams" for n, count in enumerate(counts, 1))
    print_result(args.json, {"path": str(args.out), "ngrams": counts}, f"{args.out} has {sizes}")
