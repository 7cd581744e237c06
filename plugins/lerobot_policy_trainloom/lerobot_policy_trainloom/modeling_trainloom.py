"""A Trainloom model as a LeRobot policy. It takes and gives the robot's own units."""

from collections import deque
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import torch
from huggingface_hub import snapshot_download
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.pretrained import PreTrainedPolicy
from torch import Tensor

import trainloom
from lerobot_policy_trainloom.configuration_trainloom import NOT_TRAINABLE, TrainloomConfig


class TrainloomPolicy(PreTrainedPolicy):
    config_class, name = TrainloomConfig, "trainloom"

    def __init__(self, config: TrainloomConfig, folder: Path) -> None:
        super().__init__(config)
        device = torch.device(config.device).type
        self.model = trainloom.load(folder / "trainloom", hardware={"device": device})
        self.network = self.model.module  # where LeRobot looks for the parameters
        self._action_queue: deque[Tensor] = deque()

    @classmethod
    def from_pretrained(
        cls,
        pretrained_name_or_path: str | Path,
        *,
        config: TrainloomConfig | None = None,
        revision: str | None = None,
        **_: Any,
    ) -> Self:
        if not (folder := Path(pretrained_name_or_path)).is_dir():
            folder = Path(snapshot_download(folder.as_posix(), revision=revision))
        return cls(config or PreTrainedConfig.from_pretrained(folder), folder).eval()

    def supports_rtc(self) -> bool:
        return True

    def reset(self) -> None:
        self._action_queue.clear()

    def select_action(self, batch: dict[str, Any], **_: Any) -> Tensor:
        if not self._action_queue:
            chunks = self.predict_action_chunk(batch)[:, : self.config.n_action_steps]
            self._action_queue.extend(chunks.unbind(1))
        return self._action_queue.popleft()

    def predict_action_chunk(
        self,
        batch: dict[str, Any],
        inference_delay: int = 0,
        prev_chunk_left_over: Tensor | None = None,
        **_: Any,
    ) -> Tensor:
        """(robots, steps, action values)."""
        config, tasks, chunks = self.config, batch.get("task"), []
        inputs = {key: batch[key] for key in config.input_features if key in batch}
        for row in range(len(next(iter(inputs.values())))):
            observation = {key: x[row].float().cpu().numpy() for key, x in inputs.items()}
            task = tasks[row] if isinstance(tasks, list | tuple) else tasks
            observation |= {
                "prompt": task or config.default_task,
                "state_names": config.state_names,
            }
            if prev_chunk_left_over is not None:
                observation["remaining_actions"] = prev_chunk_left_over.float().cpu().numpy()
                observation["delay"] = min(inference_delay, config.chunk_size - 1)
            chunks.append(self.model.act(observation))
        return torch.from_numpy(np.stack(chunks)).to(config.device)

    def forward(self, batch: dict[str, Any]) -> NoReturn:
        raise NotImplementedError(NOT_TRAINABLE)

    def get_optim_params(self) -> NoReturn:
        raise NotImplementedError(NOT_TRAINABLE)
