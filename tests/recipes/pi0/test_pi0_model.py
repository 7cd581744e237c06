"""Our model equals transformers', and its checkpoints go both ways."""

import json
import re
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from tests.robots import TOP, WRIST, configure
from tests.support import train
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.saved_model import open_model
from trainloom.recipes.loading import load_model
from trainloom.recipes.pi0 import names
from trainloom.recipes.pi0.config import PALIGEMMA, PRESETS
from trainloom.recipes.pi0.export import transformers_config
from trainloom.recipes.pi0.model import Pi0
from trainloom.recipes.pi0.prompts import prompt
from trainloom.robot.observation import Observation

IMAGE = 399
VARIANTS = pytest.mark.parametrize("variant", ["pi0", "pi05"])


def transformers_class(variant):
    return getattr(transformers, f"{variant.upper()}ForConditionalGeneration")


def reference(config):
    model_class = transformers_class(config.model.variant)
    return model_class(
        model_class.config_class.from_dict(transformers_config(config, IMAGE))
    ).eval()


def randomized(model):
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data.normal_(std=0.15)
    return model


@VARIANTS
@torch.no_grad()
def test_velocities_and_samples_equal_transformers(arm, variant, device):
    config = configure(arm, model__variant=variant, model__depth=3)
    hf_model, model = randomized(reference(config)), Pi0(config)
    model.load_state_dict(names.rename_imported(hf_model.state_dict()))
    present = torch.tensor([[1, 1], [0, 1], [1, 0]], dtype=torch.bool)
    rows = [[IMAGE] * 4 * n + [2, *range(9, 9 + m)] for n, m in ((2, 3), (1, 5), (1, 1))]
    ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True)
    pixels, state = torch.randn(3, 2, 3, 16, 16), torch.randn(3, 32)
    (actions, noise), time = torch.randn(2, 3, 2, 4, 32), torch.rand(3, 2)
    inputs = {"input_ids": ids, "attention_mask": (ids > 0).long(), "pixel_values": pixels}
    inputs |= {"pixel_attention_mask": present} | ({"state": state} if variant == "pi0" else {})
    expected = [
        hf_model(
            **inputs, actions=actions[:, draw], noise=noise[:, draw], timestep=time[:, draw]
        ).logits
        for draw in range(2)
    ]
    sampled = hf_model.sample_actions(**inputs, noise=noise[:, 0].clone(), num_steps=10)

    is_text = (ids > 0) & (ids != IMAGE)
    positions = torch.cat(
        [prefix_inputs.flatten().nonzero()[:, 0] for prefix_inputs in (ids == IMAGE, is_text)]
    )
    prefix_inputs = pixels[present].permute(0, 2, 3, 1), ids[is_text], positions, ids > 0
    prefix = model.to(device).prefix(*(x.to(device) for x in prefix_inputs))
    noisy = actions.lerp(noise, time[..., None, None])
    velocity = model.velocity(prefix, *(x.to(device) for x in (state, noisy, time)))
    torch.testing.assert_close(velocity.cpu(), torch.stack(expected, 1), atol=3e-4, rtol=0)
    actual = model.sample(
        prefix, *(x.to(device) for x in (state, noise[:, 0], torch.ones(3, 32))), 10
    )
    torch.testing.assert_close(actual.cpu(), sampled, atol=3e-4, rtol=0)


@pytest.mark.parametrize(("variant", "count"), [("pi0", 3_238_048_528), ("pi05", 3_353_433_872)])
def test_the_published_sizes_and_keys(variant, count):
    with torch.device("meta"):
        weights, expected = (
            Pi0(PRESETS[variant]).state_dict(),
            reference(PRESETS[variant]).state_dict(),
        )
    assert sum(weight.numel() for weight in weights.values()) == count
    shapes = {names.transformers_name(name, variant): x.shape for name, x in weights.items()}
    assert shapes == {k: x.shape for k, x in expected.items() if k != names.UNUSED_EMBEDDING}
    assert variant == "pi05" or len(weights) + 1 == 777  # with the expert's unused head


def test_the_prompts_are_openpis(arm):
    state = np.array([-1.01, -1, 0, 0.999, 7])
    assert prompt(configure(arm), " pick_up\nit ", state) == "pick up it\n"
    expected = "Task: go, State: -1 0 128 255 255;\nAction: "
    assert prompt(configure(arm, model__variant="pi05"), "go", state) == expected


@VARIANTS
def test_an_export_acts_alike_in_transformers_with_lora_merged(arm, tmp_path, cli, variant):
    space = {
        "parts": {"spare": 3, "tip": 1, "arm": 3},
        "action": {"arm": {"arm": "0:3", "tip": "3"}},
    }
    (file := tmp_path / "space.yaml").write_text(json.dumps({"space": space}))
    base = train("pi0", arm, tmp_path / "base", 8, "--model.variant", variant, "--config", file)
    flags = "--init", base, "--model.lora", 2, "--optim.lr", 0.02, "--steps", 8
    cli("train", "pi0", arm, "--out", tmp_path / "run", *flags)
    cli("export", tmp_path / "run", "--format", "transformers", "--out", out := tmp_path / "out")
    loaded = load_model(str(tmp_path / "run"), {"hardware.device": "cpu"}, Reporter()).policy(
        Reporter()
    )
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(2, 16, 16, 3), dtype=np.uint8)
    state, noise = np.float32([1, 9, 22, 30]), rng.standard_normal((1, 4, 32), np.float32)
    observation = Observation(dict(zip((TOP, WRIST), images, strict=True)), state, "wave")

    hf_model, loading_info = transformers_class(variant).from_pretrained(
        out, output_loading_info=True
    )
    assert not any(loading_info.values())
    stats = json.loads((out / "processor_config.json").read_bytes())

    def scale(key):
        if variant == "pi0":
            return np.float32([stats[f"{key}_mean"], stats[f"{key}_std"]])
        low, high = np.float32([stats[f"{key}_q01"], stats[f"{key}_q99"]])
        return (high + low) / 2, (high - low) / 2

    scaled = (state - scale("state")[0]) / scale("state")[1]
    text = "<image>" * 8 + "<bos>" + prompt(loaded.recipe.config, "wave", scaled)
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    inputs = dict(tokenizer(text, add_special_tokens=False, return_tensors="pt"))
    inputs |= {"state": torch.tensor(np.pad(scaled, (0, 28)))[None]} if variant == "pi0" else {}
    actual = hf_model.sample_actions(
        **inputs,
        pixel_values=torch.tensor(images).permute(0, 3, 1, 2)[None] / 127.5 - 1,
        pixel_attention_mask=torch.ones(1, 2, dtype=torch.bool),
        noise=torch.tensor(noise),
    )
    actual = actual[0, :, :4].numpy() * scale("actions")[1] + scale("actions")[0]
    assert actual == pytest.approx(loaded.denoise(observation, noise[0, :, :4]), abs=2e-3)


def as_starvla(name):
    name = name.replace("paligemma_with_expert.paligemma.", "vlm.model.")
    name = name.replace("paligemma_with_expert.", "").replace("vision_model.", "")
    return name if name.startswith("vlm.") else "action_head." + name


LAYOUTS = {
    "openpi": lambda name: names.openpi_name(name, "pi0"),
    "lerobot": lambda name: "model." + names.openpi_name(name, "pi0"),
    "starvla": lambda name: as_starvla(names.openpi_name(name, "pi0")),
    "transformers": lambda name: names.transformers_name(name, "pi0"),
}


@pytest.fixture
def foreign(policy, tmp_path):
    def write(layout, without=()):
        weights = open_model(policy, Reporter()).weights()
        renamed = {LAYOUTS[layout](k): x for k, x in weights.items() if k not in without}
        (folder := tmp_path / layout).mkdir()
        heads = {"vision_config": {"num_attention_heads": 2}}
        (folder / "config.json").write_text(json.dumps({"chunk_size": 4, "vlm_config": heads}))
        shutil.copy(policy / "model/tokenizer.json", folder)
        if layout == "starvla":
            torch.save(renamed, folder / "pytorch_model.pt")
        else:
            safetensors.torch.save_file(renamed, folder / "model.safetensors")
        return folder

    return write


@pytest.mark.parametrize("layout", LAYOUTS)
def test_init_takes_architecture_and_weights_from_each_layout(
    arm, policy, foreign, tmp_path, cli, layout
):
    flags = "--init", foreign(layout), "--steps", 1, "--optim.lr", 1e-12, "--batch.size", 2
    stderr = cli("train", "pi0", arm, "--out", tmp_path / "run", *flags)[1]
    assert re.search(r"Loaded (\d+) of \1 tensors", stderr)
    before, after = (open_model(run, Reporter()) for run in (policy, tmp_path / "run"))
    torch.testing.assert_close(after.weights(), before.weights())
    for section in ("model", "vision", "language", "expert"):
        assert after.settings[section] == before.settings[section]


def test_a_missing_tensor_is_an_error_unless_its_module_is_not_chosen(arm, foreign, tmp_path, cli):
    folder = foreign("lerobot", without=["expert.blocks.1.v.weight"])
    words = "train", "pi0", arm, "--out", tmp_path / "run", "--init", folder, "--steps", 1
    assert "lacks expert.blocks.1.v.weight" in cli(*words, status=2)[1]
    cli(*words, "--init-modules", "vision,language", "--batch.size", 2)


def test_a_checkpoint_on_the_hub_is_the_shards_of_its_index(arm, foreign, tmp_path, cli, mock_hub):
    folder = foreign("lerobot")
    (folder / "model.safetensors").rename(folder / "part.safetensors")
    (folder / "model_old.safetensors").write_text("stale")
    index = {"weight_map": {"a": "part.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    mock_hub.push("model", "somebody/pi0", folder)
    words = "train", "pi0", arm, "--out", tmp_path / "run", "--init", "somebody/pi0"
    assert re.search(r"Loaded (\d+) of \1", cli(*words, "--steps", 1, "--batch.size", 2)[1])
    assert "model_old.safetensors" not in mock_hub.downloaded


def test_the_gated_tokenizer_is_explained_before_any_weights_come(arm, tmp_path, cli, mock_hub):
    files = {"config.json": '{"type": "pi05"}', "model.safetensors": "weights"}
    mock_hub.push("model", "somebody/pi05_base", files)
    mock_hub.push("model", PALIGEMMA, {"tokenizer.json": "{}"})
    mock_hub.gated.add(PALIGEMMA)
    words = "train", "pi0", arm, "--out", tmp_path / "run", "--init", "somebody/pi05_base"
    assert "which is gated" in cli(*words, status=2)[1]
    assert mock_hub.downloaded == ["config.json"]
