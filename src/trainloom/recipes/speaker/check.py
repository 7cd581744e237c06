"""`trainloom check speaker`."""

from trainloom.engine.reporter import Findings, Reporter
from trainloom.recipes.speaker.config import SpeakerConfig
from trainloom.recipes.speaker.data import SpeakerReading


def check(config: SpeakerConfig, reporter: Reporter) -> Findings:
    return SpeakerReading.check_data(config, reporter, transcribed=False)
