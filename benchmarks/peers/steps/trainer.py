"""The Hugging Face Trainer with ModernBERT, which predicts only at masks and has no pair loss."""

import pickle
import tempfile

import torch
import transformers

from benchmarks.peers.steps import load_job, timed_turns
from benchmarks.training_setup import learner_of
from trainloom.models.bert_format import transformers_config

ENDLESS = 10**6


class WaitForTurn(transformers.TrainerCallback):
    def __init__(self, device):
        self.turns = timed_turns(device)

    def on_step_end(self, args, state, control, **_):
        control.should_training_stop = next(self.turns, True)


def padded_batch(rank_batch):
    """Trainloom's packed batch in transformers' form, so that the peer does no tokenizing."""
    examples = [example for batch, *_ in rank_batch.micro_batches for example in batch["items"]]
    sequences = [sequence for example in examples for sequence in example]
    shape = len(sequences), max(len(sequence.tokens) for sequence in sequences)
    input_ids, attention_mask = (torch.zeros(shape, dtype=torch.int64) for _ in range(2))
    labels = torch.full(shape, -100)
    for row, sequence in enumerate(sequences):
        input_ids[row, : len(sequence.tokens)] = torch.from_numpy(sequence.tokens)
        attention_mask[row, : len(sequence.tokens)] = 1
        labels[row, sequence.masked_positions] = torch.from_numpy(sequence.targets)
    return {"input_ids": input_ids, "attention_mask": attention_mask, "labels": labels}


job, variant = load_job()
loader = pickle.loads(job["loader"])
batch = padded_batch(loader[job["step"]])
config, hardware = loader.recipe.config, learner_of(loader.recipe).hardware
model_config = transformers.AutoConfig.for_model(
    **transformers_config(vars(config.model), loader.recipe.subwords), attn_implementation="sdpa"
)
model_config.sparse_prediction = True
torch.manual_seed(0)
model = transformers.ModernBertForMaskedLM(model_config)
arguments = transformers.TrainingArguments(
    tempfile.gettempdir(),
    max_steps=ENDLESS,
    torch_compile=variant == "compiled",
    per_device_train_batch_size=config.batch.size,
    learning_rate=config.optim.lr,
    weight_decay=config.optim.weight_decay,
    optim="adamw_torch_fused",
    bf16=hardware.precision == "bf16",
    use_cpu=hardware.device.type == "cpu",
    dataloader_pin_memory=hardware.device.type == "cuda",
    save_strategy="no",
    logging_strategy="no",
    report_to="none",
    remove_unused_columns=False,
    disable_tqdm=True,
)
trainer = transformers.Trainer(
    model, arguments, lambda _: dict(batch), range(ENDLESS), callbacks=[WaitForTurn(job["device"])]
)
trainer.model_accepts_loss_kwargs = False
trainer.remove_callback(transformers.PrinterCallback)
trainer.train()
