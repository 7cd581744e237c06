"""Meta-World, where it is installed. OpenGL is only loaded in subprocesses."""

import importlib.util
import json

import pytest

from benchmarks.common import trainloom
from tests.support import train

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not importlib.util.find_spec("metaworld"), reason="needs metaworld"),
]


def test_a_rollout_takes_the_tasks_that_were_recorded(tmp_path):
    data = tmp_path / "episodes"
    trainloom("record", "metaworld:reach,door-open", "--out", data, "--episodes", 4)
    run = train("pi0", data, tmp_path / "run", 2)
    result = json.loads(trainloom("rollout", run, "--episodes", 2, "--flow.steps", 1, "--json"))
    assert [(row["task"], row["episodes"]) for row in result["tasks"]] == [
        ("door open", 1),
        ("reach", 1),
    ]
