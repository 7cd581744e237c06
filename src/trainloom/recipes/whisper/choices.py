"""What a run decides before step one: its language token, what trains, its rates and symbols."""

import itertools
import math

import msgspec
import numpy as np
import psutil
import torch

from trainloom.audio.recordings import without_audio
from trainloom.engine.data.assets import Assets, to_asset
from trainloom.engine.data.examples import Split
from trainloom.engine.distributed.ranks import RankInfo
from trainloom.engine.hardware import Hardware, set_up
from trainloom.engine.reporter import Reporter
from trainloom.engine.start.changes import model_differences
from trainloom.engine.start.initial_weights import initial_of_same_recipe
from trainloom.errors import TrainloomError
from trainloom.recipes.whisper.config import PRESETS, ModelConfig, Tune, WhisperConfig
from trainloom.recipes.whisper.details import DETAILS, Details
from trainloom.recipes.whisper.importers import byte_tokenizer, import_model, language_code
from trainloom.recipes.whisper.probe import Probe
from trainloom.recipes.whisper.vocabulary import Vocabulary

NEW_LANGUAGE_LOSS = 2.5  # about Whisper's loss for each token of a language that it lacks
MIN_LR_FACTOR = 0.25
MAX_TEXTS = 20_000  # that are searched for suppressed tokens
USABLE_MEMORY = 0.8
ACTIVATION_BYTES = 44  # for each channel of each position of each layer, in 16-bit precision


def fit_assets(config: WhisperConfig, train: Split, reporter: Reporter) -> Assets:
    parent = initial_of_same_recipe([import_model], config)
    if parent and (lines := model_differences(parent.settings, config)):
        raise TrainloomError(
            f"{config.init} has other sizes: {'; '.join(lines)}. Drop --preset and --model.*."
        )
    if not parent and config.model.vocabulary != PRESETS["tiny"].model.vocabulary:
        raise TrainloomError("Only tiny starts from nothing. Give --init openai/whisper-small.")
    assets = parent.assets if parent else byte_tokenizer()
    vocabulary, details = Vocabulary(assets), Details.of(assets) if parent else Details(token="en")
    hardware = set_up(config.hardware, RankInfo.from_environment().local_rank)
    language = config.language or details.language
    token = language_code(language) if language else details.token
    probe = parent and Probe(config.model, parent, vocabulary, train, hardware.device)
    if token not in vocabulary.languages:
        if not vocabulary.is_multilingual and language:
            raise TrainloomError(f"{config.init} knows only English. Use a model without .en.")
        if probe and (language != details.language or not details.token):
            token = _likeliest_language(config, probe, reporter)
        else:
            token = details.token
    sample = train.subset(np.random.default_rng(0).permutation(len(train))[:MAX_TEXTS])
    texts = (example.text for example in without_audio(sample))
    used = set(itertools.chain.from_iterable(map(vocabulary.encode, texts)))
    details = msgspec.structs.replace(
        details,
        language=language,
        token=token,
        tune=config.tune or _tune_that_fits(config, hardware, reporter),
        lora_rank=config.lora_rank,
        lr_factor=config.lr_factor or (lr_factor_for(probe.loss(str(token))) if probe else 1),
        suppressed=tuple(id_ for id_ in details.suppressed if id_ not in used),
    )
    return {**assets, DETAILS: to_asset(details)}


def lr_factor_for(loss: float) -> float:
    """At a rate that teaches it a new language, Whisper unlearns one that it knows."""
    return max(round(loss / NEW_LANGUAGE_LOSS, 2), MIN_LR_FACTOR) if loss < NEW_LANGUAGE_LOSS else 1


def _likeliest_language(config: WhisperConfig, probe: Probe, reporter: Reporter) -> str:
    ranked = sorted(((share, code) for code, share in probe.languages().items()), reverse=True)
    heard = ", ".join(f"{code} {share:.0%}" for share, code in ranked[:3])
    token = ranked[0][1]
    reporter.note(
        f"Whisper has no token for {config.language}. It hears {heard}, so it borrows {token}."
        if config.language
        else f"Whisper hears {heard}, so it takes the token {token}. --language chooses another."
    )
    return token


def _tune_that_fits(config: WhisperConfig, hardware: Hardware, reporter: Reporter) -> Tune:
    ranks = RankInfo.from_environment()
    if hardware.can_probe:  # which also finds how many windows fit at once
        memory, windows = torch.cuda.mem_get_info(hardware.device)[1], 1
    else:
        memory = psutil.virtual_memory().total // ranks.size
        windows = config.batch.micro_size or math.ceil((config.batch.size or 1) / ranks.size)
    needs = memory_needs(config.model, windows, hardware.precision, not hardware.can_probe)
    fitting = (tune for tune, need in needs.items() if need <= USABLE_MEMORY * memory)
    is_sharded = config.hardware.shard and ranks.size > 1
    tune = "all" if is_sharded else next(fitting, min(needs, key=needs.__getitem__))
    if tune != "all":
        reporter.note(
            f"Tuning all of the model takes about {needs['all'] / 1e9:.0f} GB of the "
            f"{memory / 1e9:.0f} here, so this run has --tune {tune}."
        )
    return tune


def memory_needs(
    sizes: ModelConfig, windows: int, precision: str, on_host: bool
) -> dict[Tune, float]:
    """Estimated bytes, the best way first. `on_host`, the checkpoint's copy counts too."""
    encoder = 12 * sizes.width**2 * sizes.encoder_layers
    decoder = 16 * sizes.width**2 * sizes.decoder_layers + sizes.vocabulary * sizes.width
    per_position = ACTIVATION_BYTES * windows * sizes.width * (2 if precision == "fp32" else 1)
    encoding, decoding = (
        per_position * 1500 * sizes.encoder_layers,
        per_position * 750 * sizes.decoder_layers,  # its tokens, and the audio's keys and values
    )
    held = (6 + 4 * on_host) * (encoder + decoder)  # weights, and their 16-bit copies
    trained = 12 + 8 * on_host  # a gradient and two moments
    return {
        "all": held + trained * (encoder + decoder) + encoding + decoding,
        "lora": held + encoding + decoding,
        "decoder": held + trained * decoder + decoding,
    }
