"""Writes `settings.md` from the settings' own declarations. `make docs` runs it."""

from pathlib import Path

from trainloom import Config
from trainloom.engine.config import settings
from trainloom.recipes.registry import BUILT_IN, get_spec

PAGE = Path(__file__).with_suffix(".md")
OPENING = """# Settings

`make docs` writes this page from the code. [Training](training.md#settings) says how settings layer. Those marked ◇ may change when a run resumes. `trainloom train RECIPE --help-all` lists one recipe's.
"""  # noqa: E501


def table(config, keys, heading):
    known, values = settings.describe(type(config)), settings.values(config)
    rows = [f"| Flag | {heading} | Meaning |", "| --- | --- | --- |"]
    for key in keys:
        flag, about = f"`{settings.flag(key)}`" + " ◇" * known[key].free, known[key].full_help
        about = about.replace("|", r"\|").replace("<", r"\<")
        rows.append(f"| {flag} | `{settings.show(values[key]) or 'none'}` | {about} |")
    return "\n".join(rows) + "\n"


def page():
    plain = settings.values(Config())
    shared = [key for key in plain if key not in ("recipe", "train", "valid")]
    parts = [OPENING, "## Every recipe\n", table(Config(), shared, "Default")]
    for name in BUILT_IN:
        presets = get_spec(name).loaded_presets()
        values = settings.values(presets["small"])
        changed = [key for key in shared if values[key] != plain[key]]
        flags = " ".join(f"{settings.flag(key)} {settings.show(values[key])}" for key in changed)
        listed = ", ".join(f"`{preset}`" for preset in presets)
        parts += [f"## {name}\n", f"Presets: {listed}. `small` sets `{flags}`.\n"]
        recipe_keys = [key for key in values if key not in plain]
        parts.append(table(presets["small"], recipe_keys, "`small`"))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
