"""The config.json of `trainloom export --format lerobot-plugin`."""

from dataclasses import dataclass
from typing import NoReturn

from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.rtc.configuration_rtc import RTCConfig

NOT_TRAINABLE = "LeRobot only runs this policy. Train it with `trainloom train pi0`."


@PreTrainedConfig.register_subclass("trainloom")
@dataclass
class TrainloomConfig(PreTrainedConfig):
    chunk_size: int = 1
    n_action_steps: int = 1  # played before the next chunk, without real-time chunking
    action_feature_names: list[str] | None = None  # LeRobot puts the robot's joints in this order
    state_names: list[str] | None = None  # of the state, if LeRobot orders that by them too
    default_task: str = ""
    rtc_config: RTCConfig | None = None

    @property
    def observation_delta_indices(self) -> None:
        return None

    @property
    def action_delta_indices(self) -> list[int]:
        return list(range(self.chunk_size))

    @property
    def reward_delta_indices(self) -> None:
        return None

    def validate_features(self) -> None:
        """Trainloom checks each observation itself."""

    def get_optimizer_preset(self) -> NoReturn:
        raise NotImplementedError(NOT_TRAINABLE)

    def get_scheduler_preset(self) -> None:
        return None
