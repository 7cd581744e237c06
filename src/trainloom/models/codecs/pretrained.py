"""Pretrained codecs, from transformers or FocalCodec. They run on the CPU."""

import functools
import math
import shutil
import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trainloom.errors import TrainloomError
from trainloom.models.weight_files import SAFETENSORS, weight_files, with_index
from trainloom.storage import hub
from trainloom.storage.cache import digest
from trainloom.storage.hashes import content_digests

DEFAULT_CODEBOOKS = 8
MIMI_CODEBOOKS = 32  # its published config leaves them to transformers' default
# Codecs with several codebooks: the config's name for their number, and `encode`'s.
_CODEBOOK_KEYS = {"mimi": ("num_quantizers",) * 2, "dac": ("n_codebooks", "n_quantizers")}
_SUPPORTED_HINT = (
    "Give fitted, or a Mimi, DAC, WavTokenizer, X-Codec2 or FocalCodec by its Hub name or folder."
)
_LOAD_LOCK = threading.Lock()  # clips are encoded in parallel threads
MIN_SECONDS = 0.25  # shorter clips are zero-padded, since the codecs use reflection padding


@dataclass(frozen=True)
class PretrainedCodec:
    """Both a `Codec` and its `Encoder`. The weights are loaded on first use."""

    kind: str
    digest: int
    size: int
    sample_rate: int
    folder: Path = field(repr=False, compare=False)
    codebooks: int = field(default=1, repr=False)  # `size` tells it

    @classmethod
    def open(cls, name: str, codebooks: int | None = None) -> "PretrainedCodec":
        model = hub.model_files(name)
        config = model.read_json("config.json")
        try:
            model_type = "focalcodec" if "quantizer_name" in config else config["model_type"]
            size, rate = _size_and_rate(model_type, config)
            keys = _CODEBOOK_KEYS.get(model_type)
            available = config.get(keys[0], MIMI_CODEBOOKS) if keys else 1
        except (ValueError, KeyError, TypeError):
            raise TrainloomError(
                f"--codec.name {name} is not a supported codec. {_SUPPORTED_HINT}"
            ) from None
        if (count := codebooks or min(DEFAULT_CODEBOOKS, available)) > available:
            raise TrainloomError(f"--codec.codebooks is {count}, and {name} has {available}.")
        if not (weights := weight_files(model, (SAFETENSORS,))):
            raise TrainloomError(f"{name} has no model.safetensors. Copy the whole folder.")
        folder = model.fetch([*with_index(weights), "preprocessor_config.json"])
        # Stored runs have digests of all such files in a user's folder.
        hashed = (
            weights
            if hub.is_hub_name(name)
            else sorted(f.name for f in folder.glob("*.safetensors"))
        )
        contents = content_digests([str(folder / file) for file in hashed])
        codec_class = ResidualCodec if keys else PretrainedCodec
        return codec_class(model_type, digest(contents.tolist()), count * size, rate, folder, count)

    @property
    def encoder(self) -> "PretrainedCodec":
        return self

    @property
    def rate(self) -> int:
        return int(getattr(self.network, "sample_rate_output", self.sample_rate))

    @property
    def network(self) -> Any:
        with _LOAD_LOCK:
            return _load_network(self)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        import torch

        padding = max(round(MIN_SECONDS * self.sample_rate) - len(samples), 0)
        samples, network = np.pad(samples, (0, padding)), self.network
        with torch.no_grad():
            if self.kind == "focalcodec":
                tokens = network.sig_to_toks(torch.from_numpy(samples)[None])
            else:
                tokens = network.encode(
                    **_encoder_inputs(self, samples, network.hop_length)
                ).audio_codes
        return tokens.flatten().int().numpy()

    def tokens(self, encoded: np.ndarray) -> np.ndarray:
        return encoded.astype(np.int64)

    def decode(self, tokens: np.ndarray) -> np.ndarray:
        import torch

        # WavTokenizer's group norm fails on a single token.
        codes = torch.from_numpy(np.resize(tokens, max(len(tokens), 2)))[None]
        with torch.no_grad():
            if self.kind == "focalcodec":
                samples = self.network.toks_to_sig(codes).flatten()
            else:
                samples = self.network.decode(audio_codes=codes[None]).audio_values.flatten()
        return samples[: len(samples) * len(tokens) // codes.shape[1]].numpy()


class ResidualCodec(PretrainedCodec):
    """Several codebooks as one stream: frame by frame, and each codebook with its own ids."""

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        import torch

        padding = max(round(MIN_SECONDS * self.sample_rate) - len(samples), 0)
        inputs = torch.from_numpy(np.pad(samples, (0, padding)))[None, None]
        with torch.no_grad():
            encoded = self.network.encode(inputs, **{_CODEBOOK_KEYS[self.kind][1]: self.codebooks})
        first_ids = np.arange(0, self.size, self.size // self.codebooks)
        return (encoded.audio_codes[0].numpy().T + first_ids).ravel().astype(np.int32)

    def decode(self, tokens: np.ndarray) -> np.ndarray:
        import torch

        whole = np.resize(tokens, (max(len(tokens) // self.codebooks, 1), self.codebooks))
        codes = torch.from_numpy(whole.T % (self.size // self.codebooks))
        with torch.no_grad():
            return self.network.decode(audio_codes=codes[None]).audio_values.flatten().numpy()


def _size_and_rate(model_type: str, config: dict[str, Any]) -> tuple[int, int]:
    if model_type == "focalcodec":
        return config["quantizer_config"]["codebook_size"], 16_000
    size_keys = dict.fromkeys(("wavtokenizer", *_CODEBOOK_KEYS), "codebook_size")
    size_keys["xcodec2"] = "quantization_levels"
    return math.prod(np.ravel(config[size_keys[model_type]]).tolist()), config["sampling_rate"]


def _encoder_inputs(codec: PretrainedCodec, samples: np.ndarray, hop: int) -> dict[str, Any]:
    import torch
    import transformers

    if codec.kind == "wavtokenizer":
        extractor = _wavtokenizer_extractor(codec.folder)
        return dict(extractor(samples, sampling_rate=codec.sample_rate, return_tensors="pt"))
    # X-Codec2's own extractor needs torchaudio. This one gives the same features without it.
    samples = np.pad(samples, (0, hop - len(samples) % hop))
    extractor = transformers.SeamlessM4TFeatureExtractor()
    features = extractor(
        np.pad(samples, hop // 2), sampling_rate=codec.sample_rate, return_tensors="pt"
    )
    return {
        "input_values": torch.from_numpy(samples)[None, None],
        "input_features": features["input_features"],
    }


@functools.cache
def _wavtokenizer_extractor(folder: Path) -> Any:
    from transformers import WavTokenizerFeatureExtractor

    if (folder / "preprocessor_config.json").exists():
        return WavTokenizerFeatureExtractor.from_pretrained(folder)
    raise TrainloomError(f"{folder} has no preprocessor_config.json. Copy the whole folder.")


@functools.lru_cache(maxsize=1)
def _load_network(codec: PretrainedCodec) -> Any:
    import safetensors
    import torch

    try:
        with torch.random.fork_rng([]):
            load = _load_focalcodec if codec.kind == "focalcodec" else _load_transformers
            return load(codec.folder).float().eval().requires_grad_(False)
    except (OSError, RuntimeError, ValueError, TypeError, safetensors.SafetensorError) as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise TrainloomError(f"{codec.folder} did not load ({cause}). Copy it again.") from None


def _load_transformers(folder: Path) -> Any:
    import transformers

    transformers.logging.disable_progress_bar()
    network, loading_info = transformers.AutoModel.from_pretrained(
        folder, trust_remote_code=False, output_loading_info=True
    )
    if missing := sorted(loading_info["missing_keys"]):
        raise ValueError(f"it lacks {missing[0]}")
    return network


def _load_focalcodec(folder: Path) -> Any:
    try:
        from focalcodec import FocalCodec
    except ImportError:
        raise TrainloomError(
            "FocalCodec needs `pip install git+https://github.com/lucadellalib/focalcodec.git`."
        ) from None
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        # FocalCodec finds local weights only if they have the config file's stem.
        config, weights = Path(scratch, "model.json"), Path(scratch, "model.safetensors")
        shutil.copyfile(folder / "config.json", config)
        try:
            weights.symlink_to((folder / weights.name).resolve())
        except OSError:  # on Windows, symlinks need a privilege
            shutil.copyfile(folder / weights.name, weights)
        return FocalCodec.from_pretrained(str(config))
