"""The form of a Hub name: OWNER/NAME[@REVISION][/FOLDER], perhaps after hf://."""

import os
import re
from typing import Literal, NamedTuple
from urllib.parse import unquote

RepoType = Literal["dataset", "model"]

_NAME = re.compile(
    r"(?P<scheme>hf://(datasets/|models/)?)?(?P<repository>\w[\w.-]*/\w[\w.-]*)"
    r"(@(?P<revision>refs/(pr/\d+|convert/\w+)|\w[\w.%+-]*))?(?P<folder>(/\w[\w.=+-]*)*)/?",
    re.ASCII,
)


class HubName(NamedTuple):
    repository: str
    revision: str  # as written, with any other slash as %2F. Empty if there is none.
    folder: str  # or a file, or a data set's subset

    @classmethod
    def parse(cls, name: str) -> "HubName":
        match = _NAME.fullmatch(name)
        assert match, name
        return cls(match["repository"], match["revision"] or "", match["folder"][1:])

    @property
    def git_revision(self) -> str:
        return unquote(self.revision)

    def __str__(self) -> str:
        revision, folder = self.revision and f"@{self.revision}", self.folder and f"/{self.folder}"
        return self.repository + revision + folder


def is_hub_name(name: str) -> bool:
    """Without hf://, a name is a path where a folder OWNER exists."""
    if not (match := _NAME.fullmatch(name)):
        return False
    return bool(match["scheme"]) or not os.path.exists(name.split("/")[0])


def absolute_if_path(name: str, *built_in: str) -> str:
    """Make a path absolute. Hub names and `built_in` names stay as they are."""
    return name if name in built_in or is_hub_name(name) else os.path.abspath(name)
