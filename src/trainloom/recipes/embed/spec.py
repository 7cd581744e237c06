"""The parts of the embed recipe."""

from typing import TYPE_CHECKING

from trainloom.recipes.spec import Lazy, RecipeSpec, lazy_modules

if TYPE_CHECKING:
    from trainloom.recipes.embed import check, config, export, infer, recipe
    from trainloom.recipes.shared.encoders import parents
else:
    check, config, export, infer, recipe = lazy_modules(
        __package__, "check config export infer recipe"
    )
    (parents,) = lazy_modules("trainloom.recipes.shared.encoders", "parents")

SPEC: "RecipeSpec[config.EmbedConfig, recipe.EmbedRecipe]" = RecipeSpec(
    description="text embeddings for search, from pairs of texts",
    example="pairs.tsv --out runs/search",
    common_settings=("corpus.columns", "encoder.max_tokens"),
    presets=Lazy(lambda: config.PRESETS),
    recipe=Lazy(lambda: recipe.EmbedRecipe),
    check=Lazy(lambda: check.check),
    embedder=Lazy(lambda: infer.Embedder),
    importers=[Lazy(lambda: parents.import_embedder)],
    exporters={
        "transformers": Lazy(lambda: export.export_transformers),
        "sentence-transformers": Lazy(lambda: export.export_transformers),
        "onnx": Lazy(lambda: export.export_onnx),
    },
    command_settings={"eval": ("corpus",)},
)
