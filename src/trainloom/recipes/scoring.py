"""`eval`, with the judge that it may name: Whisper, or any model that transcribes."""

import functools
from pathlib import Path
from typing import NamedTuple

from trainloom.engine.reporter import Findings, Reporter
from trainloom.models.speaker_encoder import SpeakerEncoder
from trainloom.recipes.loading import LoadedModel, load_model
from trainloom.tasks.evaluation import score_data
from trainloom.tasks.judge import Judge
from trainloom.tasks.mos import MosPredictor
from trainloom.tasks.whisper_judge import Whisper, is_whisper


class JudgeOptions(NamedTuple):
    model: str | None
    language: str | None = None  # for Whisper
    speaker_encoder: str | None = None  # by default the one that the TTS model holds
    mos: bool = False


def score_model(
    loaded: LoadedModel,
    data: str,
    reporter: Reporter,
    judge_options: JudgeOptions | None = None,
    plots_folder: Path | None = None,
) -> Findings:
    judge = None
    if judge_options:  # first, so that a wrong name does not wait for the data
        synthesizer = loaded.synthesizer(Reporter())
        score = _open_judge(judge_options, loaded, reporter).score
        judge = functools.partial(score, synthesizer, reporter=reporter)
    return score_data(*loaded, data, reporter, judge, plots_folder)


def _open_judge(options: JudgeOptions, loaded: LoadedModel, reporter: Reporter) -> Judge:
    encoder = SpeakerEncoder.from_assets(loaded.recipe.assets)
    if options.speaker_encoder:
        encoder = SpeakerEncoder.open(options.speaker_encoder, reporter)
    mos = MosPredictor(loaded.hardware.device) if options.mos else None
    if not options.model:
        return Judge(None, mos, encoder)
    if is_whisper(options.model):
        return Judge(Whisper(options.model, options.language, loaded.hardware), mos, encoder)
    hardware = loaded.recipe.config.hardware
    flags = {f"hardware.{name}": value for name, value in vars(hardware).items()}
    flags["decode.lm"] = None  # which would correct what the voice mispronounces
    recognizer = load_model(
        options.model, flags, reporter, ["transcribe"], ignore_unknown_flags=True
    )
    return Judge(recognizer.transcriber(Reporter()).transcribe_audio, mos, encoder)
