"""Reading, layering and comparing settings. Flags and YAML pass through the same typed parser."""

import dataclasses
import functools
import json
import math
import re
import reprlib
import types
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import yaml

from trainloom import limits
from trainloom.engine.config.schema import Config
from trainloom.errors import TrainloomError, suggest

C = TypeVar("C", bound=Config)
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# The surrogates that are left out stand for the bytes of a file name that is not UTF-8.
_NOT_TEXT = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
_abridged = reprlib.Repr()
_abridged.maxstring, _abridged.maxlevel = 200, 2


class Setting(NamedTuple):
    type: Any
    help: str
    free: bool
    one_of: str | None
    legacy: Any

    @property
    def optional(self) -> bool:
        return types.NoneType in typing.get_args(self.type)

    @property
    def base_type(self) -> Any:
        """The type without `| None`."""
        return typing.get_args(self.type)[0] if self.optional else self.type

    @property
    def full_help(self) -> str:
        """The help text, followed by the choices if there are any."""
        if typing.get_origin(self.base_type) is not typing.Literal:
            return self.help
        return f"{self.help} One of: {', '.join(typing.get_args(self.base_type))}."


def describe(section: type) -> Mapping[str, Setting]:
    """Every setting of a config class, by dotted key."""
    return _describe(section, "")


@functools.lru_cache(maxsize=256)
def _describe(section: type, prefix: str) -> Mapping[str, Setting]:
    described: dict[str, Setting] = {}
    hints = typing.get_type_hints(section, include_extras=True)
    for field in dataclasses.fields(section):
        annotation, metadata = hints[field.name], field.metadata
        if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
            described |= _describe(annotation, f"{prefix}{field.name}.")
        else:
            one_of = metadata.get("one_of") and prefix + metadata["one_of"]
            legacy = metadata.get("legacy", dataclasses.MISSING)
            described[prefix + field.name] = Setting(
                annotation, metadata.get("help", ""), metadata.get("free", False), one_of, legacy
            )
    return described


def values(config: Config) -> dict[str, Any]:
    """Every setting's value, by dotted key."""
    return {
        key: functools.reduce(getattr, key.split("."), config) for key in describe(type(config))
    }


def expand(names: Iterable[str], config: type[Config]) -> list[str]:
    """The dotted keys that `names` cover. A name is a setting or a whole section."""
    known = describe(config)
    return [key for name in names for key in known if f"{key}.".startswith(f"{name}.")]


def flag(key: str) -> str:
    return "--from" if key == "parent" else "--" + key.replace("_", "-")


def nearest(wrong: str, flags: list[str]) -> str:
    """A suggestion for an unknown flag. The right name in the wrong section comes first."""
    name = wrong.lstrip("-").split(".")[-1]
    same_name = [other for other in flags if other.lstrip("-").split(".")[-1] == name]
    return f"Did you mean {' or '.join(same_name)}?" if same_name else suggest(wrong, flags)


def show(value: Any) -> str:
    """Format a value as it would be typed after its flag."""
    if isinstance(value, dict):
        value = tuple(f"{key}={item}" for key, item in value.items())
    if isinstance(value, tuple | list):
        return ",".join(map(str, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def as_flags(stored: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Flatten nested settings to flags and their text. Needs no recipe."""
    flags: dict[str, str] = {}
    for key, value in stored.items():
        nested = isinstance(value, dict) and value
        flags |= as_flags(value, f"{prefix}{key}.") if nested else {flag(prefix + key): show(value)}
    return flags


def override(config: C, layer: Mapping[str, Any], origin: Path | None = None) -> C:
    """Apply one layer of settings, nested or dotted. `origin` is its file, None for flags."""
    known, current = describe(type(config)), values(config)
    try:
        changes = {key: _parse(key, known[key], raw) for key, raw in _flatten(layer, known).items()}
        chosen = [key for key, value in changes.items() if known[key].one_of and value is not None]
        for key in chosen:
            for other in known:
                if other == key or known[other].one_of != known[key].one_of:
                    continue
                # A run's config also holds the steps derived from its epochs or budget.
                if other in chosen and not (origin and "steps" in (key, other)):
                    raise TrainloomError(f"Give {flag(key)} or {flag(other)}, not both.")
                if other not in changes and changes[key] != current[key]:
                    changes[other] = None
    except TrainloomError as error:
        raise TrainloomError(f"{origin}: {error}" if origin else str(error)) from None
    for key, value in changes.items():
        config = _replace(config, key.split("."), value)
    return config


def from_stored(config_class: type[C], stored: Mapping[str, Any], origin: Path) -> C:
    """A run's or a model's settings. One that it predates takes its legacy value."""
    legacy = {
        key: setting.legacy
        for key, setting in describe(config_class).items()
        if setting.legacy is not dataclasses.MISSING
    }
    return override(override(config_class(), legacy), stored, origin)


def predates(config_class: type[Config], stored: Mapping[str, Any]) -> bool:
    """Whether an earlier version stored these settings, as one with a legacy value is absent."""
    known = describe(config_class)
    absent = known.keys() - _flatten(stored, known).keys()
    return any(known[key].legacy is not dataclasses.MISSING for key in absent)


def differences(old: Config, new: Config) -> dict[str, str]:
    """The changed settings that can alter a run's result, each with a line to show."""
    before, known = values(old), describe(type(old))
    return {
        key: f"{flag(key)} was {show(before[key])}, now {show(value)}"
        for key, value in values(new).items()
        if value != before[key] and not known[key].free
        if not (key == "init" and new.round)  # a path inside the run, which may have moved
    }


def require_recipe(actual: str, expected: str, where: object) -> None:
    if actual != expected:
        raise TrainloomError(f"{where} belongs to the {actual} recipe, not to {expected}.")


def to_yaml(config: Config) -> str:
    plain = json.loads(json.dumps(dataclasses.asdict(config)))
    return yaml.safe_dump(plain, sort_keys=False, allow_unicode=True)


def _flatten(
    layer: Mapping[str, Any], known: Mapping[str, Setting], prefix: str = ""
) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in layer.items():
        key = prefix + str(name).replace("-", "_")
        if key in known:
            entries = {key: value}
        elif isinstance(value, Mapping) and key.count(".") < limits.MAX_CONFIG_DEPTH:
            entries = _flatten(value, known, key + ".")
        elif _is_blank(value) and any(other.startswith(key + ".") for other in known):
            continue  # a section with all its lines commented out
        else:
            hint = nearest(flag(key), [flag(other) for other in known])
            raise TrainloomError(f"There is no setting {flag(key)}. {hint}")
        if duplicates := flat.keys() & entries.keys():
            raise TrainloomError(f"{flag(min(duplicates))} is set twice. Keep one.")
        flat |= entries
    return flat


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value


def _parse(key: str, setting: Setting, raw: Any) -> Any:
    annotation = setting.base_type
    value, container = raw, typing.get_origin(annotation)
    if isinstance(raw, str):
        is_empty = raw.strip().lower() in ("", "none", "null", "~")
        if is_empty and setting.optional:
            return None
        if container in (tuple, dict):
            items = [] if is_empty else [item.strip() for item in raw.strip(" []{}").split(",")]
            value = [item for item in items if item]
            if container is dict:
                value = dict(item.replace(":", "=").partition("=")[::2] for item in value)
    try:
        return msgspec.convert(_coerce(value, annotation), setting.type)
    except (msgspec.ValidationError, ValueError) as error:
        if container is typing.Literal:
            advice = suggest(raw if isinstance(raw, str) else "", typing.get_args(annotation))
        else:
            advice = f"{str(error).split(' - at ')[0].replace('`', '')}. It sets: {setting.help}"
        raise TrainloomError(f"{flag(key)} cannot be {_abridged.repr(raw)}. {advice}") from None


def _coerce(value: Any, annotation: Any) -> Any:
    """Convert text to the numbers and booleans that `annotation` calls for."""
    container, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if container is typing.Annotated:
        return _coerce(value, inner[0])
    if container is tuple and isinstance(value, list | tuple):
        return [_coerce(item, inner[0]) for item in value]
    if container is dict and isinstance(value, dict):
        return {str(name).strip(): _coerce(item, inner[1]) for name, item in value.items()}
    if isinstance(value, str) and annotation is bool:
        return _BOOLEANS.get(value.strip().lower(), value)
    if isinstance(value, str | float) and annotation in (int, float):
        try:
            number = float(value)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise ValueError("Expected a number, such as 3, 0.5 or 1e-4")
        return int(number) if annotation is int and number.is_integer() else number
    if isinstance(value, str) and annotation is str and _NOT_TEXT.search(value):
        raise ValueError("Expected text without a NUL or half of a surrogate pair")
    return value


def _replace(section: Any, path: list[str], value: Any) -> Any:
    if len(path) > 1:
        value = _replace(getattr(section, path[0]), path[1:], value)
    return dataclasses.replace(section, **{path[0]: value})
