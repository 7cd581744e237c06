"""The parts of the flow-tts recipe."""

from typing import TYPE_CHECKING

from trainloom.audio.config import SCORING_SETTINGS
from trainloom.recipes.spec import Lazy, RecipeSpec, lazy_modules

if TYPE_CHECKING:
    from trainloom.recipes.flow_tts import config, data, demo, export, infer, piper, recipe
else:
    config, data, demo, export, infer, piper, recipe = lazy_modules(
        __package__, "config data demo export infer piper recipe"
    )

_SYNTHESIS = ("vocoder", "sampling")

SPEC: "RecipeSpec[config.FlowTtsConfig, recipe.FlowTts]" = RecipeSpec(
    description="speech synthesis, from audio and transcripts",
    example="my-corpus --out runs/voice --budget 20m",
    common_settings=("speakers", "text.phonemes", "corpus.text_column", "speaker_encoder"),
    gpu_models=[
        (3 * 3600, {"model.width": 256, "optim.lr": 3e-3}),
        (20 * 3600, {"model.width": 512, "model.flow_depth": 12, "optim.lr": 1.5e-3}),
    ],
    presets=Lazy(lambda: config.PRESETS),
    recipe=Lazy(lambda: recipe.FlowTts),
    reader=Lazy(lambda: data.FlowTtsReader),
    check=Lazy(lambda: data.FlowTtsReader.check_data),
    synthesizer=Lazy(lambda: infer.FlowSynthesizer),
    exporters={
        "onnx": Lazy(lambda: export.export_onnx),
        "piper": Lazy(lambda: piper.export_piper),
        "sherpa": Lazy(lambda: piper.export_sherpa),
    },
    demo=Lazy(lambda: demo.demo),
    command_settings={
        "eval": (*_SYNTHESIS, "speakers", *SCORING_SETTINGS),
        "speak": (*_SYNTHESIS, "corpus.encoding"),
        "serve": _SYNTHESIS,
        "export": _SYNTHESIS,
    },
)
