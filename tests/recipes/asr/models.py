"""Pretrained models as transformers saves them, with few and random weights."""

import json

import numpy as np
import tokenizers
import torch
import transformers

from tests.support import RecordingReporter
from trainloom.audio.decode import read_audio
from trainloom.recipes.loading import load_model

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 24}
STEM = {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 6}
XLSR = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}
VOCABULARY = {"<pad>": 0, "<unk>": 1, "A": 2, "|": 3, "B": 4, "C": 5}
FAMILIES = {
    "wav2vec2": ("Wav2Vec2", {}),
    "mms": ("Wav2Vec2", XLSR | {"adapter_attn_dim": 4}),
    "hubert": ("Hubert", {"feat_proj_layer_norm": False}),
    "unispeech": ("UniSpeech", XLSR),
    "unispeech-sat": ("UniSpeechSat", {}),
    "w2v-bert": ("Wav2Vec2Bert", {}),
    "w2v-bert-relative": ("Wav2Vec2Bert", {"position_embeddings_type": "relative"}),
    "w2v-bert-rotary": ("Wav2Vec2Bert", {"position_embeddings_type": "rotary"}),
    "w2v-bert-adapter": ("Wav2Vec2Bert", {"add_adapter": True}),
    "omnilingual": ("OmniASR", {}),
}
EXTRACTORS = {"Wav2Vec2Bert": "SeamlessM4TFeatureExtractor", "OmniASR": "OmniASRFeatureExtractor"}


def _save(model, folder):
    for tensor in model.state_dict().values():
        tensor += 0.2 * torch.randn_like(tensor)
    model.save_pretrained(folder)
    return model.eval()


def save_random(family, folder, head="ForCTC", **changes):
    torch.manual_seed(0)
    if family == "OmniASR":
        config = transformers.OmniASRCTCConfig(audio_config=SIZES | STEM, vocab_size=6)
    else:
        sizes = SIZES | ({} if family == "Wav2Vec2Bert" else STEM)
        config = getattr(transformers, family + "Config")(**sizes, **changes, vocab_size=6)
    model = _save(getattr(transformers, family + head)(config), folder)
    if family == "OmniASR":
        rows = {name.replace("|", " "): row for name, row in VOCABULARY.items()}
        tokenizers.Tokenizer(tokenizers.models.BPE(rows, [])).save(str(folder / "tokenizer.json"))
    else:
        (folder / "vocab.json").write_text(json.dumps(VOCABULARY), encoding="utf-8")
    return model


def save_whisper(folder, **changes):
    torch.manual_seed(0)
    sizes = {"d_model": 16, "encoder_layers": 3, "decoder_layers": 1, "vocab_size": 8}
    sizes |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    sizes |= {"encoder_ffn_dim": 24, "decoder_ffn_dim": 8, "begin_suppress_tokens": None}
    ids = dict.fromkeys(
        ("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0
    )
    config = transformers.WhisperConfig(**sizes | ids | changes)
    return _save(transformers.WhisperForConditionalGeneration(config), folder)


def reference_logits(model, family, path):
    extractor = getattr(transformers, EXTRACTORS.get(family, "Wav2Vec2FeatureExtractor"))()
    inputs = extractor(read_audio(path).samples, sampling_rate=16000, return_tensors="pt")
    x = inputs[model.main_input_name]
    if family == "Wav2Vec2Bert":  # whose extractor pads an odd number of frames
        x = x[:, : inputs["attention_mask"].sum()]
    return model(x).logits[0].detach()


def log_probs(model_name, paths):
    recipe, model, _ = load_model(str(model_name), {"hardware.device": "cpu"}, RecordingReporter())
    clips = [recipe.views.features(recipe.encoder(read_audio(p).samples)) for p in paths]
    output = model(torch.from_numpy(np.concatenate(clips)), np.array([len(clip) for clip in clips]))
    return output.packing.split(output.logits.detach().log_softmax(-1))
