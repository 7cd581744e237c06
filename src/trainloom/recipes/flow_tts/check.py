"""`trainloom check flow-tts`."""

from trainloom.engine.reporter import Findings, Reporter
from trainloom.recipes.flow_tts.config import FlowTtsConfig
from trainloom.recipes.flow_tts.data import FlowTtsReading


def check(config: FlowTtsConfig, reporter: Reporter) -> Findings:
    return FlowTtsReading.check_data(config, reporter)
