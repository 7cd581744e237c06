"""Fine-tune an exported encoder on labelled sentences, with transformers alone.

    trainloom export runs/encoder --format transformers --out encoder
    python examples/classify.py encoder train.tsv test.tsv

Each file has a header line, and then a text, a tab and a label on each line.
"""

import argparse
from pathlib import Path

import torch
from transformers import (
    AutoConfig,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    get_linear_schedule_with_warmup,
)

BATCH_SIZE = 16
DEVICE = torch.accelerator.current_accelerator(check_available=True) or "cpu"


def read(path):
    lines = path.read_text(encoding="utf-8-sig").splitlines()[1:]
    return [line.rsplit("\t", 1) for line in lines if line.strip()]


def fine_tune(folder, train, test, seed=0, epochs=4, lr=5e-4, pretrained=True):
    """Fine-tune on `train` and return the accuracy on `test`."""
    torch.manual_seed(seed)
    labels = sorted({label for _, label in train})
    tokenizer = AutoTokenizer.from_pretrained(folder)
    config = AutoConfig.from_pretrained(folder, id2label=dict(enumerate(labels)))
    if pretrained:
        model = AutoModelForSequenceClassification.from_pretrained(folder, config=config)
    else:
        model = AutoModelForSequenceClassification.from_config(config)
    optimizer = torch.optim.AdamW(model.to(DEVICE).parameters(), lr, fused=True)
    steps = epochs * -(-len(train) // BATCH_SIZE)
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)

    def logits(rows):
        texts = [text for text, _ in rows]
        inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        return model(**inputs.to(DEVICE)).logits

    model.train()
    for _ in range(epochs):
        for indices in torch.randperm(len(train)).split(BATCH_SIZE):
            rows = [train[index] for index in indices]
            targets = torch.tensor([labels.index(label) for _, label in rows], device=DEVICE)
            torch.nn.functional.cross_entropy(logits(rows), targets).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    model.eval()
    with torch.no_grad():
        batches = [test[start : start + BATCH_SIZE] for start in range(0, len(test), BATCH_SIZE)]
        predictions = torch.cat([logits(rows) for rows in batches]).argmax(1)
    pairs = zip(predictions.tolist(), test, strict=True)
    return sum(labels[prediction] == label for prediction, (_, label) in pairs) / len(test)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("model", "train", "test"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--lr", type=float, default=5e-4, help="try 3e-5 for a base-sized model")
    args = parser.parse_args()
    print(f"accuracy {fine_tune(args.model, read(args.train), read(args.test), lr=args.lr):.1%}")
