"""The parts of the bert recipe."""

from typing import TYPE_CHECKING

from trainloom.recipes.spec import Lazy, RecipeSpec, lazy_modules

if TYPE_CHECKING:
    from trainloom.recipes.bert import check, config, data, demo, export, importers, infer, recipe
else:
    check, config, data, demo, export, importers, infer, recipe = lazy_modules(
        __package__, "check config data demo export importers infer recipe"
    )

SPEC: "RecipeSpec[config.BertConfig, recipe.BertRecipe]" = RecipeSpec(
    description="a text encoder, from a folder of text",
    example="my-texts --out runs/encoder --budget 10m",
    common_settings=("text.tokenizer", "text.language", "objective.length"),
    gpu_models=[
        (
            5e7,
            {
                "model.width": 384,
                "model.depth": 8,
                "model.heads": 6,
                "model.inner": 768,
                "optim.lr": 3e-3,
            },
        ),
        (2e9, {"preset": "base"}),
    ],
    presets=Lazy(lambda: config.PRESETS),
    recipe=Lazy(lambda: recipe.BertRecipe),
    reader=Lazy(lambda: data.BertReader),
    check=Lazy(lambda: check.check),
    encoder=Lazy(lambda: infer.MaskFiller),
    importers=[Lazy(lambda: importers.import_model)],
    exporters={"transformers": Lazy(lambda: export.export_transformers)},
    demo=Lazy(lambda: demo.demo),
    command_settings={"eval": ("corpus",)},
)
