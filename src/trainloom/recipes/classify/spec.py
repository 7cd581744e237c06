"""The parts of the classify recipe."""

from typing import TYPE_CHECKING

from trainloom.recipes.spec import Lazy, RecipeSpec, lazy_modules

if TYPE_CHECKING:
    from trainloom.recipes.classify import check, config, export, infer, recipe
    from trainloom.recipes.shared.encoders import parents
else:
    check, config, export, infer, recipe = lazy_modules(
        __package__, "check config export infer recipe"
    )
    (parents,) = lazy_modules("trainloom.recipes.shared.encoders", "parents")

SPEC: "RecipeSpec[config.ClassifyConfig, recipe.ClassifyRecipe]" = RecipeSpec(
    description="a text classifier, from labelled texts",
    example="topics.csv --out runs/topics",
    common_settings=("corpus.text_column", "corpus.label_column", "encoder.max_tokens"),
    presets=Lazy(lambda: config.PRESETS),
    recipe=Lazy(lambda: recipe.ClassifyRecipe),
    check=Lazy(lambda: check.check),
    classifier=Lazy(lambda: infer.Classifier),
    importers=[Lazy(lambda: parents.import_encoder)],
    exporters={
        "transformers": Lazy(lambda: export.export_transformers),
        "onnx": Lazy(lambda: export.export_onnx),
    },
    command_settings={"eval": ("corpus",)},
)
