"""Epochs of `classify` or `tag` against the Hugging Face Trainer, on the same model and examples.

The Trainer gets ready tokens, batches grouped by length, fused AdamW, and no logging or saving.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks.common import machine, race, ratio
from benchmarks.training_setup import learner_of, steps_of
from trainloom.engine.data.plan import Plan
from trainloom.engine.loader import BatchLoader

CLASSES = {
    "classify": transformers.AutoModelForSequenceClassification,
    "tag": transformers.AutoModelForTokenClassification,
}


def collate(recipe, items):
    width = -(-max(len(item.sequences[0]) for item in items) // 8) * 8  # oneDNN likes few shapes
    ids = torch.full((len(items), width), recipe.subwords.ids["pad"])
    mask, tags = torch.zeros_like(ids), torch.full_like(ids, -100)
    for row, item in enumerate(items):
        length = len(item.sequences[0])
        ids[row, :length], mask[row, :length] = torch.from_numpy(item.sequences[0]), 1
        for token, tag in zip(item.word_tokens, item.row.labels, strict=False):
            tags[row, token] = recipe.label_ids[tag] if token > 0 else -100
    labels = torch.tensor([recipe.label_ids[item.row.labels[0]] for item in items])
    labels = tags if recipe.config.recipe == "tag" else labels
    return {"input_ids": ids, "attention_mask": mask, "labels": labels}


def trainer_of(recipe, split, hardware, folder, compiled=False, frozen=False):
    config = recipe.config
    model = CLASSES[config.recipe].from_pretrained(config.init, num_labels=len(recipe.label_ids))
    model.get_input_embeddings().requires_grad_(not frozen)
    arguments = transformers.TrainingArguments(
        folder,
        num_train_epochs=1,
        torch_compile=compiled,
        per_device_train_batch_size=config.batch.size,
        train_sampling_strategy="group_by_length",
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
    rows = [{"input_ids": split[x].sequences[0], "item": split[x]} for x in range(len(split))]
    trainer = transformers.Trainer(
        model, arguments, lambda batch: collate(recipe, [row["item"] for row in batch]), rows
    )
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer.train


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", choices=CLASSES)
    parser.add_argument("data", type=Path)
    parser.add_argument("--examples", type=int, default=128)
    args = parser.parse_args()
    print(machine())
    loader, _ = steps_of(args.recipe, args.data, {})
    recipe, split = loader.recipe, loader.split.subset(np.arange(args.examples))
    plan = Plan(split.lengths, split.sources, recipe.config.batch, 0)
    loader, learner = BatchLoader(recipe, split, plan), learner_of(recipe)
    hardware = learner.hardware

    def epoch():
        for step in range(plan.steps_per_epoch):
            learner.update(loader[step], 1.0)
        hardware.wait()

    with tempfile.TemporaryDirectory() as folder:
        setup = recipe, split, hardware, folder
        sides = {
            "Trainloom": epoch,
            "Trainer": trainer_of(*setup),
            "Trainer, compiled": trainer_of(*setup, compiled=True),
            "Trainer, with frozen embeddings": trainer_of(*setup, frozen=True),
        }
        times = race(sides, rounds=4, warm_up=1)
    for name, seconds in times.items():
        low, median, high = ratio(seconds, times["Trainloom"])
        speed = args.examples / np.median(seconds)
        print(f"{name}: {speed:.1f} examples/s in {hardware.precision}", end="")
        print(f"; Trainloom is {median:.2f}x ({low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main()
