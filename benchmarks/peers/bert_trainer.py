"""What the comparisons with the Hugging Face Trainer share: our examples, in its model."""

import tempfile

import torch
import transformers

from trainloom.recipes.bert.export import transformers_config

# The 4-layer, 256-wide BERT with 16,000 words.
CLASSIC = {"preset": "bert-mini", "text.size": 16_000, "batch.size": 32, "steps": 10**6}


def rows_of(work):
    return [row for batch, *_ in work.micro_batches for item in batch["items"] for row in item]


def padded(rows):
    shape = len(rows), max(len(row.tokens) for row in rows)
    names = "input_ids", "token_type_ids", "attention_mask"
    batch = {name: torch.zeros(shape, dtype=torch.int64) for name in names}
    batch["labels"] = torch.full(shape, -100)
    for at, row in enumerate(rows):
        batch["input_ids"][at, : len(row.tokens)] = torch.from_numpy(row.tokens)
        batch["token_type_ids"][at, row.second : len(row.tokens)] = 1
        batch["attention_mask"][at, : len(row.tokens)] = 1
        batch["labels"][at, row.places] = torch.from_numpy(row.targets)
    return batch | {"next_sentence_label": torch.tensor([row.label for row in rows])}


class MaskedOnly(transformers.BertForPreTraining):
    """Not in the library: the output layer only where there is a label."""

    def forward(self, labels, next_sentence_label, **inputs):
        states, pooled = self.bert(**inputs).to_tuple()[:2]
        tokens, pairs = self.cls(states[labels >= 0], pooled)
        loss = torch.nn.functional.cross_entropy
        return {"loss": loss(tokens, labels[labels >= 0]) + loss(pairs, next_sentence_label)}


def trainer(learner, steps, callback, kind=transformers.BertForPreTraining, **settings):
    """It gets our batches in our order, and so pays nothing for tokenizing."""

    class Batches(torch.utils.data.IterableDataset):
        def __iter__(self):
            return (row for step in range(10**9) for row in rows_of(steps[step]))

    own = transformers_config(steps.recipe) | {
        "attn_implementation": settings.pop("attention", "sdpa")
    }
    config, device = steps.recipe.config, learner.hardware.device
    arguments = {
        "per_device_train_batch_size": config.batch.size,
        "learning_rate": config.optim.lr,
        "weight_decay": config.optim.weight_decay,
        "optim": "adamw_torch_fused",
        "bf16": learner.hardware.precision == "bf16",
        "use_cpu": device.type == "cpu",
        "dataloader_pin_memory": device.type == "cuda",
        **dict.fromkeys(("save_strategy", "logging_strategy"), "no"),
        **{"remove_unused_columns": False, "disable_tqdm": True, "report_to": "none"},
    }
    torch.manual_seed(0)
    model = kind(transformers.AutoConfig.for_model(**own))
    arguments = transformers.TrainingArguments(tempfile.gettempdir(), **arguments | settings)
    found = transformers.Trainer(model, arguments, padded, Batches(), callbacks=[callback])
    found.model_accepts_loss_kwargs = False
    found.remove_callback(transformers.PrinterCallback)
    return found
