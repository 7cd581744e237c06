"""NeMo's QuartzNet archives."""

import io
import posixpath
import tarfile
import zlib
from pathlib import Path
from typing import Any

import yaml

from trainloom.engine.runs.saved_model import SavedModel
from trainloom.errors import TrainloomError
from trainloom.models.pretrained import rename_weights
from trainloom.recipes.asr.importers.convert import quartznet_rules, to_saved_model
from trainloom.recipes.asr.quartznet import STAGES, UNITS
from trainloom.storage import tensors

CONFIG, WEIGHTS = "model_config.yaml", "model_weights.ckpt"
MAX_BYTES = {CONFIG: 1 << 20, WEIGHTS: 1 << 29}  # QuartzNet 15x5 has 76 MB
# Settings that are fixed here, each with its equivalent values. NeMo's default is first.
_PREPROCESSOR: dict[str, tuple[Any, ...]] = {
    "sample_rate": (16000,),
    "window_size": (0.02,),
    "window_stride": (0.01,),
    "window": ("hann",),
    "n_fft": (None, 512),
    "preemph": (0.97,),
    "lowfreq": (0,),
    "highfreq": (None, 8000),
    "log": (True,),
    "log_zero_guard_type": ("add",),
    "log_zero_guard_value": (2**-24,),
    "mag_power": (2,),
    "mel_norm": ("slaney",),
    "frame_splicing": (1,),
    "exact_pad": (False,),
    "normalize": ("per_feature", "all_features"),
}
_ENCODER: dict[str, tuple[Any, ...]] = {
    "activation": ("relu",),
    "normalization_mode": ("batch",),
    "residual_mode": ("add",),
    "conv_mask": (True,),
}


def read(path: Path) -> SavedModel:
    members = _read_members(path)
    try:
        config = yaml.safe_load(members[CONFIG])
        features, encoder, decoder = (
            _section(config, name) for name in ("preprocessor", "encoder", "decoder")
        )
        depth = _depth(encoder["jasper"], path)
        vocabulary = _resolve_reference(config, decoder.get("vocabulary") or config["labels"])
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, IndexError):
        raise TrainloomError(
            f"{path} is not a QuartzNet, the only NeMo architecture that is supported."
        ) from None
    if config.get("tokenizer"):
        raise TrainloomError(f"{path} has a tokenizer. Only character QuartzNets are supported.")
    for section, rules in ((features, _PREPROCESSOR), (encoder, _ENCODER)):
        for key, allowed in rules.items():
            if section.get(key, allowed[0]) not in allowed:
                raise TrainloomError(
                    f"{path} has {key} {section[key]}, and only {allowed[-1]} is supported."
                )

    state_dict = tensors.load_state_dict(io.BytesIO(members[WEIGHTS]), path)
    weights = {
        name: tensor for name, tensor in state_dict.items() if not name.startswith("preprocessor.")
    }
    prefix_rules = {
        r"^encoder\.encoder\.": "",
        r"\.conv\.weight$": ".weight",
        r"\.mconv\.": ".conv.",
    }
    rename_rules = (
        prefix_rules | quartznet_rules(depth) | {r"^decoder\.decoder_layers\.0\.": "head."}
    )
    settings = {
        "preset": f"quartznet{depth}x5",
        "model": {"architecture": "quartznet", "depth": depth},
        "features": {
            "style": "nemo",
            "mels": features.get("features", 64),
            "normalize": features.get("normalize", "per_feature"),
        },
    }
    return to_saved_model(
        path, settings, rename_weights(weights, rename_rules), [*map(str, vocabulary), ""]
    )


def _read_members(path: Path) -> dict[str, bytes]:
    """Read into memory, so that no name in the archive can reach the disk."""
    contents = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if (name := posixpath.basename(member.name)) in MAX_BYTES and member.isfile():
                    if member.size > MAX_BYTES[name]:
                        raise TrainloomError(f"{path} is too large to be a QuartzNet.")
                    contents[name] = file.read() if (file := archive.extractfile(member)) else b""
    except (tarfile.TarError, EOFError, OSError, zlib.error):
        raise TrainloomError(
            f"{path} is not a complete .nemo archive. Download it again."
        ) from None
    if missing := sorted(MAX_BYTES.keys() - contents.keys()):
        raise TrainloomError(f"{path} lacks {missing[0]}. Download it again.")
    return contents


def _section(config: dict[str, Any], name: str) -> dict[str, Any]:
    section = config[name].get("params", config[name])  # older releases nest their settings
    return {key: _resolve_reference(config, value) for key, value in section.items()}


def _resolve_reference(config: dict[str, Any], value: Any) -> Any:
    """Follows a reference such as ${model.labels}."""
    if isinstance(value, str) and value.startswith("${"):
        return config[value.strip("${}").split(".")[-1]]
    return value


def _depth(blocks: list[dict[str, Any]], path: Path) -> int:
    # A block is (channels, units, kernel size, stride, dilation, residual, separable).
    repeats = (len(blocks) - 3) // len(STAGES)
    middle = [
        (width, UNITS, kernel_size, 1, 1, True, True)
        for kernel_size, width in STAGES
        for _ in range(repeats)
    ]
    stem = (256, 1, 33, 2, 1, False, True)
    dilated = (512, 1, 87, 1, 2, False, True)
    wide = (1024, 1, 1, 1, 1, False, False)
    expected = [stem, *middle, dilated, wide]
    if repeats not in (1, 2, 3) or len(blocks) != len(expected):
        raise TrainloomError(f"{path} has {len(blocks)} blocks: not a QuartzNet 5x5, 10x5 or 15x5.")
    for number, (block, published) in enumerate(zip(blocks, expected, strict=True)):
        shape = (
            block["filters"],
            block["repeat"],
            *(block[k][0] for k in ("kernel", "stride", "dilation")),
        )
        actual = (*shape, block["residual"], block.get("separable", False))
        if actual != published or block.get("se"):
            raise TrainloomError(
                f"Block {number} of {path} is not that of the published QuartzNet."
            )
    return len(STAGES) * repeats
