"""Parsing one command's words: its own arguments, and settings as flags."""

import argparse
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from trainloom.engine.config import settings
from trainloom.engine.config.schema import Config
from trainloom.errors import TrainloomError

_SETTING = "setting:"  # prefix of the attributes that hold settings


class Parser(argparse.ArgumentParser):
    def __init__(self, name: str, about: str, usage: str | None = None) -> None:
        super().__init__(f"trainloom {name}", usage, about, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise TrainloomError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def add_settings(self, defaults: Config, keys: Sequence[str], title: str = "") -> None:
        known, values = settings.describe(type(defaults)), settings.values(defaults)
        groups: dict[str, Any] = {}
        for key in keys:
            section, kind = title or key.rpartition(".")[0] or "run", known[key].core
            if section not in groups:
                groups[section] = self.add_argument_group(section)
            groups[section].add_argument(
                settings.flag(key),
                dest=_SETTING + key,
                default=argparse.SUPPRESS,
                metavar="true|false" if kind is bool else "VALUE",
                help=f"{known[key].about} [{settings.show(values[key])}]".replace("%", "%%"),
                **({"nargs": "?", "const": "true"} if kind is bool else {}),
            )

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        # --batch.micro_size, as config.yaml spells it, means --batch.micro-size.
        words = [
            "=".join([word.split("=")[0].replace("_", "-"), *word.split("=")[1:]])
            if word.startswith("--")
            else word
            for word in words
        ]
        known = [flag for action in self._actions for flag in action.option_strings]
        for word in words[: words.index("--") if "--" in words else None]:
            if word.startswith("--") and (flag := word.split("=")[0]) not in known:
                raise TrainloomError(f"There is no setting {flag}. {settings.nearest(flag, known)}")
        args = self.parse_intermixed_args(words)
        found = vars(args).items()
        args.flags = {k.removeprefix(_SETTING): v for k, v in found if k.startswith(_SETTING)}
        return args


def between(least: int, most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number from {least} to {most:,}"
            )
        return int(text)

    return read


count, episodes = between(1, 256), between(1, 100_000)


def seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1")
