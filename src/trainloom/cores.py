"""How many cores there are to use."""

import os
import sys


def usable_cores() -> int:
    """Those of this process, which Slurm, taskset or a container may have narrowed."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
