"""The parts of the speaker recipe."""

from typing import TYPE_CHECKING

from trainloom.audio.config import SCORING_SETTINGS
from trainloom.recipes.spec import Lazy, RecipeSpec, lazy_modules

if TYPE_CHECKING:
    from trainloom.recipes.speaker import config, data, recipe
else:
    config, data, recipe = lazy_modules(__package__, "config data recipe")

SPEC: "RecipeSpec[config.SpeakerConfig, recipe.SpeakerRecipe]" = RecipeSpec(
    description="a speaker encoder, from audio and speakers' names",
    example="my-corpus --out runs/speakers --budget 10m",
    gpu_models=[(50 * 3600, {"preset": "campplus"})],
    presets=Lazy(lambda: config.PRESETS),
    recipe=Lazy(lambda: recipe.SpeakerRecipe),
    reader=Lazy(lambda: data.SpeakerReader),
    check=Lazy(lambda: data.check),
    command_settings={"eval": SCORING_SETTINGS},
)
