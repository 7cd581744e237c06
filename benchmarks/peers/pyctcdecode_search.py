"""Run in pyctcdecode's own environment. Each line of stdin asks for one pass over some clips."""

import json
import sys

import numpy as np
from pyctcdecode import build_ctcdecoder

arpa, outputs, symbols = sys.argv[1:]
decoder, clips = build_ctcdecoder(json.loads(symbols), arpa), dict(np.load(outputs))
for line in sys.stdin:
    split, beam, settings = json.loads(line)
    decoder.reset_params(**settings)
    selected = [log_probs for name, log_probs in clips.items() if name.startswith(split)]
    print(json.dumps([decoder.decode(log_probs, beam) for log_probs in selected]), flush=True)
