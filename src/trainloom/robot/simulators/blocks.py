"""A table seen from above, with three coloured blocks, four trays and a gripper.

The first block that is released over a tray ends the episode, so a robot that ignores its
instruction succeeds one time in twelve.
"""

import numpy as np

from trainloom.robot.simulators.base import Simulator

SIZE = 64  # pixels. Lengths below are fractions of the table's side.
COLOURS = {"red": (230, 40, 40), "green": (40, 200, 60), "blue": (50, 70, 240)}
TRAYS = {
    "top left": (0.1, 0.1),
    "top right": (0.9, 0.1),
    "bottom left": (0.1, 0.9),
    "bottom right": (0.9, 0.9),
}
TABLE_COLOUR, TRAY_COLOUR, OPEN_COLOUR, CLOSED_COLOUR = 128, 100, 255, 0
BLOCK, TRAY, HAND = 0.06, 0.1, 0.025  # half side lengths
GRASP_RADIUS = 0.08
MIN_DISTANCE = 0.2  # between blocks at the start
SPEED = 0.08  # per step
NEAR = 0.04  # distance to the goal at which the expert closes or opens


class Blocks(Simulator):
    robot = "blocks"
    fps = 10
    max_steps = 80
    state_names = "x", "y", "closure"
    action_names = "speed_x", "speed_y", "grip"
    action_noise = 0.3, 0.3, 0.2

    def reset(self, episode: int, rng: np.random.Generator) -> str:
        while True:
            self.blocks = rng.uniform(0.2, 0.8, (len(COLOURS), 2))
            if (
                np.linalg.norm(self.blocks - np.roll(self.blocks, 1, 0), axis=1) > MIN_DISTANCE
            ).all():
                break
        self.hand = rng.uniform(0.05, 0.95, 2)
        self.closed = False
        self.held: int | None = None
        self.target_block = int(rng.integers(len(COLOURS)))
        self.target_tray = str(rng.choice(list(TRAYS)))
        return f"bring the {list(COLOURS)[self.target_block]} block to the {self.target_tray} tray"

    def image(self) -> np.ndarray:
        canvas = np.full((SIZE, SIZE, 3), TABLE_COLOUR, np.float32)
        for position in TRAYS.values():
            _paint_square(canvas, np.array(position), TRAY, TRAY_COLOUR)
        for block, colour in zip(self.blocks, COLOURS.values(), strict=True):
            _paint_square(canvas, block, BLOCK, colour)
        _paint_square(canvas, self.hand, HAND, CLOSED_COLOUR if self.closed else OPEN_COLOUR)
        return canvas.round().astype(np.uint8)

    def state(self) -> np.ndarray:
        """x, y and closure, which is 0.5 around a block and 1 only when the gripper is empty."""
        return np.array([*self.hand, self.closed * (1 if self.held is None else 0.5)], np.float32)

    def expert(self) -> np.ndarray:
        carrying = self.held == self.target_block
        offset = (
            TRAYS[self.target_tray] if carrying else self.blocks[self.target_block]
        ) - self.hand
        distance = float(np.linalg.norm(offset))
        grip = distance > NEAR if carrying else distance < NEAR and not self.closed
        return np.array([*offset / max(distance, SPEED), grip], np.float32)

    def step(self, action: np.ndarray) -> bool | None:
        self.hand = (self.hand + SPEED * action[:2].clip(-1, 1)).clip(0, 1)
        closing = action[2] > 0.5 and not self.closed
        self.closed = bool(action[2] > 0.5)
        distances = np.linalg.norm(self.blocks - self.hand, axis=1)
        if closing and distances.min() < GRASP_RADIUS:
            self.held = int(distances.argmin())
        if self.held is None:
            return None
        self.blocks[self.held] = self.hand
        if not self.closed:
            dropped, self.held = self.held, None
            for name, position in TRAYS.items():
                if np.abs(self.hand - position).max() <= TRAY:
                    return (dropped, name) == (self.target_block, self.target_tray)
        return None


def _paint_square(
    canvas: np.ndarray, centre: np.ndarray, half_side: float, colour: int | tuple[int, ...]
) -> None:
    """Antialiased, so that the square moves smoothly."""
    distance = np.abs(np.arange(SIZE) + 0.5 - SIZE * centre[:, None])
    x_cover, y_cover = (SIZE * half_side + 0.5 - distance).clip(0, 1).astype(np.float32)
    rows = np.flatnonzero(y_cover)
    cover = np.outer(y_cover[rows], x_cover)[..., None]
    canvas[rows] += cover * (np.asarray(colour, np.float32) - canvas[rows])
