"""The pi0 recipe: flow matching over chunks of a robot's actions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainloom.engine.data.assets import Assets, to_asset
from trainloom.engine.data.examples import Split
from trainloom.engine.data.prepare import Splits
from trainloom.engine.optim.module_paths import longest_prefix
from trainloom.engine.recipe import Batch, Recipe
from trainloom.engine.reporter import Findings, Reporter, Scores
from trainloom.errors import TrainloomError
from trainloom.recipes.pi0 import augment, backbone, importers
from trainloom.recipes.pi0.baselines import holding_still_error
from trainloom.recipes.pi0.config import Pi0Config
from trainloom.recipes.pi0.data import (
    ALL_CAMERAS,
    ROBOTS,
    Pi0Reader,
    extended_robots,
    frame_sets,
    load_robots,
)
from trainloom.recipes.pi0.init import initialize
from trainloom.recipes.pi0.model import Pi0, Prefix
from trainloom.recipes.pi0.prompts import TOKENIZER, Prompter
from trainloom.recipes.pi0.report import Record, explain, plot_first_episode
from trainloom.robot.observation import Observation
from trainloom.robot.scaling import Robot, to_model_dims

BACKBONE, BACKBONE_RATE = "vision.backbone", 0.01  # its factor on the learning rate


class Item(NamedTuple):
    """One example, in the robot's units, since normalising a whole batch is much faster."""

    robot: str
    observation: Observation  # with images at the model's size
    actions: np.ndarray  # [up to horizon, action values], cut at the episode's end
    noise: np.ndarray  # [draws, horizon, picks]
    time: np.ndarray  # [draws]
    augmentation: list[list[float]] | None
    other_images: dict[str, np.ndarray] | None  # in `eval`: those of a random frame


class Pi0Recipe(Pi0Reader, Recipe[Pi0Config]):
    metric = "action_error"
    task, usage = "robotics", "trainloom serve MODEL"
    encoder_module = None
    training_assets = (backbone.WEIGHTS,)

    def __init__(self, config: Pi0Config, assets: Assets) -> None:
        self.robots = load_robots(assets)
        if not all(robot.fits(config.model.dimensions) for robot in self.robots.values()):
            raise TrainloomError(f"The model's {ROBOTS} does not fit it. Copy it again.")
        self.prompter = Prompter(config, assets[TOKENIZER])
        if not config.train and config.dataset.cameras == ALL_CAMERAS:
            # A saved model reads only the cameras that it was trained on.
            cameras = dict.fromkeys(
                name for robot in self.robots.values() for name in robot.cameras
            )
            config = replace(config, dataset=replace(config.dataset, cameras=tuple(cameras)))
        super().__init__(config, assets)
        state = ["expert.state"] if config.model.variant == "pi0" else []
        self.outer_modules: tuple[str, ...] = (
            "vision.patches",
            *state,
            "expert.actions",
            "expert.velocity",
        )
        self.backbone = backbone.Details.of(assets) if config.vision.encoder else None
        self.outer_modules += (BACKBONE,) if self.backbone else ()
        self._augments = config.augment.alters_images and not _reads_features(config, assets)

    @classmethod
    def fit(cls, config: Pi0Config, train: Split, reporter: Reporter) -> Assets:
        assets = super().fit(config, train, reporter)
        if not config.vision.encoder:
            return assets
        sets = [frames for frames, _ in frame_sets(train)]
        return {**assets, **backbone.fit_backbone(config, sets, reporter)}

    @classmethod
    def encode(
        cls, config: Pi0Config, assets: Assets, splits: Splits, reporter: Reporter
    ) -> Splits:
        splits = super().encode(config, assets, splits, reporter)
        for purpose, split in splits.items() if _reads_features(config, assets) else ():
            sets = [frames for frames, _ in frame_sets(split)]  # training's come first
            num_images = sum(len(frames) * len(frames.cameras) for frames in sets)
            copies = backbone.num_copies(config.augment, num_images) if purpose == "train" else 0
            for frames in sets:
                if frames.cameras and not frames.features:
                    frames.features = backbone.cache_features(
                        frames, copies, config, assets, reporter
                    )
        return splits

    def extended_assets(self, train: Split, reporter: Reporter) -> Assets:
        return {**self.assets, ROBOTS: to_asset(extended_robots(self.config, self.robots, train))}

    def describe(self) -> dict[str, str]:
        return {
            f"robot {number}" if len(self.robots) > 1 else "robot": (
                f"{name}, {len(robot.layout.state.picks)} state and "
                f"{len(robot.layout.action.picks)} action values, "
                f"{', '.join(robot.cameras) or 'no camera'}"
            )
            for number, (name, robot) in enumerate(self.robots.items(), 1)
        }

    def _meta_model(self) -> Pi0:
        with torch.device("meta"):
            encoder = (
                backbone.Backbone(self.backbone, self.config.vision) if self.backbone else None
            )
            return Pi0(self.config, encoder)

    def build_model(self) -> nn.Module:
        """Frozen weights become bf16 before allocation: 3B of them would take 13 GB in fp32."""
        model = self._meta_model()
        if self.config.model.frozen_bf16:
            frozen = self.frozen()
            for name, weight in model.named_parameters():
                if longest_prefix(name, frozen):
                    weight.data = weight.data.bfloat16()
        initialize(model.to_empty(device=torch.get_default_device()))
        if model.vision.backbone and torch.get_default_device().type != "meta":
            model.vision.backbone.load_state_dict(backbone.pretrained_weights(self.assets))
        return model

    def optimizer_group(self, name: str, weight: Tensor) -> tuple[float, bool]:
        return (BACKBONE_RATE, False) if name.startswith(BACKBONE) else (1, weight.ndim > 1)

    def restored(self, weights: Mapping[str, Tensor]) -> nn.Module:
        model = self._meta_model()
        model.load_state_dict(weights, assign=True)
        return model

    def largest(self, split: Split) -> int:
        cameras = np.array([len(frames.cameras) for frames, _ in frame_sets(split)])
        return int(cameras[split.sources].argmax())

    def frozen(self) -> Sequence[str]:
        """Includes the weights that no action depends on, which weight decay alone would change."""
        model = self.config.model
        last_block = f"language.blocks.{model.depth - 1}"
        paths = [f"{last_block}.{name}" for name in ("q", "out", "norm2", "gate", "up", "down")]
        if model.lora:
            language_weights = self._meta_model().language.state_dict(prefix="language.")
            paths += [name for name in language_weights if ".lora." not in name]
        if model.lora or not any(robot.cameras for robot in self.robots.values()):
            paths.append("vision")
        if self.backbone and not self.backbone.tuned:
            paths.append(BACKBONE)
        return [*self.config.freeze, *paths, "language.norm"]

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        return importers.adapt_weights(weights, fresh, self.config)

    def load(self, split: Split, index: int, rng: np.random.Generator, training: bool) -> Item:
        frames, row, _, end = frame = split[index]
        config = self.config
        name = frames.meta.robot
        states, actions = frames.states_and_actions()
        if features := frames.features:
            versions = features["features"].reshape(features.index["shape"])[row]
            by_camera = versions[
                rng.integers(len(versions)) if training and len(versions) > 1 else 0
            ]
            if training and (rate := config.augment.features):
                scales = (rng.random(by_camera.shape[2], np.float32) >= rate) / np.float32(1 - rate)
                by_camera = (torch.tensor(by_camera) * torch.from_numpy(scales).half()).numpy()
            images = dict(zip(frames.cameras, by_camera, strict=True))
        else:
            images = frames.images(frame)
        robot, state = self.robots[name], states[row]
        if training and config.augment.state:
            state = state.copy()
            state[robot.layout.state.picks] += config.augment.state * rng.normal(
                0, robot.state.spread
            )
        observation = Observation(images, state, frames.task(row))
        horizon, draws = config.model.horizon, config.flow.draws
        noise = rng.standard_normal((draws, horizon, len(robot.action.centre)), np.float32)
        time = rng.beta(1.5, 1, draws)
        augmentation = None
        if training and self._augments:
            cameras = (camera for camera in robot.cameras if camera in observation.images)
            augmentation = [
                augment.sample_params(config.augment, camera, rng) for camera in cameras
            ]
        chunk = actions[row : min(row + horizon, end)]
        others = None
        if not config.train and frames.cameras:
            others = frames.images(frames[int(rng.integers(len(frames)))])
        return Item(name, observation, chunk, noise, time, augmentation, others)

    def collate_observations(
        self, robots: Sequence[str], observations: Sequence[Observation]
    ) -> Batch:
        """Collates observations. `dim_mask` [batch, dimensions] marks each robot's action dims."""
        vision = self.config.vision
        model_dims = self.config.model.dimensions
        state, dim_mask = np.zeros((2, len(observations), model_dims), np.float32)
        tokens: list[list[int]] = [[]] * len(observations)
        for robot, rows in self._by_robot(robots):
            normalized = robot.normalize_state(np.array([observations[row].state for row in rows]))
            state[rows] = to_model_dims(normalized, robot.layout.state, model_dims)
            dim_mask[np.ix_(rows, robot.layout.action.places)] = 1
            for row, row_state in zip(rows, normalized, strict=True):
                tokens[row] = self.prompter.tokens(observations[row].task, row_state)
        images_by_row = []
        for name, observation in zip(robots, observations, strict=True):
            cameras, by_camera = self.robots[name].cameras, observation.images
            images_by_row.append([by_camera[camera] for camera in cameras if camera in by_camera])
        num_patches = np.array(list(map(len, images_by_row))) * (vision.size // vision.patch) ** 2
        lengths = num_patches + list(map(len, tokens))
        positions = np.arange(lengths.max())
        is_patch = positions < num_patches[:, None]
        valid = positions < lengths[:, None]
        images = np.array([image for row_images in images_by_row for image in row_images])
        arrays = {
            "images": images
            if len(images)
            else np.zeros((0, vision.size, vision.size, 3), np.uint8),
            "tokens": np.array([token for row_tokens in tokens for token in row_tokens], np.int64),
            "slots": np.append(np.flatnonzero(is_patch), np.flatnonzero(valid & ~is_patch)),
            "valid": valid,
            "state": state,
            "dim_mask": dim_mask,
        }
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def _by_robot(self, names: Sequence[str]) -> Iterator[tuple[Robot, list[int]]]:
        for name in dict.fromkeys(names):
            yield self.robots[name], [row for row, row_name in enumerate(names) if row_name == name]

    def collate(self, items: Sequence[Item]) -> Batch:
        """Past an episode's end, its last action is repeated and left out of the loss."""
        robots, observations, chunks, noises, times, augmentations, others = zip(
            *items, strict=True
        )
        batch = self.collate_observations(robots, observations)
        model, draws = self.config.model, self.config.flow.draws
        offsets = np.arange(model.horizon)
        chunk_lengths = np.array(list(map(len, chunks)))[:, None]
        actions = np.empty((len(items), model.horizon, model.dimensions), np.float32)
        noise = np.empty((len(items), draws, *actions.shape[1:]), np.float32)
        for robot, rows in self._by_robot(robots):
            channel = robot.layout.action
            last_indices = chunk_lengths[rows].cumsum(0) - 1
            indices = np.minimum(last_indices + 1 - chunk_lengths[rows] + offsets, last_indices)
            padded = np.concatenate([chunks[row] for row in rows])[indices]
            normalized = robot.normalize_actions(
                padded, np.array([observations[row].state[None] for row in rows])
            )
            actions[rows] = to_model_dims(normalized, channel, model.dimensions)
            noise[rows] = to_model_dims(
                np.array([noises[row] for row in rows]), channel, model.dimensions
            )
        loss_mask = (offsets < chunk_lengths)[..., None] * batch["dim_mask"].numpy()[:, None]
        time = 0.001 + 0.999 * np.array(times, np.float32)
        arrays = {"actions": actions, "noise": noise, "time": time, "loss_mask": loss_mask}
        if augmentations[0] is not None:
            arrays["augmentation"] = np.array(
                [params for item_params in augmentations for params in item_params], np.float32
            )
        batch |= {name: torch.from_numpy(array) for name, array in arrays.items()}
        if None not in others:
            shuffled = [
                x._replace(images=images) for x, images in zip(observations, others, strict=True)
            ]
            batch["shuffled_images"] = self.collate_observations(robots, shuffled)["images"]
        return batch | {"count": float(loss_mask.sum()) * draws}

    def counts(self, batch: Batch) -> dict[str, float]:
        return {"flow": batch["count"]}

    def prefix(self, model: Pi0, batch: Batch) -> Prefix:
        if (images := batch["images"]).dtype == torch.uint8:  # and not cached features
            images = augment.preprocess(images, self.config.augment, batch.get("augmentation"))
        return model.prefix(images, batch["tokens"], batch["slots"], batch["valid"])

    def _squared_errors(self, model: Pi0, prefix: Prefix, batch: Batch) -> Tensor:
        actions, noise, time = batch["actions"][:, None], batch["noise"], batch["time"]
        noisy = actions.lerp(noise, time[..., None, None])
        errors = model.velocity(prefix, batch["state"], noisy, time) - (noise - actions)
        return errors.square() * batch["loss_mask"][:, None]

    def loss(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        assert isinstance(model, Pi0)
        return {"flow": self._squared_errors(model, self.prefix(model, batch), batch).sum()}

    def evaluate(self, model: nn.Module, batch: Batch) -> list[Record]:
        assert isinstance(model, Pi0)
        prefix = self.prefix(model, batch)
        loss_mask = batch["loss_mask"]
        losses = self._squared_errors(model, prefix, batch).mean(1).sum((1, 2))
        inputs = batch["state"], batch["noise"][:, 0], batch["dim_mask"], self.config.flow.steps
        sampled = model.sample(prefix, *inputs)
        errors = (sampled - batch["actions"]).abs() * loss_mask
        columns = [losses, errors.sum(1), loss_mask.sum(1), sampled[:, 0]]
        if "shuffled_images" in batch:
            blind = model.sample(
                self.prefix(model, batch | {"images": batch["shuffled_images"]}), *inputs
            )
            columns.append(((blind - batch["actions"]).abs() * loss_mask).sum((1, 2)))
        arrays = [column.cpu().numpy() for column in columns]
        return [Record(*row) for row in zip(*arrays, strict=True)]

    def score(self, records: Sequence[Record], split: Split) -> Scores:
        """`action_error` is the mean absolute error of sampled chunks, in normalised units."""
        count = sum(float(record.counts.sum()) for record in records)
        errors = {
            "holding still": holding_still_error(self.robots, split, self.config.model.horizon)
        }
        if shuffled := [float(x.shuffled_error) for x in records if x.shuffled_error is not None]:
            errors["shuffled pictures"] = sum(shuffled) / count
        return Scores(
            {
                "flow_loss": sum(float(record.loss) for record in records) / count,
                "action_error": sum(float(record.errors.sum()) for record in records) / count,
            },
            baselines={name: {"action_error": error} for name, error in errors.items()},
        )

    def plot(self, records: Sequence[Record], split: Split) -> dict[str, bytes]:
        return plot_first_episode(self.robots, records, split)

    def explain(self, records: Sequence[Record], split: Split) -> Findings:
        return explain(self.robots, records, split)


def _reads_features(config: Pi0Config, assets: Assets) -> bool:
    """In training, a frozen encoder runs once for each frame."""
    return bool(config.train and config.vision.encoder and not backbone.Details.of(assets).tuned)
