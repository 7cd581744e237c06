"""Whisper tuned by `Seq2SeqTrainer` in the usual way: each clip alone, padded to 30 seconds.

It is given what helps on a CPU in a short run: features made before its clock starts, no gradient
checkpointing, and a learning rate that warms up and decays within the time.
"""

import tempfile
import time
from pathlib import Path

import torch
import transformers

from trainloom.audio.decode import read_audio

RATE, BATCH_SIZE, WARMUP = 16_000, 16, 0.08


class Deadline(transformers.TrainerCallback):
    def __init__(self, seconds):
        self.seconds, self.start = seconds, None

    def used(self):
        return (time.perf_counter() - self.start) / self.seconds if self.start else 0

    def on_train_begin(self, *_, **__):
        self.start = time.perf_counter()

    def on_step_end(self, args, state, control, **_):
        control.should_training_stop = self.used() >= 1


def train(name, clips, language, seconds, lr, bf16, out):
    """Saves the model to `out`. Returns the seconds of speech that it trained on each second."""
    processor = transformers.WhisperProcessor.from_pretrained(
        name, language=language, task="transcribe"
    )
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    model.generation_config.language = language
    examples, trained = [], []
    for clip in clips:
        samples = read_audio(Path(clip.audio), clip.start, clip.seconds).resampled(RATE)
        features = processor(samples, sampling_rate=RATE, return_tensors="pt").input_features[0]
        labels = processor.tokenizer(clip.text).input_ids[1:]  # the model adds the start token
        examples.append((features, torch.tensor(labels), len(samples) / RATE))

    def collate(batch):
        features, labels, durations = zip(*batch, strict=True)
        trained.append(sum(durations))
        padded = torch.nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=-100)
        return {"input_features": torch.stack(features), "labels": padded}

    deadline = Deadline(seconds)
    optimizer = torch.optim.AdamW(model.parameters(), lr, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda _: max(min(deadline.used() / WARMUP + 0.1, 1 - deadline.used(), 1), 0)
    )
    with tempfile.TemporaryDirectory() as scratch:
        arguments = transformers.Seq2SeqTrainingArguments(
            scratch,
            per_device_train_batch_size=BATCH_SIZE,
            max_steps=10**6,
            bf16=bf16,
            use_cpu=not torch.cuda.is_available(),
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            remove_unused_columns=False,
        )
        trainer = transformers.Seq2SeqTrainer(
            model,
            arguments,
            collate,
            examples,
            callbacks=[deadline],
            optimizers=(optimizer, schedule),
        )
        trainer.train()
    elapsed = deadline.used() * seconds
    model.save_pretrained(out)
    processor.save_pretrained(out)
    return sum(trained[: trainer.state.global_step]) / elapsed
