"""Running one of the three recipes on texts without labels."""

from collections.abc import Sequence
from typing import Any

from trainloom.engine.data.examples import Split
from trainloom.engine.hardware import Hardware
from trainloom.engine.validation import evaluate
from trainloom.recipes.shared.encoders.items import Item, Items
from trainloom.recipes.shared.encoders.model import EncoderModel
from trainloom.recipes.shared.encoders.recipe import EncoderRecipe
from trainloom.recipes.shared.encoders.rows import Row


def records_of(
    recipe: EncoderRecipe[Any], model: EncoderModel, hardware: Hardware, rows: Sequence[Row]
) -> list[tuple[Item, Any]]:
    items = list(recipe.items(rows, recipe.subwords, recipe.details.max_tokens, False))
    return list(zip(items, evaluate(recipe, model, Split([Items(items)]), hardware), strict=True))
