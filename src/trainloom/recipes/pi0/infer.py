"""π0 as a policy, from observations to actions in the robot's units."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from PIL import Image

from trainloom.ops.packing import upload
from trainloom.recipes.pi0.model import Pi0
from trainloom.recipes.pi0.recipe import Pi0Recipe
from trainloom.robot.observation import (
    Observation,
    Remaining,
    parse_observation,
    parse_remaining,
    parse_state,
)
from trainloom.robot.scaling import Robot, to_model_dims
from trainloom.robot.video import resize_with_padding
from trainloom.tasks.policy import Policy, choose_robot

# As shares of the range that was demonstrated, at each of its ends.
ACTION_MARGIN, STATE_MARGIN = 0.05, 0.25


def only_robot(recipe: Pi0Recipe) -> tuple[str, Robot]:
    """The recipe's robot. Raises if it has several; `Pi0Policy.for_robot` selects one."""
    name = str(choose_robot(list(recipe.robots), None))
    return name, recipe.robots[name]


class Pi0Policy(Policy[Pi0Recipe, Pi0]):
    def setup(self) -> None:
        self.robots = list(self.recipe.robots)

    def for_robot(self, name: str | None) -> Self:
        policy = super().for_robot(name)
        name = str(policy.robot)
        robot = self.recipe.robots[name]
        policy.recipe = copy.copy(self.recipe)
        policy.recipe.robots, policy.robots = {name: robot}, [name]
        policy.instructions = robot.tasks
        return policy

    def describe(self) -> dict[str, Any]:
        name, robot = only_robot(self.recipe)
        return {"robot": name, **robot.describe()}

    def predict_actions(
        self, observation: Mapping[str, Any], rng: np.random.Generator
    ) -> np.ndarray:
        _, robot = only_robot(self.recipe)
        remaining = parse_remaining(observation, robot, self.recipe.config.model.horizon)
        actions = self.denoise(parse_observation(observation, robot), self.noise(rng), remaining)
        if robot.action_range:
            return actions.clip(*robot.action_range.widened(ACTION_MARGIN))
        return actions

    def warnings(self, observation: Mapping[str, Any]) -> dict[str, str]:
        _, robot = only_robot(self.recipe)
        if not (known := robot.state_range):
            return {}
        channel = robot.layout.state
        state = parse_state(observation, robot)[channel.picks]
        low, high = known.widened(STATE_MARGIN)
        slack = STATE_MARGIN * np.median(robot.state.spread or [0])  # for a joint that never moved
        return {
            (name := channel.names[channel.picks[x]]): (
                f"{name} is {state[x]:.4g}, and was between {known.low[x]:.4g} and "
                f"{known.high[x]:.4g} in the demonstrations. Check its units and calibration."
            )
            for x in np.flatnonzero((state < low - slack) | (state > high + slack))
        }

    def noise(self, rng: np.random.Generator) -> np.ndarray:
        _, robot = only_robot(self.recipe)
        shape = self.recipe.config.model.horizon, len(robot.action.centre)
        return rng.standard_normal(shape, np.float32)

    @torch.inference_mode()
    def denoise(
        self, observation: Observation, noise: np.ndarray, remaining: Remaining | None = None
    ) -> np.ndarray:
        """Actions [horizon, action values] in the robot's units, from noise of that shape."""
        recipe, config = self.recipe, self.recipe.config
        name, robot = only_robot(recipe)
        images, state, task = observation
        resized = {
            camera: resize_with_padding(Image.fromarray(image), config.vision.size)
            for camera, image in images.items()
        }
        padded_noise = to_model_dims(noise[None], robot.layout.action, config.model.dimensions)
        batch = recipe.collate_observations([name], [Observation(resized, state, task)])
        batch = self.hardware.move(batch | {"noise": torch.from_numpy(padded_noise)})
        inputs = batch["state"], batch["noise"], batch["dim_mask"], config.flow.steps
        guide = self._guide(remaining, state) if remaining else None
        normalized = (
            self.model.sample(recipe.prefix(self.model, batch), *inputs, guide)[0].cpu().numpy()
        )
        return robot.unnormalize_actions(normalized[:, robot.layout.action.places], state)

    def _guide(self, remaining: Remaining, state: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """The actions that will have been played count in full, and later ones ever less."""
        _, robot = only_robot(self.recipe)
        model, channel, count = (
            self.recipe.config.model,
            robot.layout.action,
            len(remaining.actions),
        )
        actions = np.zeros((model.horizon, len(channel.names)), np.float32)
        actions[:count, channel.picks] = remaining.actions
        target = to_model_dims(robot.normalize_actions(actions, state), channel, model.dimensions)
        delay = min(remaining.delay, count)
        weights = ((count - np.arange(model.horizon)) / (count - delay + 1)).clip(0, 1)
        return upload(target, self.device), upload(weights.astype(np.float32), self.device)
