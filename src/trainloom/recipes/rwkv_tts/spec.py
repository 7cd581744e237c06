"""The parts of the rwkv-tts recipe."""

from typing import TYPE_CHECKING

from trainloom.audio.config import SCORING_SETTINGS
from trainloom.recipes.spec import Lazy, RecipeSpec, lazy_modules

if TYPE_CHECKING:
    from trainloom.recipes.rwkv_tts import (
        check,
        config,
        data,
        demo,
        export,
        importers,
        infer,
        recipe,
    )
else:
    check, config, data, demo, export, importers, infer, recipe = lazy_modules(
        __package__, "check config data demo export importers infer recipe"
    )

_SYNTHESIS = ("codec.name", "sampling")

SPEC: "RecipeSpec[config.RwkvTtsConfig, recipe.RwkvTts]" = RecipeSpec(
    description="a speech language model, from audio and transcripts or codec tokens",
    example="my-corpus --out runs/voice --budget 20m",
    common_settings=("speakers", "text.phonemes", "codec.name", "stage"),
    gpu_models=[
        (2e6, {"model.width": 256, "model.depth": 8, "optim.lr": 3e-3}),
        (2e7, {"model.width": 768, "model.depth": 12, "optim.lr": 1e-3}),
    ],
    presets=Lazy(lambda: config.PRESETS),
    recipe=Lazy(lambda: recipe.RwkvTts),
    reader=Lazy(lambda: data.RwkvTtsReader),
    check=Lazy(lambda: check.check),
    synthesizer=Lazy(lambda: infer.RwkvSynthesizer),
    importers=[Lazy(lambda: importers.import_model)],
    exporters={"rwkv": Lazy(lambda: export.export_rwkv)},
    demo=Lazy(lambda: demo.demo),
    command_settings={
        "eval": (*_SYNTHESIS, "speakers", *SCORING_SETTINGS, "corpus.token_column"),
        "speak": (*_SYNTHESIS, "corpus.encoding"),
        "serve": _SYNTHESIS,
    },
)
