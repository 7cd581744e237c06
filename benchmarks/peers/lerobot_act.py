"""Run in lerobot's environment: train its ACT for some CPU seconds, and then serve action chunks.

The arguments are a LeRobot data set, the seconds, the chunk length and a ResNet-18's weights. After
training, each line of stdin is a JSON observation, and is answered by a line that holds its chunk.
"""

import json
import sys
import time

import av
import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.factory import make_policy, make_pre_post_processors
from safetensors.torch import load_file

CAMERA, STATE = "observation.images.main", "observation.state"
BATCH_SIZE, LEARNING_RATE, CLIP_NORM = 16, 1e-4, 10.0
WARM_UP, DECAY = 0.02, 0.4  # shares of the budget, at its start and its end


def preload(dataset, chunk_size):
    """Every sample in memory, so that the budget pays for no video decoding."""
    frames = []
    for path in sorted((dataset.root / "videos" / CAMERA).glob("*/*.mp4")):
        with av.open(path) as video:
            frames += [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    table = dataset.hf_dataset.with_format("numpy")[:]
    episodes = table["episode_index"]
    last_rows = np.searchsorted(episodes, episodes, "right")[:, None] - 1
    rows = np.arange(len(episodes))[:, None] + np.arange(chunk_size)
    samples = {
        CAMERA: torch.tensor(np.stack(frames)).permute(0, 3, 1, 2) / 255,
        STATE: torch.tensor(table[STATE]),
        "action": torch.tensor(table["action"][np.minimum(rows, last_rows)]),
        "action_is_pad": torch.tensor(rows > last_rows),
    }
    for index in (0, len(dataset) // 2, len(dataset) - 1):  # the same as lerobot's loader gives
        expected = dataset[index]
        for key, column in samples.items():
            torch.testing.assert_close(column[index], expected[key])
    return samples


def train(policy, preprocess, samples, seconds):
    optimizer = policy.config.get_optimizer_preset().build(policy.get_optim_params())
    policy.train()
    losses, deadline = [], time.process_time() + seconds
    while (left := (deadline - time.process_time()) / seconds) > 0:
        for group in optimizer.param_groups:
            group["lr"] = LEARNING_RATE * min((1 - left) / WARM_UP, 1, left / DECAY)
        indices = torch.randint(len(samples[STATE]), (BATCH_SIZE,))
        loss, terms = policy(preprocess({key: column[indices] for key, column in samples.items()}))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), CLIP_NORM)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(float(terms["l1_loss"]))
        if len(losses) % 250 == 0:
            print(f"step {len(losses):,}: L1 loss {sum(losses[-250:]) / 250:.3f}", flush=True)
    num_weights = sum(weight.numel() for weight in policy.parameters())
    print(f"ACT, with {num_weights:,} weights, took {len(losses):,} steps", flush=True)


def main():
    root, seconds, chunk_size = sys.argv[1], float(sys.argv[2]), int(sys.argv[3])
    answers, sys.stdout = sys.stdout, sys.stderr
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    # The defaults (width 512, 4 layers, learning rate 1e-5) are meant for hours on a GPU.
    config = ACTConfig(
        device="cpu",
        pretrained_backbone_weights=None,
        chunk_size=chunk_size,
        n_action_steps=chunk_size,
        dim_model=128,
        dim_feedforward=512,
        n_encoder_layers=2,
        n_vae_encoder_layers=2,
        optimizer_lr=LEARNING_RATE,
        optimizer_lr_backbone=LEARNING_RATE,
        optimizer_fused=True,
    )
    fps = LeRobotDataset("local/set", root, video_backend="pyav").fps
    chunk_times = {"action": [step / fps for step in range(chunk_size)]}
    dataset = LeRobotDataset("local/set", root, delta_timestamps=chunk_times, video_backend="pyav")
    policy = make_policy(config, ds_meta=dataset.meta)
    assert not policy.model.backbone.load_state_dict(load_file(sys.argv[4]), False).missing_keys
    preprocess, postprocess = make_pre_post_processors(config, dataset_stats=dataset.meta.stats)
    train(policy, preprocess, preload(dataset, chunk_size), seconds)
    for line in sys.stdin:
        image, state = map(torch.tensor, json.loads(line))
        observation = preprocess({CAMERA: image.permute(2, 0, 1) / 255, STATE: state})
        chunk = postprocess(policy.predict_action_chunk(observation))[0]
        print(json.dumps(chunk.tolist()), file=answers, flush=True)


if __name__ == "__main__":
    main()
