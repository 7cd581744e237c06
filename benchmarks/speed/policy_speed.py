"""Sampling actions against transformers, with the same weights: ten steps for one observation."""

import argparse
from dataclasses import replace

import torch
import transformers

from benchmarks.common import machine, race, ratio
from trainloom.engine.hardware import set_up
from trainloom.recipes.pi0 import names
from trainloom.recipes.pi0.config import PRESETS
from trainloom.recipes.pi0.export import transformers_config
from trainloom.recipes.pi0.model import Pi0

WORDS, IMAGE, ROUNDS = 11, 1000, 30


def contenders(config, count, device):
    """For each side: its model, its loss and its sampler."""
    variant, side, model = config.model.variant, config.vision.size, config.model
    patches = (side // config.vision.patch) ** 2
    with torch.device(device):
        ids = torch.cat(
            [torch.full((count, patches), IMAGE), torch.randint(999, (count, WORDS))], 1
        )
        pixels, state = torch.rand(count, side, side, 3), torch.randn(count, model.dimensions)
        actions, noise = torch.randn(2, count, model.horizon, model.dimensions)
        time, valid, used = torch.rand(count), torch.ones_like(ids).bool(), torch.ones_like(state)
        given = {"input_ids": ids, "attention_mask": valid.long()}
        given["pixel_values"] = pixels.permute(0, 3, 1, 2)[:, None].contiguous()
        given["pixel_attention_mask"] = torch.ones(count, 1, dtype=torch.bool)
        given |= {"state": state} if variant == "pi0" else {}
        places = torch.cat([own.flatten().nonzero()[:, 0] for own in (ids == IMAGE, ids != IMAGE)])
        inputs, ours = (pixels, ids[ids != IMAGE], places, valid), Pi0(config)

    found = {
        "ours": (ours, None, lambda: ours.sample(ours.prefix(*inputs), state, noise, used, 10))
    }
    kind = getattr(transformers, f"{variant.upper()}ForConditionalGeneration")
    for attention in ("sdpa", "eager"):
        torch.manual_seed(0)
        theirs = kind(kind.config_class.from_dict(transformers_config(config, IMAGE))).to(device)
        theirs.set_attn_implementation(attention)
        found[attention] = (
            theirs,
            lambda own=theirs: own(**given, actions=actions, noise=noise, timestep=time).loss,
            lambda own=theirs: own.sample_actions(**given, noise=noise.clone(), num_steps=10),
        )
    ours.load_state_dict(names.rename_imported(theirs.state_dict()))
    return found


def report(what, runners):
    times = race(runners, ROUNDS, warm_up=3)
    ours = times.pop("ours")
    best = min(times, key=lambda name: sorted(times[name])[ROUNDS // 2])
    low, middle, high = ratio(times[best], ours)
    pace = " against ".join(f"{1000 * sorted(x)[ROUNDS // 2]:.1f} ms" for x in (ours, times[best]))
    print(f"{what}: {middle:.2f}x ({low:.2f} to {high:.2f}), {pace} with {best}", flush=True)


def main():
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    small = PRESETS["small"]
    hardware = set_up(small.hardware)
    print(machine())
    for variant in ("pi0", "pi05"):
        config = replace(small, model=replace(small.model, variant=variant))
        sides = contenders(config, 1, hardware.device)
        with torch.inference_mode():
            samplers = {k: lambda own=own: own[2]().cpu() for k, own in sides.items()}
            torch.testing.assert_close(samplers["ours"](), samplers["sdpa"](), atol=1e-3, rtol=0)
            report(f"{variant} sampling", samplers)


if __name__ == "__main__":
    main()
