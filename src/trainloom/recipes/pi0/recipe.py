"""The pi0 recipe: flow matching over chunks of a robot's actions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainloom.engine.assets import Assets
from trainloom.engine.data import Split
from trainloom.engine.modules import deepest
from trainloom.engine.recipe import Batch, Recipe
from trainloom.engine.reporter import Findings, Scores
from trainloom.engine.runs.saved import SavedModel
from trainloom.recipes.pi0 import augment, foreign
from trainloom.recipes.pi0.config import Pi0Config
from trainloom.recipes.pi0.data import ALL, Pi0Reading, robots_in, sets_of
from trainloom.recipes.pi0.fresh import initialize
from trainloom.recipes.pi0.model import Pi0, Prefix
from trainloom.recipes.pi0.prompts import TOKENIZER, Prompter
from trainloom.recipes.pi0.report import Record, explain, first_episode
from trainloom.robot.episodes import Frame
from trainloom.robot.scaling import Robot, placed


class Seen(NamedTuple):
    """An observation in the model's terms."""

    pictures: dict[str, np.ndarray]
    tokens: list[int]
    state: np.ndarray
    used: np.ndarray  # the dimensions that the robot's action has


class Item(NamedTuple):
    seen: Seen
    actions: np.ndarray
    steps: int  # of the chunk, before the episode ends
    noise: np.ndarray
    time: np.ndarray
    augmentation: list[list[float]] | None


class Pi0Recipe(Pi0Reading, Recipe[Pi0Config]):
    metric = "action_error"
    task, usage = "robotics", "trainloom serve MODEL"

    def __init__(self, config: Pi0Config, assets: Assets) -> None:
        self.robots, self.prompter = robots_in(assets), Prompter(config, assets[TOKENIZER])
        if not config.train and config.dataset.cameras == ALL:  # a saved model reads only its own
            own = dict.fromkeys(name for robot in self.robots.values() for name in robot.cameras)
            config = replace(config, dataset=replace(config.dataset, cameras=tuple(own)))
        super().__init__(config, assets)
        state = ["expert.state"] if config.model.variant == "pi0" else []
        self.outer_modules = ("vision.patches", *state, "expert.actions", "expert.velocity")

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
                if deepest(name, frozen):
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

    @classmethod
    def import_model(cls, name: str, config: Pi0Config) -> SavedModel | None:
        return foreign.import_model(name, config)

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        return foreign.fitted(weights, fresh, self.config)

    def see(
        self, robot: Robot, pictures: Mapping[str, np.ndarray], state: np.ndarray, task: str
    ) -> Seen:
        scaled, layout, room = robot.scaled_state(state), robot.layout, self.config.model.dimensions
        return Seen(
            {name: pictures[name] for name in robot.cameras if name in pictures},
            self.prompter.tokens(task, scaled),
            placed(scaled, layout.state, room),
            placed(np.ones(len(layout.action.picks), np.float32), layout.action, room),
        )

    def load(self, split: Split, index: int, rng: np.random.Generator, training: bool) -> Item:
        """Past the episode's end, its last action is repeated and left out of the loss."""
        frame: Frame = split[index]
        config, frames, row = self.config, frame.frames, frame.row
        robot, (states, actions) = self.robots[frames.meta.robot], frames.vectors()
        seen = self.see(robot, frames.pictures(frame), states[row], frames.task(row))
        rows = np.minimum(np.arange(row, row + config.model.horizon), frame.end - 1)
        scaled = robot.scaled_actions(actions[rows], states[row])
        chunk, draws = placed(scaled, robot.layout.action, len(seen.used)), config.flow.draws
        noise = rng.standard_normal((draws, *scaled.shape), np.float32)
        time = 0.001 + 0.999 * rng.beta(1.5, 1, draws).astype(np.float32)
        changes = None
        if training and config.augment != type(config.augment)():
            changes = [augment.draw(config.augment, name, rng) for name in seen.pictures]
        noise = placed(noise, robot.layout.action, len(seen.used))
        return Item(seen, chunk, int(rows[-1]) - row + 1, noise, time, changes)

    def gather(self, seen: Sequence[Seen]) -> Batch:
        vision = self.config.vision
        patches = np.array([len(one.pictures) for one in seen]) * (vision.size // vision.patch) ** 2
        lengths = patches + [len(one.tokens) for one in seen]
        order = np.arange(lengths.max())
        pictorial, valid = order < patches[:, None], order < lengths[:, None]
        pictures = [picture for one in seen for picture in one.pictures.values()]
        arrays = {
            "pictures": np.array(pictures, np.uint8).reshape(-1, vision.size, vision.size, 3),
            "tokens": np.array([token for one in seen for token in one.tokens], np.int64),
            "places": np.append(np.flatnonzero(pictorial), np.flatnonzero(valid & ~pictorial)),
            "valid": valid,
            "state": np.stack([one.state for one in seen]),
            "used": np.stack([one.used for one in seen]),
        }
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def collate(self, items: Sequence[Item]) -> Batch:
        seen, actions, steps, noise, time, changes = zip(*items, strict=True)
        batch = self.gather(seen)
        inside = np.arange(self.config.model.horizon) < np.array(steps)[:, None]
        known = inside[..., None] * batch["used"].numpy()[:, None]
        arrays = {"actions": actions, "noise": noise, "time": time, "known": known}
        if changes[0] is not None:
            arrays["augmentation"] = [one for own in changes for one in own]
        batch |= {name: torch.from_numpy(np.array(x, np.float32)) for name, x in arrays.items()}
        return batch | {"count": float(known.sum()) * self.config.flow.draws}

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


RECIPE = Pi0Recipe
