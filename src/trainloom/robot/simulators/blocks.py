"""A table seen from above, with three coloured blocks, four trays and a gripper.

The first block that is let go over a tray ends the episode, so a robot that ignores its
instruction succeeds one time in twelve.
"""

import numpy as np

from trainloom.robot.simulators.base import Simulator

SIZE = 64  # pixels. Lengths below are shares of the table's side.
COLOURS = {"red": (230, 40, 40), "green": (40, 200, 60), "blue": (50, 70, 240)}
TRAYS = {
    "top left": (0.1, 0.1),
    "top right": (0.9, 0.1),
    "bottom left": (0.1, 0.9),
    "bottom right": (0.9, 0.9),
}
TABLE, TRAY_COLOUR, OPEN_COLOUR, SHUT_COLOUR = 128, 100, 255, 0
BLOCK, TRAY, HAND = 0.06, 0.1, 0.025  # half of each one's side
REACH, APART, SPEED = 0.08, 0.2, 0.08
NEAR = 0.04  # where the expert closes or opens


class Blocks(Simulator):
    robot, fps, limit = "blocks", 10, 80
    state_names = "x", "y", "closure"
    action_names = "speed_x", "speed_y", "grip"
    jolts = 0.3, 0.3, 0.2

    def reset(self, number: int, rng: np.random.Generator) -> str:
        while True:
            self.blocks = rng.uniform(0.2, 0.8, (len(COLOURS), 2))
            if (np.linalg.norm(self.blocks - np.roll(self.blocks, 1, 0), axis=1) > APART).all():
                break
        self.hand, self.shut = rng.uniform(0.05, 0.95, 2), False
        self.held: int | None = None
        self.wanted, self.tray = int(rng.integers(len(COLOURS))), str(rng.choice(list(TRAYS)))
        return f"bring the {list(COLOURS)[self.wanted]} block to the {self.tray} tray"

    def picture(self) -> np.ndarray:
        canvas = np.full((SIZE, SIZE, 3), TABLE, np.float32)
        for place in TRAYS.values():
            _paint(canvas, np.array(place), TRAY, TRAY_COLOUR)
        for block, colour in zip(self.blocks, COLOURS.values(), strict=True):
            _paint(canvas, block, BLOCK, colour)
        _paint(canvas, self.hand, HAND, SHUT_COLOUR if self.shut else OPEN_COLOUR)
        return canvas.round().astype(np.uint8)

    def state(self) -> np.ndarray:
        """The fingers close fully only on nothing."""
        return np.array([*self.hand, self.shut * (1 if self.held is None else 0.5)], np.float32)

    def expert(self) -> np.ndarray:
        carrying = self.held == self.wanted
        way = (TRAYS[self.tray] if carrying else self.blocks[self.wanted]) - self.hand
        distance = float(np.linalg.norm(way))
        grip = distance > NEAR if carrying else distance < NEAR and not self.shut
        return np.array([*way / max(distance, SPEED), grip], np.float32)

    def step(self, action: np.ndarray) -> bool | None:
        self.hand = (self.hand + SPEED * action[:2].clip(-1, 1)).clip(0, 1)
        closing, self.shut = action[2] > 0.5 and not self.shut, bool(action[2] > 0.5)
        distances = np.linalg.norm(self.blocks - self.hand, axis=1)
        if closing and distances.min() < REACH:
            self.held = int(distances.argmin())
        if self.held is None:
            return None
        self.blocks[self.held] = self.hand
        if not self.shut:
            dropped, self.held = self.held, None
            for name, place in TRAYS.items():
                if np.abs(self.hand - place).max() <= TRAY:
                    return (dropped, name) == (self.wanted, self.tray)
        return None


def _paint(
    canvas: np.ndarray, centre: np.ndarray, half: float, colour: int | tuple[int, ...]
) -> None:
    """A square whose edge pixels are covered in part, so that it moves smoothly."""
    away = np.abs(np.arange(SIZE) + 0.5 - SIZE * centre[:, None])
    across, down = (SIZE * half + 0.5 - away).clip(0, 1).astype(np.float32)
    rows = np.flatnonzero(down)
    cover = np.outer(down[rows], across)[..., None]
    canvas[rows] += cover * (np.asarray(colour, np.float32) - canvas[rows])
