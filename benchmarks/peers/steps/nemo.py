"""NeMo's QuartzNet 5x5, from ready features."""

import torch
from nemo.collections.asr.models import EncDecCTCModel
from omegaconf import OmegaConf

from benchmarks.peers.steps import load_job, padded, train


def block(filters, kernel, repeat=1, stride=1, dilation=1, separable=True):
    sizes = {"filters": filters, "kernel": [kernel], "stride": [stride], "dilation": [dilation]}
    return sizes | {
        "repeat": repeat,
        "dropout": 0.0,
        "residual": repeat > 1,
        "separable": separable,
    }


def quartznet(labels, repeats):
    stages = [(256, 33), (256, 39), (512, 51), (512, 63), (512, 75)]
    middle = [block(*stage, repeat=5) for stage in stages for _ in range(repeats)]
    blocks = [
        block(256, 33, stride=2),
        *middle,
        block(512, 87, dilation=2),
        block(1024, 1, separable=False),
    ]
    modules = "nemo.collections.asr.modules."
    config = {
        "sample_rate": 16000,
        "labels": labels,
        "preprocessor": {
            "_target_": modules + "AudioToMelSpectrogramPreprocessor",
            "features": 64,
            "n_fft": 512,
        },
        "encoder": {
            "_target_": modules + "ConvASREncoder",
            "feat_in": 64,
            "activation": "relu",
            "jasper": blocks,
        },
        "decoder": {
            "_target_": modules + "ConvASRDecoder",
            "feat_in": 1024,
            "num_classes": len(labels),
            "vocabulary": labels,
        },
    }
    return EncDecCTCModel(OmegaConf.create(config))


def main():
    job, variant = load_job()
    batch, device = job["batch"], job["device"]
    model = quartznet([chr(0x410 + index) for index in range(job["symbols"] - 1)], repeats=1)
    features, lengths = padded(batch["features"].to(device), batch["lengths"])
    targets, counts = padded(torch.cat(batch["labels"]).to(device) - 1, batch["label_counts"])
    inputs = {"processed_signal": features.mT.contiguous(), "processed_signal_length": lengths}
    torch.compiler.config.recompile_limit = 64  # its layers share their code
    for block in model.encoder.encoder if variant == "compiled" else ():
        block.compile(dynamic=False)

    def loss():
        log_probs, outputs, _ = model(**inputs)
        sizes = {"input_lengths": outputs, "target_lengths": counts}
        return model.loss(log_probs=log_probs.float(), targets=targets, **sizes)

    train(model, loss, job)


if __name__ == "__main__":
    main()
