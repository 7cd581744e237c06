"""Jobs for the real lerobot, in its own environment. Each prints JSON as its last line."""

import importlib
import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

CAMERA = "observation.images.top"


def write(root, episodes, frames, height, width):
    """A data set in lerobot's default codec. The action is the episode, the frame and its shade."""
    shape = int(height), int(width), 3
    vector = {"dtype": "float32", "shape": (3,), "names": ["episode", "frame", "shade"]}
    camera = {"dtype": "video", "shape": shape, "names": ["height", "width", "channels"]}
    features = {"observation.state": vector, "action": vector, CAMERA: camera}
    data = LeRobotDataset.create("local/set", 30, features, root, robot_type="arm")
    y, x = np.mgrid[: shape[0], : shape[1]]
    scene = (128 + 60 * np.sin(x / 23) * np.cos(y / 31)).astype(np.uint8)[..., None].repeat(3, 2)
    for episode in range(int(episodes)):
        for frame in range(int(frames)):
            image = np.roll(scene, 3 * frame, 1)
            shade = 20 + (50 * episode + 17 * frame) % 210
            image[: shape[0] // 2, : shape[1] // 2] = shade
            values = np.float32([episode, frame, shade])
            row = {"observation.state": values, "action": values, CAMERA: image}
            data.add_frame(row | {"task": f"task {episode % 2}"})
        data.save_episode()
    data.finalize()
    return data.meta.total_frames


def read(root, index):
    sample = LeRobotDataset("local/set", root, video_backend="pyav")[int(index)]
    (camera,) = (x for key, x in sample.items() if "images" in key)
    colour = (255 * camera.mean((1, 2))).tolist()
    return {"task": sample["task"], "action": sample["action"].tolist(), "colour": colour}


def load(root, horizon, backend, workers, batches):
    """Shuffled samples a second. Its policies resize on the device, so that is left out."""
    chunk = {"action": [step / 30 for step in range(int(horizon))]}
    data = LeRobotDataset("local/set", root, delta_timestamps=chunk, video_backend=backend)
    sampler = torch.utils.data.RandomSampler(data, num_samples=32 * (int(batches) + 2))
    loader = iter(torch.utils.data.DataLoader(data, 32, sampler=sampler, num_workers=int(workers)))
    next(loader), next(loader)
    start = time.perf_counter()
    return sum(len(batch["action"]) for batch in loader) / (time.perf_counter() - start)


def act(folder, inputs_path):
    """Actions in the robot's units. lerobot has one size, so a smaller model's is patched in."""
    from lerobot.configs.policies import PreTrainedConfig
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors

    inputs = json.loads(Path(inputs_path).read_bytes())
    config = PreTrainedConfig.from_pretrained(folder)
    module = importlib.import_module(f"lerobot.policies.{config.type}.modeling_{config.type}")
    if sizes := inputs.get("sizes"):
        model_class = module.PaliGemmaForConditionalGenerationWithPiGemma

        def smaller(config):
            vars(config.vision_config).update(sizes["vision"])
            return model_class(config)

        module.PaliGemmaForConditionalGenerationWithPiGemma = smaller
        module.get_gemma_config = lambda name: SimpleNamespace(**sizes[name])
    policy = get_policy_class(config.type).from_pretrained(folder, config=config)
    preprocess, postprocess = make_pre_post_processors(config, folder)
    observation = {k: torch.tensor(x).permute(2, 0, 1) / 255 for k, x in inputs["images"].items()}
    observation |= {"observation.state": torch.tensor(inputs["state"]), "task": inputs["task"]}
    chunk = policy.predict_action_chunk(
        preprocess(observation), noise=torch.tensor([inputs["noise"]])
    )
    return postprocess(chunk)[0].tolist()


if __name__ == "__main__":
    job = {job.__name__: job for job in (write, read, load, act)}[sys.argv[1]]
    print("\n" + json.dumps(job(*sys.argv[2:])))
