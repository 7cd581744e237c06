"""The parts of the pi0 recipe."""

from typing import TYPE_CHECKING

from trainloom.recipes.spec import Lazy, RecipeSpec, lazy_modules

if TYPE_CHECKING:
    from trainloom.recipes.pi0 import (
        check,
        config,
        data,
        demo,
        export,
        importers,
        infer,
        plugin_export,
        recipe,
    )
else:
    check, config, data, demo, export, importers, infer, plugin_export, recipe = lazy_modules(
        __package__, "check config data demo export importers infer plugin_export recipe"
    )

SPEC: "RecipeSpec[config.Pi0Config, recipe.Pi0Recipe]" = RecipeSpec(
    description="a robot policy, from LeRobot data sets",
    example="my-episodes --preset few-episodes --out runs/arm --budget 20m",
    common_settings=("dataset.cameras", "dataset.episodes", "space.delta", "model.horizon"),
    gpu_models=[(500_000, {"preset": "base"})],
    presets=Lazy(lambda: config.PRESETS),
    recipe=Lazy(lambda: recipe.Pi0Recipe),
    reader=Lazy(lambda: data.Pi0Reader),
    check=Lazy(lambda: check.check),
    policy=Lazy(lambda: infer.Pi0Policy),
    importers=[Lazy(lambda: importers.import_model)],
    exporters={
        "lerobot": Lazy(lambda: export.export_lerobot),
        "lerobot-plugin": Lazy(lambda: plugin_export.export_for_plugin),
        "transformers": Lazy(lambda: export.export_transformers),
    },
    demo=Lazy(lambda: demo.demo),
    demo_budget="5m",
    command_settings={
        "eval": ("flow.steps", "dataset"),
        "rollout": ("flow.steps",),
        "serve": ("flow.steps",),
    },
)
