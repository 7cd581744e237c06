"""A pretrained image encoder of transformers, in front of the vision tower."""

from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import Any, Self

import msgspec
import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
import xxhash
from PIL import Image
from torch import Tensor, nn

from trainloom.engine.data.assets import Assets, from_asset, to_asset
from trainloom.engine.hardware import Hardware, set_up
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, pluralize
from trainloom.models import pretrained
from trainloom.recipes.pi0 import augment
from trainloom.recipes.pi0.config import AugmentConfig, Pi0Config, VisionConfig
from trainloom.robot.episodes import Frames
from trainloom.robot.video import resize_with_padding
from trainloom.storage.arrays import Appender, Arrays
from trainloom.storage.cache import entry, require_room
from trainloom.storage.files import read_json

DETAILS, WEIGHTS = "backbone.json", "backbone.safetensors"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, which both kinds expect
RESNET_STAGES = 3  # the last one is too coarse to tell where things are
SAMPLED_IMAGES, BATCH_IMAGES = 128, 32
MAX_COPIED_IMAGES = 80_000
_VERSION = 2


class Details(msgspec.Struct, frozen=True):
    network: dict[str, Any]  # transformers' config
    tuned: bool

    @classmethod
    def of(cls, assets: Assets) -> Self:
        return from_asset(assets, DETAILS, cls)


class Backbone(nn.Module):
    def __init__(self, details: Details, config: VisionConfig) -> None:
        import transformers

        super().__init__()
        library: Any = transformers
        network = library.AutoConfig.for_model(**details.network)
        self.network = library.AutoModel.from_config(network)
        if network.model_type == "resnet":
            stride, channels = 2 ** (len(network.depths) + 1), network.hidden_sizes[-1]
        else:
            stride, channels = network.patch_size, network.hidden_size
            self.network.embeddings.mask_token.requires_grad_(False)
        if config.patch % stride:
            raise TrainloomError(f"--vision.patch must be a multiple of this encoder's {stride}.")
        self.side, self.fold = config.size // stride, config.patch // stride
        self.width: int = channels * self.fold**2
        self.pixel_mean, self.pixel_std = (
            nn.Buffer(torch.tensor(MEAN)),
            nn.Buffer(torch.tensor(STD)),
        )
        # Most of a picture never changes, so each patch's mean is taken away.
        self.centre = nn.Buffer(torch.zeros((config.size // config.patch) ** 2, self.width))
        self.spread = nn.Buffer(torch.ones(()))

    def train(self, mode: bool = True) -> Self:
        """Its batch statistics stay as they were pretrained."""
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        """From [images, height, width, 3] in [-1, 1] to [images, patches, width]."""
        pixels = (images.float() / 2 + 0.5 - self.pixel_mean) / self.pixel_std
        grid = self.network(pixels.permute(0, 3, 1, 2)).last_hidden_state
        if grid.ndim == 3:  # a transformer's tokens, after its class token
            grid = grid[:, -(self.side**2) :].mT.unflatten(2, (self.side, self.side))
        patches = F.pixel_unshuffle(grid.float(), self.fold).flatten(2).mT
        return (patches - self.centre) / self.spread


@torch.no_grad()
def fit_backbone(config: Pi0Config, sets: list[Frames], reporter: Reporter) -> Assets:
    from trainloom.models.encoder_files import read_weights
    from trainloom.models.text_encoder import library

    name, hardware = str(config.vision.encoder), set_up(config.hardware)
    if not (folder := pretrained.locate(name, ["resnet", "dinov2"], lambda _: ())):
        raise TrainloomError(f"{name} is no model of transformers. Give a ResNet or a DINOv2.")
    network = read_json(folder / "config.json")
    for key in ("id2label", "label2id", "stage_names", "out_features", "out_indices"):
        network.pop(key, None)
    if network["model_type"] == "resnet":
        network |= {key: network[key][:RESNET_STAGES] for key in ("depths", "hidden_sizes")}
    tuned = hardware.device.type != "cpu" if config.vision.tune is None else config.vision.tune
    backbone = Backbone(details := Details(network, tuned), config.vision).eval()
    backbone.network.load_state_dict(read_weights(library.AutoModel, folder)[0], strict=False)
    images = [
        resize_with_padding(x, config.vision.size)
        for frames in sets
        for x in _sample(frames, SAMPLED_IMAGES // len(sets))
    ]
    if images:
        features = _encode(backbone.to(hardware.device), images, hardware, config.augment)
        backbone.centre.copy_(features.mean(0))
        backbone.spread.copy_((features - features.mean(0)).std().clamp(min=1e-3))
    reporter.note(f"The vision encoder is {name}, {'tuned' if tuned else 'frozen'}.")
    weights = {key: x.cpu().contiguous() for key, x in backbone.state_dict().items()}
    return {DETAILS: to_asset(details), WEIGHTS: safetensors.torch.save(weights)}


def pretrained_weights(assets: Assets) -> Mapping[str, Tensor]:
    return safetensors.torch.load(assets[WEIGHTS])


def num_copies(config: AugmentConfig, num_images: int) -> int:
    """A larger data set gets fewer, which bounds the time and the disk that they take."""
    wanted = config.copies if config.alters_images else 0
    return min(wanted, MAX_COPIED_IMAGES // max(num_images, 1))


@torch.no_grad()
def cache_features(
    frames: Frames, copies: int, config: Pi0Config, assets: Assets, reporter: Reporter
) -> Arrays:
    """The frozen encoder's output in fp16, as [frames, 1 + copies, cameras, patches, width]."""
    hardware, cameras = set_up(config.hardware), frames.cameras
    digests = [xxhash.xxh3_64_intdigest(x) for x in (assets[WEIGHTS], frames.digests.tobytes())]

    def build(out: Appender) -> dict[str, Any]:
        backbone = Backbone(Details.of(assets), config.vision).eval()
        backbone.load_state_dict(pretrained_weights(assets))
        count = len(frames) * (1 + copies) * len(cameras)
        what = f"Encoding {pluralize(count, 'image')}"
        reporter.note(require_room(2 * count * backbone.centre.numel(), what, ""))
        backbone.to(hardware.device)
        with reporter.task("Encoding images", len(frames)) as advance:
            for start in range(0, len(frames), BATCH_IMAGES):
                rows = range(start, min(start + BATCH_IMAGES, len(frames)))
                images = [x for row in rows for x in frames.images(frames[row]).values()]
                rng = np.random.default_rng(start)
                draws = [
                    [augment.sample_params(config.augment, x, rng) for _ in rows for x in cameras]
                    for _ in range(copies)
                ]
                with hardware.autocast():
                    versions = [
                        _encode(backbone, images, hardware, config.augment, params)
                        for params in (None, *draws)
                    ]
                by_frame = torch.stack([x.unflatten(0, (len(rows), -1)) for x in versions], 1)
                out.add("features", by_frame.half().cpu().numpy().ravel())
                advance(rows.stop, "")
        return {"shape": [len(frames), 1 + copies, len(cameras), *backbone.centre.shape]}

    of_copies = copies and (copies, astuple(replace(config.augment, features=0.0, state=0.0)))
    key = digests, cameras, config.vision.size, config.vision.patch, hardware.precision, of_copies
    return Arrays.cached(entry("pictures", "features", _VERSION, *key), build)


def _sample(frames: Frames, count: int) -> list[Image.Image]:
    rows = np.unique(np.linspace(0, len(frames) - 1, max(count, 2)).astype(int)).tolist()
    return [
        image
        for row in rows
        for source, id_ in zip(
            frames.sources[frames[row].episode], frames.image_ids()[row].tolist(), strict=True
        )
        for image in source.read([id_])
    ]


def _encode(
    backbone: Backbone,
    images: list[np.ndarray],
    hardware: Hardware,
    config: AugmentConfig,
    params: list[list[float]] | None = None,
) -> Tensor:
    pixels = torch.from_numpy(np.array(images)).to(hardware.device)
    draws = torch.tensor(params, dtype=torch.float32, device=hardware.device) if params else None
    inputs = augment.preprocess(pixels, config, draws)
    return torch.cat([backbone(x) for x in inputs.split(BATCH_IMAGES)])
