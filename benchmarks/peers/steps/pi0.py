"""transformers' PI0, on ready inputs of our batch's shape. It needs a row for each draw of noise.

Its eager attention is the faster one on a CPU.
"""

import pickle

from benchmarks.peers.steps import load_job, train
from benchmarks.speed.policy_speed import build_policies

job, variant = load_job()
config = pickle.loads(job["loader"]).recipe.config
attention = "eager" if job["device"] == "cpu" else "sdpa"
rows = config.batch.size * config.flow.draws
model, loss, _ = build_policies(config, rows, job["device"])[attention]
if "compiled" in variant:
    model.compile(dynamic=False)
train(model, loss, job)
