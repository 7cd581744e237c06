"""A user's recipe that declares every part of a spec. It uses only the public API.

Its data is a text file of numbers, and its tasks need no training.
"""

import json
from dataclasses import dataclass

import numpy as np
import torch

import trainloom


@dataclass(frozen=True)
class Settings(trainloom.Config):
    model_sections = ("width",)
    width: int = trainloom.setting(4, "Channels.")
    timed: bool = trainloom.setting(False, "Give each word its times.")


class Numbers(trainloom.Examples):
    def __init__(self, path):
        self.values = [float(word) for word in path.read_bytes().split()]
        self.digests = self.groups = np.array(list(map(trainloom.digest, self.values)), np.uint64)
        self.lengths = np.ones(len(self.values))

    def __getitem__(self, index):
        return self.values[index]

    def name(self, index):
        return f"line {index + 1}"


class Identity(trainloom.Recipe):
    @classmethod
    def read(cls, config, path, purpose, reporter):
        return Numbers(path)

    def build_model(self):
        width, layer = self.config.width, torch.nn.Linear
        body = torch.nn.Sequential(layer(1, width), torch.nn.Tanh(), layer(width, width))
        return torch.nn.ModuleDict({"encoder": body, "head": layer(width, 1)})

    def load(self, split, index, rng, training):
        return split[index]

    def collate(self, items):
        return {"x": torch.tensor(items)[:, None]}

    def counts(self, batch):
        return {"square": len(batch["x"])}

    def errors(self, model, batch):
        outputs = batch["x"]
        for module in model.values():
            outputs = module(outputs)
        return (outputs - batch["x"])[:, 0].square()

    def loss(self, model, batch):
        return {"square": self.errors(model, batch).sum()}

    def evaluate(self, model, batch):
        return self.errors(model, batch).tolist()

    def score(self, records, split):
        return trainloom.Scores({"loss": float(np.mean(records))})


class Pitch(trainloom.Transcriber):
    rate, clip_seconds = 8000, 1

    def recognize(self, clips):
        assert not torch.is_grad_enabled()
        pitches = [np.abs(np.fft.rfft(clip, 8 * self.rate)).argmax() / 8 for clip in clips]
        texts = ["low" if pitch < 600 else "high note" for pitch in pitches]
        if self.recipe.config.timed:
            return [[trainloom.Word(text, 0.25, 0.5, np.float32(0.5))] for text in texts]
        return texts


class Beeper(trainloom.Synthesizer):
    rate, speakers = 8000, ("low", "high")

    def synthesize(self, texts, voice, seed):
        for text in texts:
            times = torch.arange(800 * len(text)) / self.rate
            yield 0.5 * torch.sin(2 * torch.pi * {"low": 300, "high": 900}[voice] * times)

    def text_of(self, example):
        return "low" if example < 3 else "tall"


class Counter(trainloom.Encoder):
    def predict_masks(self, text, top):
        return [[(str(rank), 1 / top) for rank in range(top)]] * text.count("[MASK]")


class Holder(trainloom.Policy):
    robots = ("blocks",)

    def predict_actions(self, observation, rng):
        return np.tile(observation["observation.state"], (2, 1))


def export_width(recipe, model, out):
    out.write_text(json.dumps({"width": model["head"].in_features}), encoding="utf-8")
    return out


def import_width(name, config):
    if not name.endswith(".width"):
        return None
    with open(name, encoding="utf-8") as file:
        settings = json.load(file)
    weights = Identity(trainloom.override(config, settings), {}).build_model().state_dict()
    return trainloom.SavedModel(settings, {}, lambda: {k: x * 0 for k, x in weights.items()})


def check(config, reporter):
    count = len(Numbers(Identity.locate(config.train[0])))
    return trainloom.Findings(
        {"usable": count, "skipped": [trainloom.Skipped("a", "b")]}, {"numbers": str(count)}
    )


def list_errors(config, predict, findings):
    errors = predict(trainloom.Split([Numbers(Identity.locate(config.train[0]))]))
    findings.add("errors", "Errors", [{"error": error} for error in errors], "{error:g}")


def demo(folder, budget, command, reporter):
    folder.mkdir()
    (folder / "numbers.txt").write_text("1 2 3", encoding="utf-8")
    command("train", __file__, folder / "numbers.txt", "--out", folder / "run")


SPEC = trainloom.RecipeSpec(
    recipe=Identity,
    presets={"small": Settings(steps=2)},
    transcriber=Pitch,
    synthesizer=Beeper,
    encoder=Counter,
    policy=Holder,
    exporters={"width": export_width},
    importers=[import_width],
    check=check,
    model_check=list_errors,
    demo=demo,
    command_settings={"transcribe": ["timed"], "serve": ["timed"]},
)
