"""transformers' PI0, on ready inputs of our batch's shape."""

import pickle

from benchmarks.contenders import job, train
from benchmarks.policy_speed import contenders

given, variant = job()
config = pickle.loads(given["steps"]).recipe.config
attention = "sdpa" if "sdpa" in variant else "eager"
model, loss, _ = contenders(config, config.batch.size, given["device"])[attention]
if "compiled" in variant:
    model.compile(dynamic=False)
train(model, loss, given)
