"""The Hugging Face Trainer with ModernBERT, which predicts only at masks and has no pair loss."""

import pickle

import transformers

from benchmarks.peers.bert_trainer import padded, rows_of, trainer
from benchmarks.peers.steps import job, turns
from benchmarks.training_setup import learner_of


class Turns(transformers.TrainerCallback):
    def __init__(self, device):
        self.turns = turns(device)

    def on_step_end(self, args, state, control, **_):
        control.should_training_stop = next(self.turns, True)


def modern(config):
    config.sparse_prediction = True
    return transformers.ModernBertForMaskedLM(config)


given, variant = job()
steps = pickle.loads(given["steps"])
batch = padded(rows_of(steps[given["step"]]))
batch = {name: batch[name] for name in ("input_ids", "attention_mask", "labels")}
settings = {"max_steps": 10**6, "torch_compile": variant == "compiled"}
peer = trainer(learner_of(steps.recipe), steps, Turns(given["device"]), modern, **settings)
peer.train_dataset, peer.data_collator = range(10**6), lambda _: dict(batch)
peer.train()
