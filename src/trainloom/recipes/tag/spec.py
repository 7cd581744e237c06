"""The parts of the tag recipe."""

from typing import TYPE_CHECKING

from trainloom.recipes.spec import Lazy, RecipeSpec, lazy_modules

if TYPE_CHECKING:
    from trainloom.recipes.shared.encoders import parents
    from trainloom.recipes.tag import check, config, export, infer, recipe
else:
    check, config, export, infer, recipe = lazy_modules(
        __package__, "check config export infer recipe"
    )
    (parents,) = lazy_modules("trainloom.recipes.shared.encoders", "parents")

SPEC: "RecipeSpec[config.TagConfig, recipe.TagRecipe]" = RecipeSpec(
    description="a tagger of words or named entities, from tagged sentences",
    example="train.conllu --out runs/tags",
    common_settings=("corpus.tag_column", "encoder.max_tokens"),
    presets=Lazy(lambda: config.PRESETS),
    recipe=Lazy(lambda: recipe.TagRecipe),
    check=Lazy(lambda: check.check),
    tagger=Lazy(lambda: infer.Tagger),
    importers=[Lazy(lambda: parents.import_encoder)],
    exporters={
        "transformers": Lazy(lambda: export.export_transformers),
        "onnx": Lazy(lambda: export.export_onnx),
    },
    command_settings={"eval": ("corpus",)},
)
