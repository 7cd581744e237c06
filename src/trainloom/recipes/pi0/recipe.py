"""The pi0 recipe: flow matching over chunks of a robot's actions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainloom.engine.data.assets import Assets
from trainloom.engine.data.examples import Split
from trainloom.engine.optim.module_paths import longest_prefix
from trainloom.engine.recipe import Batch, Recipe
from trainloom.engine.reporter import Findings, Scores
from trainloom.recipes.pi0 import augment, importers
from trainloom.recipes.pi0.config import Pi0Config
from trainloom.recipes.pi0.data import ALL, Pi0Reader, robots_in, sets_of
from trainloom.recipes.pi0.init import initialize
from trainloom.recipes.pi0.model import Pi0, Prefix
from trainloom.recipes.pi0.prompts import TOKENIZER, Prompter
from trainloom.recipes.pi0.report import Record, explain, first_episode
from trainloom.robot.observation import Observation
from trainloom.robot.scaling import Robot, to_model_dims


class Item(NamedTuple):
    """In the robot's own units, since whole batches are scaled much faster."""

    robot: str
    seen: Observation  # with pictures at the model's size
    actions: np.ndarray  # up to the episode's end
    noise: np.ndarray
    time: np.ndarray
    augmentation: list[list[float]] | None


class Pi0Recipe(Pi0Reader, Recipe[Pi0Config]):
    metric = "action_error"
    task, usage = "robotics", "trainloom serve MODEL"
    encoder_module = None

    def __init__(self, config: Pi0Config, assets: Assets) -> None:
        self.robots, self.prompter = robots_in(assets), Prompter(config, assets[TOKENIZER])
        if not config.train and config.dataset.cameras == ALL:  # a saved model reads only its own
            own = dict.fromkeys(name for robot in self.robots.values() for name in robot.cameras)
            config = replace(config, dataset=replace(config.dataset, cameras=tuple(own)))
        super().__init__(config, assets)
        state = ["expert.state"] if config.model.variant == "pi0" else []
        self.outer_modules = ("vision.patches", *state, "expert.actions", "expert.velocity")
        self._augments = config.augment != type(config.augment)()

    def describe(self) -> dict[str, str]:
        return {
            f"robot {number}" if len(self.robots) > 1 else "robot": (
                f"{name}, {len(robot.layout.state.picks)} state and "
                f"{len(robot.layout.action.picks)} action values, "
                f"{', '.join(robot.cameras) or 'no camera'}"
            )
            for number, (name, robot) in enumerate(self.robots.items(), 1)
        }

    def _skeleton(self) -> Pi0:
        with torch.device("meta"):
            return Pi0(self.config)

    def build_model(self) -> nn.Module:
        """Frozen weights get their type before their memory, or 3B of them would take 13 GB."""
        model = self._skeleton()
        if self.config.model.frozen_bf16:
            frozen = self.frozen()
            for name, weight in model.named_parameters():
                if longest_prefix(name, frozen):
                    weight.data = weight.data.bfloat16()
        initialize(model.to_empty(device=torch.get_default_device()))
        return model

    def restored(self, weights: Mapping[str, Tensor]) -> nn.Module:
        model = self._skeleton()
        model.load_state_dict(weights, assign=True)
        return model

    def largest(self, split: Split) -> int:
        cameras = np.array([len(frames.cameras) for frames, _ in sets_of(split)])
        return int(cameras[split.sources].argmax())

    def frozen(self) -> Sequence[str]:
        """Also what no action depends on, which would only decay."""
        last, model = f"language.blocks.{self.config.model.depth - 1}", self.config.model
        paths = [f"{last}.{name}" for name in ("q", "out", "norm2", "gate", "up", "down")]
        if model.lora:
            own = self._skeleton().language.state_dict(prefix="language.")
            paths += [name for name in own if ".lora." not in name]
        if model.lora or not any(robot.cameras for robot in self.robots.values()):
            paths.append("vision")
        return [*self.config.freeze, *paths, "language.norm"]

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        return importers.adapt_weights(weights, fresh, self.config)

    def load(self, split: Split, index: int, rng: np.random.Generator, training: bool) -> Item:
        frames, row, _, end = frame = split[index]
        config, name, (states, actions) = self.config, frames.meta.robot, frames.vectors()
        seen = Observation(frames.pictures(frame), states[row], frames.task(row))
        robot, horizon, draws = self.robots[name], config.model.horizon, config.flow.draws
        noise = rng.standard_normal((draws, horizon, len(robot.action.centre)), np.float32)
        time, changes = rng.beta(1.5, 1, draws), None
        if training and self._augments:
            cameras = (camera for camera in robot.cameras if camera in seen.pictures)
            changes = [augment.draw(config.augment, camera, rng) for camera in cameras]
        return Item(name, seen, actions[row : min(row + horizon, end)], noise, time, changes)

    def gather(self, robots: Sequence[str], seen: Sequence[Observation]) -> Batch:
        """Observations in the model's terms. `used` marks the dimensions of each robot's action."""
        vision, room = self.config.vision, self.config.model.dimensions
        state, used = np.zeros((2, len(seen), room), np.float32)
        tokens: list[list[int]] = [[]] * len(seen)
        for robot, rows in self._by_robot(robots):
            scaled = robot.scaled_state(np.array([seen[row].state for row in rows]))
            state[rows] = to_model_dims(scaled, robot.layout.state, room)
            used[np.ix_(rows, robot.layout.action.places)] = 1
            for row, own in zip(rows, scaled, strict=True):
                tokens[row] = self.prompter.tokens(seen[row].task, own)
        views = [
            [one.pictures[name] for name in self.robots[robot].cameras if name in one.pictures]
            for robot, one in zip(robots, seen, strict=True)
        ]
        patches = np.array(list(map(len, views))) * (vision.size // vision.patch) ** 2
        lengths = patches + list(map(len, tokens))
        order = np.arange(lengths.max())
        pictorial, valid = order < patches[:, None], order < lengths[:, None]
        pictures = np.array([picture for own in views for picture in own], np.uint8)
        arrays = {
            "pictures": pictures.reshape(-1, vision.size, vision.size, 3),
            "tokens": np.array([token for own in tokens for token in own], np.int64),
            "places": np.append(np.flatnonzero(pictorial), np.flatnonzero(valid & ~pictorial)),
            "valid": valid,
            "state": state,
            "used": used,
        }
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def _by_robot(self, names: Sequence[str]) -> Iterator[tuple[Robot, list[int]]]:
        for name in dict.fromkeys(names):
            yield self.robots[name], [row for row, own in enumerate(names) if own == name]

    def collate(self, items: Sequence[Item]) -> Batch:
        """Past an episode's end, its last action is repeated and left out of the loss."""
        robots, seen, chunks, noises, times, changes = zip(*items, strict=True)
        batch, model, draws = self.gather(robots, seen), self.config.model, self.config.flow.draws
        ahead, steps = np.arange(model.horizon), np.array(list(map(len, chunks)))[:, None]
        actions = np.empty((len(items), model.horizon, model.dimensions), np.float32)
        noise = np.empty((len(items), draws, *actions.shape[1:]), np.float32)
        for robot, rows in self._by_robot(robots):
            lasts, channel = steps[rows].cumsum(0) - 1, robot.layout.action
            places = np.minimum(lasts + 1 - steps[rows] + ahead, lasts)
            own = np.concatenate([chunks[row] for row in rows])[places]
            scaled = robot.scaled_actions(own, np.array([seen[row].state[None] for row in rows]))
            actions[rows] = to_model_dims(scaled, channel, model.dimensions)
            noise[rows] = to_model_dims(
                np.array([noises[row] for row in rows]), channel, model.dimensions
            )
        known = (ahead < steps)[..., None] * batch["used"].numpy()[:, None]
        time = 0.001 + 0.999 * np.array(times, np.float32)
        arrays = {"actions": actions, "noise": noise, "time": time, "known": known}
        if changes[0] is not None:
            arrays["augmentation"] = np.array([one for own in changes for one in own], np.float32)
        batch |= {name: torch.from_numpy(array) for name, array in arrays.items()}
        return batch | {"count": float(known.sum()) * draws}

    def counts(self, batch: Batch) -> dict[str, float]:
        return {"flow": batch["count"]}

    def prefix(self, model: Pi0, batch: Batch) -> Prefix:
        pictures = augment.prepared(
            batch["pictures"], self.config.augment, batch.get("augmentation")
        )
        return model.prefix(pictures, batch["tokens"], batch["places"], batch["valid"])

    def _squares(self, model: Pi0, prefix: Prefix, batch: Batch) -> Tensor:
        actions, noise, time = batch["actions"][:, None], batch["noise"], batch["time"]
        noisy = actions.lerp(noise, time[..., None, None])
        errors = model.velocity(prefix, batch["state"], noisy, time) - (noise - actions)
        return errors.square() * batch["known"][:, None]

    def loss(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        assert isinstance(model, Pi0)
        return {"flow": self._squares(model, self.prefix(model, batch), batch).sum()}

    def evaluate(self, model: nn.Module, batch: Batch) -> list[Record]:
        assert isinstance(model, Pi0)
        prefix, known, steps = self.prefix(model, batch), batch["known"], self.config.flow.steps
        losses = self._squares(model, prefix, batch).mean(1).sum((1, 2))
        sampled = model.sample(prefix, batch["state"], batch["noise"][:, 0], batch["used"], steps)
        errors = (sampled - batch["actions"]).abs() * known
        each = losses, errors.sum(1), known.sum(1), sampled[:, 0]
        return [Record(*own) for own in zip(*(x.cpu().numpy() for x in each), strict=True)]

    def score(self, records: Sequence[Record], split: Split) -> Scores:
        """The error is the mean absolute one of sampled chunks, in units of the spread."""
        count = sum(float(one.counts.sum()) for one in records)
        return Scores(
            {
                "flow_loss": sum(float(one.loss) for one in records) / count,
                "action_error": sum(float(one.errors.sum()) for one in records) / count,
            }
        )

    def plot(self, records: Sequence[Record], split: Split) -> dict[str, bytes]:
        return first_episode(self.robots, records, split)

    def explain(self, records: Sequence[Record], split: Split) -> Findings:
        return explain(self.robots, records, split)
