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

PROMPT_TOKENS, IMAGE_TOKEN, ROUNDS = 11, 1000, 30


def build_policies(config, batch_size, device):
    """(model, loss function, sampler) for Trainloom, and for each attention of transformers."""
    variant, image_size, model = config.model.variant, config.vision.size, config.model
    patches = (image_size // config.vision.patch) ** 2
    with torch.device(device):
        image_ids = torch.full((batch_size, patches), IMAGE_TOKEN)
        ids = torch.cat([image_ids, torch.randint(999, (batch_size, PROMPT_TOKENS))], 1)
        pixels = torch.rand(batch_size, image_size, image_size, 3)
        state = torch.randn(batch_size, model.dimensions)
        actions, noise = torch.randn(2, batch_size, model.horizon, model.dimensions)
        time = torch.rand(batch_size)
        valid, used = torch.ones_like(ids).bool(), torch.ones_like(state)
        peer_inputs = {"input_ids": ids, "attention_mask": valid.long()}
        peer_inputs["pixel_values"] = pixels.permute(0, 3, 1, 2)[:, None].contiguous()
        peer_inputs["pixel_attention_mask"] = torch.ones(batch_size, 1, dtype=torch.bool)
        peer_inputs |= {"state": state} if variant == "pi0" else {}
        is_image = ids == IMAGE_TOKEN
        positions = torch.cat([mask.flatten().nonzero()[:, 0] for mask in (is_image, ~is_image)])
        inputs = pixels, ids[~is_image], positions, valid
        policy = Pi0(config)

    def sample():
        return policy.sample(policy.prefix(*inputs), state, noise, used, 10)

    policies = {"trainloom": (policy, None, sample)}
    peer_class = getattr(transformers, f"{variant.upper()}ForConditionalGeneration")
    for attention in ("sdpa", "eager"):
        torch.manual_seed(0)
        peer_config = peer_class.config_class.from_dict(transformers_config(config, IMAGE_TOKEN))
        peer = peer_class(peer_config).to(device)
        peer.set_attn_implementation(attention)
        policies[attention] = (
            peer,
            lambda peer=peer: peer(**peer_inputs, actions=actions, noise=noise, timestep=time).loss,
            lambda peer=peer: peer.sample_actions(**peer_inputs, noise=noise.clone(), num_steps=10),
        )
    policy.load_state_dict(names.rename_imported(peer.state_dict()))
    return policies


def report(label, runners):
    times = race(runners, ROUNDS, warm_up=3)
    our_times = times.pop("trainloom")
    best = min(times, key=lambda name: sorted(times[name])[ROUNDS // 2])
    low, median, high = ratio(times[best], our_times)
    step_times = " against ".join(
        f"{1000 * sorted(x)[ROUNDS // 2]:.1f} ms" for x in (our_times, times[best])
    )
    print(f"{label}: {median:.2f}x ({low:.2f} to {high:.2f}), {step_times} with {best}", flush=True)


def main():
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    small = PRESETS["small"]
    hardware = set_up(small.hardware)
    print(machine())
    for variant in ("pi0", "pi05"):
        config = replace(small, model=replace(small.model, variant=variant))
        sides = build_policies(config, 1, hardware.device)
        with torch.inference_mode():
            samplers = {
                name: lambda sample=sample: sample().cpu() for name, (_, _, sample) in sides.items()
            }
            torch.testing.assert_close(
                samplers["trainloom"](), samplers["sdpa"](), atol=1e-3, rtol=0
            )
            report(f"{variant} sampling", samplers)


if __name__ == "__main__":
    main()
