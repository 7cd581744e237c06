"""transformers' PI0, on ready inputs of our batch's shape. It needs a row for each draw of noise.

Its plain attention is the faster one on a CPU.
"""

import pickle

from benchmarks.peers.steps import job, train
from benchmarks.speed.policy_speed import contenders

given, variant = job()
config = pickle.loads(given["steps"]).recipe.config
attention = "eager" if given["device"] == "cpu" else "sdpa"
rows = config.batch.size * config.flow.draws
model, loss, _ = contenders(config, rows, given["device"])[attention]
if "compiled" in variant:
    model.compile(dynamic=False)
train(model, loss, given)
