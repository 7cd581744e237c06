import json
import shutil
import unicodedata

import numpy as np
import pytest
import safetensors.torch
import sherpa_onnx
import torch
from hypothesis import given
from hypothesis import strategies as st
from piper import PiperVoice, SynthesisConfig
from piper.phonemize_espeak import EspeakPhonemizer

import trainloom
from tests.support import mel_distance, train, write_vocos
from trainloom.audio.mel import Mel, griffin_lim, mel_to_linear
from trainloom.audio.symbols import TextConfig, symbols_of
from trainloom.models.matmul_stft import MatmulStft
from trainloom.recipes.flow_tts.piper import SHERPA_GAIN
from trainloom.recipes.flow_tts.runtime_symbols import RuntimeSymbols

STILL = {"sampling.temperature": 0}


@pytest.mark.parametrize(("fft", "hop"), [(1024, 256), (400, 160), (512, 200), (126, 42)])
def test_matrix_products_equal_the_fft(fft, hop):
    mel, stft = Mel(bins=12, fft=fft, hop=hop), MatmulStft(fft, hop)
    mels = torch.randn(9, mel.bins, generator=torch.Generator().manual_seed(1))
    magnitudes = mel_to_linear(mels, torch.from_numpy(mel.filters))
    phases = torch.rand(magnitudes.shape, generator=torch.Generator().manual_seed(0)) * 2 * np.pi
    expected = torch.istft(
        torch.polar(magnitudes, phases).T, fft, hop, window=torch.hann_window(fft)
    )
    close = {"atol": 1e-4, "rtol": 1e-3}
    torch.testing.assert_close(stft.inverse(stft.polar(magnitudes, phases)), expected, **close)
    torch.testing.assert_close(
        stft.inverse(stft(expected))[: -fft // 2], expected[: -hop - fft // 2], **close
    )
    expected = griffin_lim(mels, mel, 3)
    torch.testing.assert_close(stft.griffin_lim(magnitudes, phases, 3), expected, **close)


SYMBOLS = ["", " ", *"иёйệe한하\"'-,"]


@given(st.text("иИйЙёЁệỆe한하  \n«»’—,_$ж", max_size=12), st.sampled_from(["NFC", "NFD"]))
def test_a_runtimes_characters_become_the_tokens_of_speak(text, form):
    text = text.replace("——", "—").replace("_", "ж")
    symbols = RuntimeSymbols(SYMBOLS, TextConfig())
    sent = [symbols.ids[char] for char in unicodedata.normalize(form, text) if char in symbols.ids]
    tokens = symbols(torch.tensor([1, 0, *(x for id_ in sent for x in (id_, 0)), 2])).tolist()
    known = "".join(char for char in symbols_of(text, TextConfig()) if char in SYMBOLS)
    assert "".join(SYMBOLS[token] for token in tokens[1::2]).replace("--", "-") == " ".join(
        known.split()
    ).replace("--", "-")
    assert set(tokens[::2]) == {0}
    assert len(tokens) % 2


def in_piper(folder, text, speaker=None, speed=1):
    voice = PiperVoice.load(folder / f"{folder.name}.onnx")
    speaker_id = voice.config.speaker_id_map.get(speaker)
    config = SynthesisConfig(speaker_id, length_scale=1 / speed, normalize_audio=False)
    return np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text, config)])


def in_sherpa(folder, text, speaker=None, speed=1, phonemes=None):
    vits = sherpa_onnx.OfflineTtsVitsModelConfig(
        model=str(folder / "model.onnx"), tokens=str(folder / "tokens.txt")
    )
    tts = sherpa_onnx.OfflineTts(
        sherpa_onnx.OfflineTtsConfig(sherpa_onnx.OfflineTtsModelConfig(vits=vits))
    )
    config = sherpa_onnx.GenerationConfig()
    config.sid, config.speed, config.silence_scale = int(speaker == "bo"), speed, 1
    if phonemes:
        sentences = EspeakPhonemizer().phonemize(phonemes, text)
        config.phoneme_codepoints = [list(map(ord, sentence)) for sentence in sentences]
    return np.float32(tts.generate(text, config).samples) / SHERPA_GAIN


RUNTIMES = {"piper": in_piper, "sherpa": in_sherpa}


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_runtime_speaks_like_speak(cli, voice, tmp_path, runtime):
    # The runtime draws other noise, so the vocoder's is turned off.
    voice = shutil.copytree(voice / "model", tmp_path / "model")
    weights = safetensors.torch.load((voice / "model.safetensors").read_bytes())
    weights["vocoder.network.head.bias"].view(3, -1)[1] = -30
    safetensors.torch.save_file(weights, voice / "model.safetensors")
    out, say = tmp_path / "my-voice", RUNTIMES[runtime]
    cli("export", voice, "--format", runtime, "--out", out, "--sampling.temperature", 0)
    for text, speaker, speed in ("Abc Öa\u00a0 bca", "bo", 1), ("b", "ann", 0.5):
        model = trainloom.load(voice, **STILL, **{"sampling.rate": 0.92 * speed})
        expected = model.speak(text, speaker=speaker)[0]
        tolerance = 0.02 * np.abs(expected).max()
        np.testing.assert_allclose(say(out, text, speaker, speed), expected, atol=tolerance)
    assert not say(out, "ж").any()


def test_a_voice_without_pitch_speaks_in_piper(voices, tmp_path):
    flags = "--model.pitch", False, "--vocoder", "griffin-lim", "--clean-up", False
    run = train("flow-tts", voices, tmp_path / "run", 5, *flags)
    out = trainloom.export(run, "piper", tmp_path / "old", **STILL)
    expected = trainloom.load(run, **STILL).speak("ab cab", speaker="bo")[0]
    # Griffin-Lim starts from other phases.
    assert mel_distance(in_piper(out, "ab cab", "bo"), expected) < 0.3


@pytest.mark.full
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_one_speaker_with_phonemes_and_vocos(voices, tmp_path, runtime):
    flags = "--vocoder", write_vocos(tmp_path / "vocos"), "--text.phonemes", "de"
    run = train("flow-tts", voices, tmp_path / "run", 5, *flags, "--speakers", "bo")
    out = trainloom.export(run, runtime, tmp_path / "de", **STILL)
    expected = trainloom.load(run, **STILL).speak("ab cab")[0]
    options = {"phonemes": "de"} if runtime == "sherpa" else {}
    np.testing.assert_allclose(RUNTIMES[runtime](out, "ab cab", **options), expected, atol=1e-3)
    if runtime == "piper":
        assert json.loads((out / "de.onnx.json").read_bytes())["language"] == {"code": "de"}
