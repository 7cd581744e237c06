"""Reading a YAML file of settings, within the limits on its size, nesting and aliases."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from trainloom import limits
from trainloom.errors import TrainloomError

Decode = Callable[[bytes, Path], str]
_CHARACTERS_PER_VALUE = 100  # a long text counts as several values, since aliases can repeat it


def read_yaml(path: Path, decode: Decode | None = None) -> dict[str, Any]:
    """A file's settings, all as text: their declared types decide what `no` or `1e-3` means."""
    try:
        with path.open("rb") as file:
            raw = file.read(limits.MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise TrainloomError(f"{path}: {error.strerror}. Check the path.") from None
    if len(raw) > limits.MAX_CONFIG_BYTES:
        limit = f"{limits.MAX_CONFIG_BYTES // limits.MIB} MiB"
        raise limits.exceeded(path, "the file", limit, "Give a YAML file of settings")
    content = decode(raw, path) if decode else raw
    try:
        _check_limits(yaml.parse(content, _TextLoader), path)
        layer = yaml.load(content, _TextLoader)
    except yaml.MarkedYAMLError as error:
        _refuse_other_spaces(content, path)
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise TrainloomError(f"{path}:{line}: {error.problem}. Correct the YAML.") from None
    except yaml.YAMLError:
        raise TrainloomError(f"{path}: not plain text. Save it as UTF-8 text.") from None
    except (ValueError, OverflowError):
        raise TrainloomError(
            f"{path}: a \\U escape names no character. Put text with \\ in single quotes."
        ) from None
    if layer and not isinstance(layer, dict):
        _refuse_other_spaces(content, path)
        raise TrainloomError(f"{path}: expected settings, one `key: value` a line.")
    return layer or {}


def _refuse_other_spaces(content: str | bytes, path: Path) -> None:
    """YAML's own message for these, which text pasted from a page has, points elsewhere."""
    for number, line in enumerate(content.split("\n") if isinstance(content, str) else (), 1):
        if match := re.match(r" *(?:[\w.-]+:|-)?([\t\xa0])", line):
            space = "a tab" if match[1] == "\t" else "a no-break space"
            raise TrainloomError(f"{path}:{number}: {space}. YAML needs plain spaces there.")


@dataclass
class _Extent:
    """Of a node, with its aliases expanded."""

    values: int = 1
    depth: int = 0


def _check_limits(events: Iterable[Any], path: Path) -> None:
    """On the parser's events, since building the nodes recurses."""
    anchored: dict[str, _Extent] = {}
    unclosed: list[_Extent] = []
    total = 0
    for event in events:
        where = f"{path}:{event.start_mark.line + 1}"
        if isinstance(event, yaml.CollectionEndEvent):
            node = unclosed.pop()
        elif isinstance(event, yaml.AliasEvent):
            node = anchored.get(event.anchor or "", _Extent())
            if any(node is outer for outer in unclosed):
                raise TrainloomError(f"{where}: *{event.anchor} contains itself. Write it out.")
            total += node.values
        elif isinstance(event, yaml.ScalarEvent):
            node = anchored[event.anchor or ""] = _Extent()
            node.values += len(event.value) // _CHARACTERS_PER_VALUE
            total += node.values
        elif isinstance(event, yaml.CollectionStartEvent):
            node = anchored[event.anchor or ""] = _Extent(depth=1)
            total += 1
        else:
            continue
        if len(unclosed) + node.depth > limits.MAX_CONFIG_DEPTH:
            limit = f"{limits.MAX_CONFIG_DEPTH} levels"
            raise limits.exceeded(where, "the nesting", limit, "Check its brackets and indents")
        if total > limits.MAX_CONFIG_VALUES:
            limit = f"{limits.MAX_CONFIG_VALUES:,} values"
            raise limits.exceeded(where, "the file, with aliases expanded,", limit, "Shorten it")
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append(node)
        elif unclosed:
            unclosed[-1].values += node.values
            unclosed[-1].depth = max(unclosed[-1].depth, node.depth + 1)


class _TextLoader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                problem = "a setting's name must be plain text"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            if key.value in seen:  # PyYAML would silently keep the last one
                problem = f"{key.value} appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)
