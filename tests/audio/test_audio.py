import numpy as np
import pytest
import soundfile
import torch

from tests.support import make_corpus, read_corpus, tones
from trainloom.audio.config import FeatureConfig
from trainloom.audio.corpus_checks import find_unlisted
from trainloom.audio.decode import BadAudio, read_audio, stream_audio
from trainloom.audio.features import LogMel, standardize
from trainloom.engine.reporter import Findings

ENCODER = LogMel(64, 2**-24)


def read_samples(path, rate, **part):
    return read_audio(path, **part).resampled(rate)


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "channels"),
    [
        ("a.wav", "PCM_U8", 8000, 1),
        ("a.wav", "PCM_24", 48000, 2),
        ("a.wav", "FLOAT", 22050, 6),
        ("a.wav", "ULAW", 8000, 1),
        ("ү.flac", "PCM_16", 44100, 2),
        ("a.mp3", "MPEG_LAYER_III", 32000, 2),
        ("a.ogg", "VORBIS", 44100, 1),
        ("a.ogg", "OPUS", 48000, 1),
    ],
)
def test_every_format_gives_the_same_sound(tmp_path, name, subtype, rate, channels):
    soundfile.write(tmp_path / name, np.tile(tones("abc", rate)[:, None], channels), rate, subtype)
    actual, expected = read_samples(tmp_path / name, 16000), tones("abc")
    assert len(actual) == len(expected)
    assert np.linalg.norm(actual - expected) / np.linalg.norm(expected) < 0.15


def test_a_segment(tmp_path):
    soundfile.write(tmp_path / "a.wav", tones("abc"), 16000, "FLOAT")
    actual = read_samples(tmp_path / "a.wav", 16000, start=0.1, seconds=0.2)
    np.testing.assert_array_equal(actual, np.float32(tones("abc")[1600:4800]))
    with pytest.raises(BadAudio, match="past the end"):
        read_samples(tmp_path / "a.wav", 16000, start=0.1, seconds=5)


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.webm", "libopus")])
def test_container_formats(tmp_path, name, codec):
    import av

    with av.open(str(tmp_path / name), "w") as container:
        stream = container.add_stream(codec, 48000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.float32(tones("abc", 48000))[None], "flt", "mono")
        frame.sample_rate, frame.pts = 48000, 0
        container.mux([*stream.encode(frame), *stream.encode()])
    actual, expected = (
        read_samples(tmp_path / name, 16000, start=0.1, seconds=0.2),
        tones("abc")[1600:4800],
    )
    assert np.linalg.norm(actual - expected) / np.linalg.norm(expected) < 0.15


def test_a_playlist_opens_no_other_file(tmp_path):
    soundfile.write(tmp_path / "a.wav", tones("abc"), 16000)
    (tmp_path / "list.m4a").write_bytes(b"ffconcat version 1.0\nfile a.wav\n")
    with pytest.raises(BadAudio, match="not readable"):
        read_audio(tmp_path / "list.m4a")


def test_streaming_equals_reading_at_once(tmp_path):
    soundfile.write(tmp_path / "a.flac", np.tile(tones("abc", 22050), (2, 50)).T, 22050)
    blocks = [block.samples for block in stream_audio(tmp_path / "a.flac", 16000)]
    assert len(blocks) > 2
    np.testing.assert_allclose(
        np.concatenate(blocks), read_samples(tmp_path / "a.flac", 16000), atol=1e-5
    )


def test_errors_name_their_cause(tmp_path):
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 16000)
    soundfile.write(tmp_path / "nan.wav", np.full(99, np.nan), 16000, "FLOAT")
    soundfile.write(tmp_path / "long.wav", np.zeros(2000), 1)
    soundfile.write(tmp_path / "cut.wav", tones("abc"), 16000)
    (tmp_path / "cut.wav").write_bytes((tmp_path / "cut.wav").read_bytes()[:5000])
    (tmp_path / "text.wav").write_bytes(b"<html>")
    causes = {"empty": "no sound", "nan": "NaN", "long": "limit", "cut": "cut off"}
    for name, cause in {**causes, "text": "not readable", "absent": "no such"}.items():
        with pytest.raises(BadAudio, match=cause):
            read_samples(tmp_path / f"{name}.wav", 16000)


@pytest.mark.parametrize("name", ["a.mp3", "a.flac"])
def test_a_compressed_file_that_is_cut_off(tmp_path, name):
    soundfile.write(path := tmp_path / name, tones("abc" * 9), 16000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(BadAudio, match=r"cut off|not readable"):
        read_samples(path, 16000)


def test_a_used_recording_in_a_second_format_is_not_unused(tmp_path):
    clips = read_corpus(make_corpus(tmp_path, 2))[0]
    for name in ("0.mp4", "other.wav"):
        (tmp_path / name).touch()
    find_unlisted([tmp_path], clips, findings := Findings())
    assert findings.record["unused"] == [{"where": str(tmp_path), "count": 1}]


def test_log_mel_equals_torch_stft():
    samples = np.random.default_rng(0).normal(0, 0.1, 700_000).astype(np.float32)
    emphasized = torch.from_numpy(np.append(samples[0], samples[1:] - 0.97 * samples[:-1]))
    window = torch.hann_window(320)
    spectrum = torch.stft(emphasized, 512, 160, 320, window, center=False, return_complex=True)
    expected = np.log(spectrum.abs().square().numpy().T @ LogMel(64, 0).filters + 2**-24)
    assert len(expected) == 1 + (700_000 - 512) // 160
    np.testing.assert_allclose(ENCODER(samples), expected, atol=0.01)


def test_mel_filters_are_slaneys():
    filters = LogMel(32, 0).filters
    np.testing.assert_allclose(filters.sum(0) * 16000 / 512, 1, atol=0.03)  # unit area
    spacing = (15 + 27 * np.log(8) / np.log(6.4)) / 33
    centres = np.linspace(0, 8000, 257) @ filters / filters.sum(0)
    np.testing.assert_allclose(centres[:9], np.arange(1, 10) * spacing * 200 / 3, atol=2)


def test_standardising():
    x = np.random.default_rng(0).normal(np.arange(8), 2, (50, 8)).astype(np.float16)
    wide = x.astype(float)
    expected = (wide - wide.mean()) / wide.std()
    np.testing.assert_allclose(standardize(x, FeatureConfig()), expected, atol=1e-5)
    expected = (wide - wide.mean(0)) / (wide.std(0) + 1e-5)
    np.testing.assert_allclose(
        standardize(x, FeatureConfig(normalize="per_feature")), expected, atol=1e-5
    )
    for mode in ("all_features", "per_feature"):
        assert not standardize(
            ENCODER(np.zeros(3, np.float32)), FeatureConfig(normalize=mode)
        ).any()
