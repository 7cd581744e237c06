"""`trainloom check speaker`."""

from trainloom.engine.reporter import Findings, Reporter
from trainloom.recipes.speaker.config import SpeakerConfig
from trainloom.recipes.speaker.data import SpeakerReader


def check(config: SpeakerConfig, reporter: Reporter) -> Findings:
    return SpeakerReader.check_data(config, reporter, transcribed=False)
