"""A trained policy, from observations to actions in the robot's own units."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from trainloom.engine.hardware import Hardware
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, suggest
from trainloom.recipes.pi0.model import Pi0
from trainloom.recipes.pi0.recipe import Pi0Recipe
from trainloom.robot.observation import Observation
from trainloom.robot.scaling import to_model_dims
from trainloom.robot.video import resize_with_padding


def choose_robot(recipe: Pi0Recipe, name: str | None) -> str:
    if name is None and len(recipe.robots) > 1:
        raise TrainloomError(f"Choose one of {', '.join(recipe.robots)} with --robot.")
    if name is not None and name not in recipe.robots:
        raise TrainloomError(f"The model has not learnt {name}. {suggest(name, recipe.robots)}")
    return name or next(iter(recipe.robots))


@dataclass
class Pi0Policy:
    recipe: Pi0Recipe
    model: Pi0
    hardware: Hardware
    reporter: Reporter = Reporter()
    name: str | None = None  # of the robot, for a model that has learnt several

    def __post_init__(self) -> None:
        self.name = choose_robot(self.recipe, self.name)
        self.robot, self.horizon = self.recipe.robots[self.name], self.recipe.config.model.horizon

    def noise(self, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal((self.horizon, len(self.robot.action.centre)), np.float32)

    @torch.inference_mode()
    def act(self, observation: Observation, noise: np.ndarray) -> np.ndarray:
        """[horizon, the robot's action], from noise of that shape."""
        recipe, robot, config = self.recipe, self.robot, self.recipe.config
        pictures, state, task = observation
        small = {
            k: resize_with_padding(Image.fromarray(x), config.vision.size)
            for k, x in pictures.items()
        }
        wide = torch.from_numpy(
            to_model_dims(noise[None], robot.layout.action, config.model.dimensions)
        )
        batch = recipe.gather([str(self.name)], [Observation(small, state, task)])
        batch = self.hardware.move(batch | {"noise": wide})
        given = batch["state"], batch["noise"], batch["used"], config.flow.steps
        scaled = self.model.sample(recipe.prefix(self.model, batch), *given)[0].cpu().numpy()
        return robot.own_actions(scaled[:, robot.layout.action.places], state)


INFERENCE = Pi0Policy
