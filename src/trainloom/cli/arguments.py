"""Parsing one command's words: its arguments, and settings as flags."""

import argparse
import contextlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from trainloom.engine.config import settings
from trainloom.engine.config.schema import Config
from trainloom.errors import TrainloomError
from trainloom.recipes import plugins, registry
from trainloom.recipes.spec import AnySpec

HARDWARE_SETTINGS = ("hardware.device", "hardware.threads")
SCORING_SETTINGS = ("validation.batch_size", *HARDWARE_SETTINGS)
MODEL_HELP = "a run folder, its model/ or a checkpoint; or another toolkit's model"
_SETTING = "setting:"  # prefix of the attributes that hold settings


class Parser(argparse.ArgumentParser):
    """It knows the words, since the recipe that they name decides which flags there are."""

    def __init__(self, command: str, description: str, words: Sequence[str]) -> None:
        super().__init__(f"trainloom {command}", description=description, allow_abbrev=False)
        self.command, self.words = command, list(map(_with_hyphens, words))
        self.example = ""

    def format_help(self) -> str:
        return (f"example: {self.example}\n\n" if self.example else "") + super().format_help()

    def error(self, message: str) -> NoReturn:
        raise TrainloomError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def add_model(self) -> None:
        self.add_argument("model", metavar="MODEL", help=MODEL_HELP)
        self.add_recipe()

    def add_recipe(self) -> None:
        self.add_argument(
            "--recipe",
            metavar="FILE.py",
            action="append",
            default=[],
            help="for a model of your own recipe",
        )

    def add_seed(self) -> None:
        self.add_argument("--seed", metavar="N", type=between(0, 2**63 - 1), default=0, help="[0]")

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print the result as one JSON object")

    def add_settings(
        self, defaults: Config, keys: Sequence[str], title: str = "", hidden: bool = False
    ) -> None:
        known, values = settings.describe(type(defaults)), settings.values(defaults)
        groups: dict[str, Any] = {}
        for key in keys:
            section, is_bool = (
                title or key.rpartition(".")[0] or "run",
                known[key].base_type is bool,
            )
            if section not in groups:
                groups[section] = self.add_argument_group(section)
            text = f"{known[key].full_help} [{settings.show(values[key])}]".replace("%", "%%")
            groups[section].add_argument(
                settings.flag(key),
                dest=_SETTING + key,
                default=argparse.SUPPRESS,
                metavar="true|false" if is_bool else "VALUE",
                help=argparse.SUPPRESS if hidden else text,
                **({"nargs": "?", "const": "true"} if is_bool else {}),
            )

    def add_command_settings(self, shared: Sequence[str] = ()) -> None:
        """The `shared` settings of every recipe, and those that each recipe gives this command."""
        self.add_settings(Config(), shared)
        named = map(registry.register, self._values_of("--recipe"))
        self._add_settings_of(registry.BUILT_IN | {name: registry.get_spec(name) for name in named})
        if self._unknown_flags():  # importing an installed recipe is slow, so only now
            self._add_settings_of({name: registry.get_spec(name) for name in plugins.installed()})

    def parse(self) -> argparse.Namespace:
        for flag in self._unknown_flags():
            advice = settings.nearest(flag, self._flags())
            raise TrainloomError(f"There is no setting {flag}. {advice}")
        args = self.parse_intermixed_args(self.words)
        args.flags = {
            name.removeprefix(_SETTING): value
            for name, value in vars(args).items()
            if name.startswith(_SETTING)
        }
        return args

    def _add_settings_of(self, specs: Mapping[str, AnySpec]) -> None:
        """Each under the names of the recipes that have it, with the first one's value."""
        owners, taken = defaultdict(list), self._flags()
        for name, spec in specs.items():
            names = spec.command_settings.get(self.command, ())
            for key in settings.expand(names, type(spec.default_preset())) if names else ():
                if settings.flag(key) not in taken:
                    owners[key].append(name)
        for group in dict.fromkeys(map(tuple, owners.values())):
            keys = [key for key, recipes in owners.items() if tuple(recipes) == group]
            self.add_settings(specs[group[0]].default_preset(), keys, ", ".join(group))

    def _flags(self) -> list[str]:
        return [flag for action in self._actions for flag in action.option_strings]

    def _options(self) -> list[str]:
        return self.words[: self.words.index("--") if "--" in self.words else None]

    def _unknown_flags(self) -> list[str]:
        flags = (word.partition("=")[0] for word in self._options() if word.startswith("--"))
        return [flag for flag in flags if flag not in self._flags()]

    def _values_of(self, flag: str) -> list[str]:
        if flag not in self._flags():
            return []
        parser = Parser(self.command, "", self.words)
        parser.add_argument(flag, dest="values", action="append", default=[])
        words = [word for word in self.words if word not in ("-h", "--help")]
        return list(parser.parse_known_args(words)[0].values)


def _with_hyphens(word: str) -> str:
    """--batch.micro_size, as config.yaml spells it, means --batch.micro-size."""
    flag, equals, value = word.partition("=")
    return flag.replace("_", "-") + equals + value if word.startswith("--") else word


def between(low: int, high: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (text.isdecimal() and len(text) < 20 and low <= int(text) <= high):
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number from {low} to {high:,}"
            )
        return int(text)

    return read


small_count, episode_count = between(1, 256), between(1, 100_000)


def fraction(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1")
