"""transformers' own model in a plain loop, on our batch with its usual padding.

A text encoder's embedding table is frozen, so it trains less than ours does. Whisper gets our
windows, already filled with several clips. wav2vec2 has a frozen stem, as ours has, and no mask.
"""

import pickle

import torch
import torch.nn.functional as F
import transformers

from benchmarks.peers.steps import load_job, padded, train
from trainloom.recipes.whisper.model import library_config


def whisper(recipe, batch):
    model = transformers.WhisperForConditionalGeneration(
        library_config(recipe.config.model, recipe.vocabulary)
    )
    labels = torch.full_like(batch["inputs"], -100)
    labels.view(-1)[batch["rows"]] = batch["targets"]
    inputs = {"input_features": batch["features"], "decoder_input_ids": batch["inputs"]}
    return model, lambda: model(**inputs, labels=labels, use_cache=False).loss


def wav2vec2(recipe, batch):
    unused = "activation_dropout", "attention_dropout", "layerdrop", "mask_time_prob"
    rates = dict.fromkeys(("hidden_dropout", "final_dropout"), recipe.config.model.dropout)
    model = transformers.Wav2Vec2ForCTC(
        transformers.Wav2Vec2Config(
            vocab_size=len(recipe.alphabet), **dict.fromkeys(unused, 0.0), **rates
        )
    )
    model.freeze_feature_encoder()
    samples, _ = padded(batch["features"][:, 0], torch.from_numpy(batch["lengths"]))
    labels = [torch.from_numpy(x).long() for x in batch["labels"]]
    labels = torch.nn.utils.rnn.pad_sequence(labels, True, -100).to(samples.device)
    return model, lambda: model(samples, labels=labels).loss


def text_encoder(recipe, batch):
    job_name, count = recipe.config.recipe, sum(len(item.sequences) for item in batch["items"])
    config = transformers.AutoConfig.for_model(**recipe.details.network)
    config.num_labels = max(len(recipe.details.labels), 2)
    auto_class = {
        "classify": transformers.AutoModelForSequenceClassification,
        "tag": transformers.AutoModelForTokenClassification,
        "embed": transformers.AutoModel,
    }[job_name]
    model = auto_class.from_config(config)
    model.get_input_embeddings().requires_grad_(False)
    lengths = torch.from_numpy(batch["lengths"][:count])
    ids, lengths = padded(batch["tokens"][: lengths.sum()], lengths)
    mask = torch.arange(ids.shape[1], device=ids.device) < lengths[:, None]

    def contrastive():
        states = model(ids, mask).last_hidden_state
        anchors, positives = (
            F.normalize((states * mask[..., None]).sum(1)).view(-1, 2, config.hidden_size).unbind(1)
        )
        return F.cross_entropy(
            20 * anchors @ positives.T, torch.arange(len(anchors), device=ids.device)
        )

    if job_name == "embed":
        return model, contrastive
    labels = torch.where(mask, 0, -100) if job_name == "tag" else batch["targets"].argmax(1)
    return model, lambda: model(ids, mask, labels=labels).loss


job, variant = load_job()
loader = pickle.loads(job["loader"])
((batch, *_),) = loader[job["step"]].micro_batches
batch = {key: x.to(job["device"]) if torch.is_tensor(x) else x for key, x in batch.items()}
build = {"whisper": whisper, "asr": wav2vec2}.get(loader.recipe.config.recipe, text_encoder)
model, loss = build(loader.recipe, batch)
if "compiled" in variant:
    model.compile(dynamic=False)
train(model, loss, job)
