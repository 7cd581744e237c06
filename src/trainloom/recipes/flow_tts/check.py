"""`trainloom check flow-tts`."""

from trainloom.engine.reporter import Findings, Reporter
from trainloom.recipes.flow_tts.config import FlowTtsConfig
from trainloom.recipes.flow_tts.data import FlowTtsReader


def check(config: FlowTtsConfig, reporter: Reporter) -> Findings:
    return FlowTtsReader.check_data(config, reporter)
