"""The parts of the whisper recipe."""

from typing import TYPE_CHECKING

from trainloom.audio.config import SCORING_SETTINGS
from trainloom.recipes.spec import Lazy, RecipeSpec, lazy_modules

if TYPE_CHECKING:
    from trainloom.recipes.whisper import config, data, export, ggml, importers, infer, recipe
else:
    config, data, export, ggml, importers, infer, recipe = lazy_modules(
        __package__, "config data export ggml importers infer recipe"
    )

SPEC: "RecipeSpec[config.WhisperConfig, recipe.WhisperRecipe]" = RecipeSpec(
    description="Whisper, fine-tuned on audio and transcripts",
    example="my-corpus --init openai/whisper-small --language mn --out runs/mn",
    common_settings=("language", "tune", "corpus.text_column"),
    presets=Lazy(lambda: config.PRESETS),
    recipe=Lazy(lambda: recipe.WhisperRecipe),
    reader=Lazy(lambda: data.WhisperReader),
    check=Lazy(lambda: data.WhisperReader.check_data),
    transcriber=Lazy(lambda: infer.WhisperTranscriber),
    importers=[Lazy(lambda: importers.import_model)],
    exporters={
        "transformers": Lazy(lambda: export.export_transformers),
        "ctranslate2": Lazy(lambda: export.export_ctranslate2),
        "ggml": Lazy(lambda: ggml.export_ggml),
    },
    command_settings={
        "eval": SCORING_SETTINGS,
        "transcribe": ("language",),
        "segment": ("corpus.encoding", "corpus.max_seconds"),
        "serve": ("language",),
    },
)
