"""Train your own models from a folder of data, with one command that you can kill at any moment."""

from trainloom.errors import Stopped, TrainloomError

__version__ = "0.1.0"
__all__ = ["Stopped", "TrainloomError", "__version__"]
