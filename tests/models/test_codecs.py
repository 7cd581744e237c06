import json
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import PITCHES, make, pitch, tones, write_dac, write_wavtokenizer
from trainloom.audio.mel import Mel
from trainloom.errors import TrainloomError
from trainloom.models.codecs.fitted import FittedCodec
from trainloom.models.codecs.pretrained import PretrainedCodec

SOUND = np.float32(tones("abc", 24000))


@pytest.mark.learns
def test_a_fitted_codec_reconstructs_its_training_tones(check_score):
    clips = [Mel()(np.float32(tones(text))) for text in ("abc", "cöba", "aab")]
    fitted = FittedCodec.fit(clips, 64, 3)
    codec = FittedCodec.from_bytes(fitted.to_bytes())
    assert FittedCodec.fit(clips, 64, 3).to_bytes() == fitted.to_bytes()
    for letter in "abcö":
        tokens = codec.tokens(mels := Mel()(np.float32(tones(letter))))
        assert len(tokens) == -(-len(mels) // 3)
        error = abs(pitch(codec.decode(tokens)) / PITCHES[letter] - 1)
        check_score("pitch error", error, below=0.07)
    assert len(codec.decode(tokens[:1])) == 3 * 256


def test_wavtokenizer_equals_transformers(tmp_path):
    import transformers

    codec = PretrainedCodec.open(str(write_wavtokenizer(tmp_path)))
    with torch.no_grad():
        model = transformers.WavTokenizerModel.from_pretrained(tmp_path)
        prepare = transformers.AutoFeatureExtractor.from_pretrained(tmp_path)
        expected = model(**prepare(SOUND, sampling_rate=24000, return_tensors="pt"))
    tokens = codec.tokens(codec(SOUND))
    assert (codec.size, codec.rate, len(set(tokens)) > 1) == (32, 24000, True)
    assert tokens.tolist() == expected.audio_codes.flatten().tolist()
    np.testing.assert_allclose(codec.decode(tokens)[: len(SOUND)], expected.audio_values[0, 0])
    assert len(codec.decode(codec.tokens(codec(SOUND[:9]))[:1])) == 600


def test_xcodec2_encodes_and_decodes(tmp_path):
    import transformers

    small = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    semantic = transformers.Wav2Vec2BertConfig(**small, num_attention_heads=2)
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16}
    config = transformers.Xcodec2Config(
        **small, **heads, encoder_hidden_size=2, quantization_dim=64, semantic_model_config=semantic
    )
    transformers.Xcodec2Model(config).save_pretrained(tmp_path)
    codec = PretrainedCodec.open(str(tmp_path))
    assert (codec.size, codec.rate) == (65536, 16000)
    for samples, count in ((6399, 20), (6400, 21), (6401, 21)):
        tokens = codec.tokens(codec(SOUND[:samples]))
        assert (len(tokens), len(codec.decode(tokens))) == (count, 320 * count)


def test_focalcodec_is_given_its_weights_under_its_configs_name(tmp_path, monkeypatch):
    class Focal(torch.nn.Module):
        sample_rate_output = 24000

        @classmethod
        def from_pretrained(cls, config):
            assert Path(config).with_suffix(".safetensors").read_bytes() == b"weights"
            return cls()

        def sig_to_toks(self, sig):
            return torch.arange(sig.shape[1] // 1280)[None]

        def toks_to_sig(self, toks):
            return toks.float().repeat_interleave(2, 1)

    config = {"quantizer_name": "", "quantizer_config": {"codebook_size": 8192}}
    make(tmp_path, {"config.json": json.dumps(config), "model.safetensors": b"weights"})
    codec = PretrainedCodec.open(str(tmp_path))
    monkeypatch.setitem(sys.modules, "focalcodec", None)
    with pytest.raises(TrainloomError, match="pip install git"):
        codec(SOUND)
    monkeypatch.setitem(sys.modules, "focalcodec", types.SimpleNamespace(FocalCodec=Focal))
    assert codec.decode(codec.tokens(codec(SOUND[:4000]))).tolist() == [0, 0, 1, 1, 2, 2]
    assert (codec.size, codec.rate) == (8192, 24000)


@pytest.mark.parametrize("kind", ["dac", pytest.param("kyutai/mimi", marks=pytest.mark.full)])
def test_several_codebooks_equal_transformers(kind, tmp_path):
    import transformers

    name = str(write_dac(tmp_path)) if kind == "dac" else kind
    codec, model = PretrainedCodec.open(name, 3), transformers.AutoModel.from_pretrained(name)
    size = model.config.codebook_size
    with torch.no_grad():
        codes = model.encode(torch.from_numpy(SOUND)[None, None]).audio_codes[:, :3]
        expected = model.decode(audio_codes=codes).audio_values.flatten()
    tokens = codec.tokens(codec(SOUND))
    assert (codec.size, codec.codebooks) == (3 * size, 3)
    assert (tokens.reshape(-1, 3) - [0, size, 2 * size]).tolist() == codes[0].T.tolist()
    np.testing.assert_allclose(codec.decode(tokens), expected, atol=1e-5)
    assert len(codec.decode(tokens[:7])) == len(codec.decode(tokens[:6]))
    with pytest.raises(TrainloomError, match="codebooks is 33, and"):
        PretrainedCodec.open(name, 33)


@pytest.mark.parametrize("model_type", ["encodec", "bert"])
def test_other_models_are_refused(model_type, tmp_path):
    with pytest.raises(TrainloomError, match="not a supported codec"):
        PretrainedCodec.open(
            str(make(tmp_path, {"config.json": json.dumps({"model_type": model_type})}))
        )
