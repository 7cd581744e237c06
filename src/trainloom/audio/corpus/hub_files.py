"""Which files of a speech data set on the Hub to download."""

from trainloom.errors import TrainloomError, abridge
from trainloom.text.splits import without_splits


def files_to_download(name: str, files: list[str]) -> list[str]:
    """A Hub data set's parquet files if it has some, else all. Refuses several subsets."""
    tables = [file for file in files if file.endswith(".parquet")]
    subsets = sorted({without_splits(file.split("/")[:-1]) for file in tables})
    if len(subsets) > 1:
        choices = abridge((f"{name}/{subset}" for subset in subsets), 12)
        raise TrainloomError(f"{name} has several subsets. Choose from: {choices}.")
    return tables or files
