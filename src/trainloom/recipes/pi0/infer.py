"""π0 as a policy, from observations to actions in the robot's units."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from PIL import Image

from trainloom.recipes.pi0.model import Pi0
from trainloom.recipes.pi0.recipe import Pi0Recipe
from trainloom.robot.observation import Observation, parse_observation
from trainloom.robot.scaling import Robot, to_model_dims
from trainloom.robot.video import resize_with_padding
from trainloom.tasks.policy import Policy, choose_robot


def only_robot(recipe: Pi0Recipe) -> tuple[str, Robot]:
    """The recipe's robot. Raises if it has several; `Pi0Policy.for_robot` selects one."""
    name = str(choose_robot(list(recipe.robots), None))
    return name, recipe.robots[name]


class Pi0Policy(Policy[Pi0Recipe, Pi0]):
    def setup(self) -> None:
        self.robots = list(self.recipe.robots)

    def for_robot(self, name: str | None) -> Self:
        policy = super().for_robot(name)
        robot = self.recipe.robots[name := str(policy.robot)]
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
        return self.denoise(parse_observation(observation, robot), self.noise(rng))

    def noise(self, rng: np.random.Generator) -> np.ndarray:
        _, robot = only_robot(self.recipe)
        shape = self.recipe.config.model.horizon, len(robot.action.centre)
        return rng.standard_normal(shape, np.float32)

    @torch.inference_mode()
    def denoise(self, observation: Observation, noise: np.ndarray) -> np.ndarray:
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
        normalized = self.model.sample(recipe.prefix(self.model, batch), *inputs)[0].cpu().numpy()
        return robot.unnormalize_actions(normalized[:, robot.layout.action.places], state)
