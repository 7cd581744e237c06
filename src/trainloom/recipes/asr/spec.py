"""The parts of the asr recipe."""

from typing import TYPE_CHECKING

from trainloom.audio.config import READING_SETTINGS, SCORING_SETTINGS
from trainloom.recipes.spec import Lazy, RecipeSpec, lazy_modules

if TYPE_CHECKING:
    from trainloom.recipes.asr import (
        check,
        config,
        data,
        demo,
        export,
        importers,
        infer,
        recipe,
        sherpa,
        to_transformers,
    )
else:
    check, config, data, demo, export, importers, infer, recipe, sherpa, to_transformers = (
        lazy_modules(
            __package__,
            "check config data demo export importers infer recipe sherpa to_transformers",
        )
    )

SPEC: "RecipeSpec[config.AsrConfig, recipe.AsrRecipe]" = RecipeSpec(
    description="speech recognition, from audio and transcripts",
    example="my-corpus --init openai/whisper-small --out runs/mine --budget 30m",
    common_settings=("corpus.text_column", "decode.add_text", "untranscribed", "text.keep"),
    gpu_models=[
        (10 * 3600, {"model.width": 256, "model.depth": 12, "optim.lr": 4e-3}),
        (100 * 3600, {"preset": "base"}),
    ],
    presets=Lazy(lambda: config.PRESETS),
    recipe=Lazy(lambda: recipe.AsrRecipe),
    reader=Lazy(lambda: data.AsrReader),
    check=Lazy(lambda: check.check_data),
    model_check=Lazy(lambda: check.rank_transcripts),
    transcriber=Lazy(lambda: infer.CtcTranscriber),
    importers=[Lazy(lambda: importers.import_model)],
    exporters={
        "onnx": Lazy(lambda: export.export_onnx),
        "sherpa": Lazy(lambda: sherpa.export_sherpa),
        "transformers": Lazy(lambda: to_transformers.export_transformers),
    },
    demo=Lazy(lambda: demo.demo),
    command_settings={
        "eval": ("decode", "hardware.precision", *SCORING_SETTINGS),
        "transcribe": ("decode", "corpus.encoding", "hardware.precision"),
        "segment": ("decode", "corpus.encoding", "corpus.max_seconds"),
        "serve": ("decode",),
        "lm": ("text.lowercase", "text.keep", *READING_SETTINGS),
    },
)
