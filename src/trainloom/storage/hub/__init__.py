"""Data sets and models that are given by their name on the Hugging Face Hub."""

from trainloom.storage.hub.models import ModelFiles, model_files
from trainloom.storage.hub.names import HubName, absolute_if_path, is_hub_name
from trainloom.storage.hub.snapshots import Snapshot, resolve

__all__ = [
    "HubName",
    "ModelFiles",
    "Snapshot",
    "absolute_if_path",
    "is_hub_name",
    "model_files",
    "resolve",
]
