import math

import pytest

from trainloom.engine.config.schema import Config, OptimConfig, ScheduleConfig
from trainloom.engine.optim.schedules import lr_factor

HALF_WAY = 0.1 + 0.9 * 0.5
CASES = [
    ("constant", {}, {0: 1, 99: 1}),
    ("constant", {"warmup_steps": 9}, {0: 0.1, 8: 0.9, 9: 1}),
    ("constant", {"warmup_ratio": 0.04}, {0: 0.2, 4: 1}),
    ("linear", {"warmup_steps": 20, "min_lr_ratio": 0.1}, {20: 1, 60: HALF_WAY}),
    ("polynomial", {"warmup_steps": 20}, {20: 1, 60: 0.25}),
    ("polynomial", {"power": 3.0}, {50: 0.125}),
    ("noam", {"warmup_steps": 4, "min_lr_ratio": 0.9}, {0: 0.25, 3: 1, 15: 0.5}),
    ("noam", {}, {0: 1, 3: 0.5}),
    ("noam-hold", {"warmup_steps": 4, "stable_steps": 6}, {0: 0.2, 4: 1, 10: 1, 22: 0.5}),
    ("noam-hold", {"warmup_steps": 4, "power": 1.0, "min_lr": 0.2}, {16: 0.25, 99: 0.1}),
    ("cosine", {"warmup_steps": 9, "min_lr": 0.2}, {0: 0.1, 50: HALF_WAY}),
    ("cosine", {"warmup_steps": 9}, {9: (1 + math.cos(0.09 * math.pi)) / 2}),
    ("cosine", {"restarts": 1}, {25: 0.5, 50: 1, 75: 0.5}),
    (
        "warmup-stable-cosine",
        {"warmup_steps": 9, "stable_steps": 51},
        {59: 1, 80: 0.505, 100: 0.01},
    ),
    ("warmup-stable-cosine", {"stable_ratio": 0.5, "min_lr_ratio": 0.1}, {50: 1, 75: HALF_WAY}),
]


@pytest.mark.parametrize(("name", "options", "expected"), CASES)
def test_values_worked_out_from_the_formulas(name, options, expected):
    config = Config(steps=100, optim=OptimConfig(lr=2.0), schedule=ScheduleConfig(name, **options))
    assert {step: lr_factor(config, step) for step in expected} == pytest.approx(expected)
