"""Run in Resemblyzer's own environment: embed the 16 kHz clips of an .npz, into an .npy."""

import sys
from pathlib import Path

import numpy as np
from resemblyzer import VoiceEncoder, normalize_volume

path, encoder = Path(sys.argv[1]), VoiceEncoder("cpu", verbose=False)
# Its silence trimmer is left out, since it can remove the whole of a short word.
clips = (normalize_volume(clip, -30) for clip in np.load(path).values())
np.save(path.with_suffix(".npy"), [encoder.embed_utterance(clip) for clip in clips])
