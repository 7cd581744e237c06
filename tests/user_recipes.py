"""A fixture for tests that import a user's recipe file."""

import sys

import pytest

from trainloom.recipes import registry


@pytest.fixture(autouse=True)
def forget_recipes(monkeypatch):
    """Whatever recipe file a test imports is forgotten after it."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(registry, "USER_RECIPES", {})
    yield
    for name in ("topics", "mine", "other"):
        sys.modules.pop(name, None)
