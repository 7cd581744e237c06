"""Which rank this process is, under `--processes`, torchrun or Slurm. It needs no PyTorch."""

import os
from typing import NamedTuple


class RankInfo(NamedTuple):
    rank: int = 0
    size: int = 1
    local_rank: int = 0  # among the ranks of this machine

    @classmethod
    def from_environment(cls) -> "RankInfo":
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK")
        # Without MASTER_ADDR, Slurm's tasks are separate commands and not ranks of one.
        if "RANK" not in os.environ and "MASTER_ADDR" in os.environ:
            names = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")
        if not all(name in os.environ for name in names[:2]):
            return cls()
        return cls(*(int(os.environ.get(name, 0)) for name in names))
