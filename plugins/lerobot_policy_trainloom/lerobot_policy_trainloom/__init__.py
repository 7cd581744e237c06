"""Importing this registers the policy type `trainloom` with LeRobot."""

from lerobot_policy_trainloom.configuration_trainloom import TrainloomConfig

__all__ = ["TrainloomConfig"]
