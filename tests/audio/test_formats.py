"""Files whose headers mislead, channels that cancel, and spans of long recordings."""

import contextlib
import io
import struct
import sys

import av
import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from trainloom.audio.decode import BadAudio, header_seconds, read_audio, stream_audio
from trainloom.audio.formats import ffmpeg

RATE = 16_000
ID3V1 = b"TAG" + bytes(125)
ID3V2 = b"ID3\4\0\0\0\0\1\0" + b"\xff\xfb\x90\0" * 32  # whose content looks like frames


def sound(seconds, rate=RATE):
    time = np.arange(round(seconds * rate)) / rate
    noise = np.random.default_rng(0).normal(0, 0.01, len(time))
    return np.float32(0.3 * np.sin(2 * np.pi * (200 + 8 * time) * time) + noise)


def encoded(samples, container, subtype=None, rate=RATE):
    soundfile.write(buffer := io.BytesIO(), samples, rate, subtype, format=container)
    return buffer.getvalue()


def ffmpeg_encoded(samples, container, codec, rate=RATE, pts=0, bit_rate=32_000, **options):
    with av.open(buffer := io.BytesIO(), "w", container, options) as output:
        stream = output.add_stream(codec, rate, layout="mono")
        stream.bit_rate = bit_rate
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, pts
        output.mux([*stream.encode(frame), *stream.encode()])
    return buffer.getvalue()


def decoded(data):
    with soundfile.SoundFile(io.BytesIO(data)) as file:
        return file.read(dtype="float32")


def saved(folder, data, name="a"):
    (folder / name).write_bytes(data)
    return folder / name


def assert_reads_as(path, expected, atol=1e-6):
    """Whole, as a stream and in spans."""
    audio = read_audio(path)
    np.testing.assert_allclose(audio.samples, expected, atol=atol)
    streamed = np.concatenate([block.samples for block in stream_audio(path)])
    np.testing.assert_allclose(streamed, expected, atol=atol)
    count = len(expected) // 5
    for start in np.linspace(1, len(expected) - count, 7).astype(int):
        span = read_audio(path, start / audio.rate, count / audio.rate).samples
        np.testing.assert_allclose(span, expected[start : start + count], atol=atol)
    assert header_seconds(path) == pytest.approx(len(expected) / audio.rate, rel=0.01)


@pytest.fixture
def without_av(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)


@pytest.mark.parametrize(
    ("container", "subtype", "between"),
    [
        ("MP3", None, b""),
        ("MP3", None, ID3V1 + ID3V2),
        ("OGG", "VORBIS", b""),
        ("OGG", "OPUS", ID3V1),
        ("WAV", None, b""),
    ],
    ids=["mp3", "tagged-mp3", "vorbis", "opus", "wav"],
)
def test_joined_files(tmp_path, without_av, capfd, container, subtype, between):
    parts = [encoded(sound(seconds), container, subtype) for seconds in (1, 2.3, 1)]
    expected = np.concatenate([decoded(part) for part in parts])
    atol = 0.01 if subtype == "OPUS" else 1e-6  # its decoder only converges after a seek
    assert_reads_as(saved(tmp_path, between.join(parts)), expected, atol)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("container", ["MP3", "OGG"])
def test_joined_files_of_other_rates_and_channels(tmp_path, without_av, container):
    low = encoded(sound(3), container)
    high = encoded(np.stack([sound(1, 44_100)] * 2, 1), container, rate=44_100)
    expected = np.append(soxr.resample(decoded(low), RATE, 44_100), decoded(high).mean(1))
    assert_reads_as(saved(tmp_path, low + high), expected, atol=1e-5)


@pytest.mark.parametrize("declared", [None, 0, 20, 10**6])
def test_a_variable_rate_mp3_with_no_or_a_wrong_header(tmp_path, without_av, declared):
    data = encoded(np.append(sound(1), sound(3) / 1000), "MP3")
    tag = data.index(b"Xing")
    if declared is None:
        changed = data[data.index(data[:2], tag + 150) :]
    else:
        changed = data[: tag + 8] + struct.pack(">I", declared) + data[tag + 12 :]
    samples = read_audio(path := saved(tmp_path, changed)).samples
    delay = 0 if declared else 576 + 529
    np.testing.assert_array_equal(samples[delay : delay + 4 * RATE], decoded(data))
    assert_reads_as(path, samples, atol=0)


def test_the_spans_before_the_cut_in_an_mp3_are_read(tmp_path):
    data = encoded(sound(4), "MP3")
    path = saved(tmp_path, data[: len(data) // 2])
    np.testing.assert_array_equal(read_audio(path, 0.5, 0.5).samples, decoded(data)[8000:16_000])
    with pytest.raises(BadAudio, match="cut off"):
        read_audio(path, 1, 2)


@pytest.mark.parametrize(("container", "codec"), [("mp3", "libmp3lame"), ("mp2", "mp2")])
def test_seeking_keeps_the_bit_reservoir(tmp_path, capfd, container, codec):
    data = ffmpeg_encoded(sound(11, 48_000), container, codec, 48_000)
    assert_reads_as(saved(tmp_path, data), decoded(data), atol=0)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("size", [0, 1200, 0xFFFFFFFF])
def test_a_wav_with_a_wrong_size(tmp_path, without_av, subtype, size):
    data = encoded(np.append(np.zeros(2000), sound(1)), "WAV", subtype)
    field = data.index(b"data") + 4
    changed = data[:field] + struct.pack("<I", size) + data[field + 4 :]
    assert_reads_as(saved(tmp_path, changed), decoded(data))


@pytest.mark.parametrize(
    ("size", "trailer"),
    [
        (2 * RATE, b"abcd\0\x10\0\0" + b"x" * 4096),
        (2 * RATE, bytes(5000)),
        (2 * RATE, ID3V1),
        (0, b"LIST\4\0\0\0INFO"),
    ],
    ids=["chunk", "padding", "tag", "size-zero"],
)
def test_what_follows_a_wavs_samples_is_not_sound(tmp_path, size, trailer):
    data = encoded(sound(1), "WAV")
    changed = data[:40] + struct.pack("<I", size) + data[44:] + trailer
    assert_reads_as(saved(tmp_path, changed), decoded(data))


@pytest.mark.parametrize("pts", [0, 100, RATE])
def test_a_very_short_opus(tmp_path, without_av, pts):
    path = saved(tmp_path, ffmpeg_encoded(sound(0.3), "ogg", "libopus", pts=pts))
    audio = read_audio(path)
    assert len(audio.samples) / audio.rate == pytest.approx(0.3, abs=0.02)
    assert audio.samples.std() == pytest.approx(sound(0.3).std(), rel=0.1)


@pytest.mark.parametrize(
    ("container", "codec"), [("mp4", "aac"), ("adts", "aac"), ("webm", "libopus")]
)
def test_spans_of_a_container_are_seeked(tmp_path, monkeypatch, container, codec):
    path = saved(tmp_path, ffmpeg_encoded(sound(24, 8000), container, codec, 8000))
    whole, rate, _ = read_audio(path)
    read_audio(path, 1, 1)
    frames, seeks = ffmpeg._frames, []

    def recording_seeks(path, timestamp=None):
        seeks.append(timestamp)
        yield from frames(path, timestamp)

    monkeypatch.setattr(ffmpeg, "_frames", recording_seeks)
    for start in (22.5, 11.25, 17):
        expected = whole[round(start * rate) : round((start + 1) * rate)]
        np.testing.assert_allclose(read_audio(path, start, 1).samples, expected, atol=0.01)
    assert len(seeks) == 3
    assert None not in seeks
    with pytest.raises(BadAudio, match="past the end"):
        read_audio(path, 23, 5)


@pytest.mark.parametrize(("gain", "delay"), [(-1, 0), (-0.8, 0), (-1, 1)])
def test_channels_that_cancel(tmp_path, gain, delay):
    hiss = np.random.default_rng(0).normal(0, 1e-3, (12 * RATE, 2))
    speech = np.stack([sound(2), gain * np.roll(sound(2), delay)], 1)
    data = encoded(np.concatenate([hiss, speech]), "WAV")
    assert_reads_as(path := saved(tmp_path, data), decoded(data)[:, 0])
    notes = []
    list(stream_audio(path, on_cancellation=lambda: notes.append(1)))
    assert notes == [1]
    np.testing.assert_array_equal(read_audio(path, channel=1).samples, decoded(data)[:, 1])


def test_channels_that_cancel_in_a_part_of_the_file(tmp_path):
    left = sound(22)
    data = encoded(np.stack([left, np.append(left[: 20 * RATE], -left[20 * RATE :])], 1), "WAV")
    np.testing.assert_allclose(read_audio(saved(tmp_path, data)).samples, left, atol=1e-4)


@pytest.mark.parametrize("right", [sound(1)[::-1], np.zeros(RATE), sound(1) / 2])
def test_other_channels_are_averaged(tmp_path, right):
    data = encoded(np.stack([sound(1), right], 1), "WAV")
    audio = read_audio(saved(tmp_path, data), on_cancellation=pytest.fail)
    np.testing.assert_array_equal(audio.samples, decoded(data).mean(1))


@pytest.mark.parametrize(("gain", "expected_gain"), [(4, 4), (40, 40), (32_768, 1), (1024, 1 / 32)])
def test_loud_floats_are_kept_and_the_scale_of_int16_is_undone(tmp_path, gain, expected_gain):
    samples = np.append(sound(1) / 1000, sound(1))
    path = saved(tmp_path, encoded(samples * gain, "WAV", "FLOAT"))
    assert_reads_as(path, samples * expected_gain)


@pytest.mark.parametrize(
    ("spike", "cause"), [(-1e30, "1e\\+30"), (3e4, "3e\\+04"), (np.inf, "NaN")]
)
def test_an_absurd_sample_spoils_only_the_spans_that_hold_it(tmp_path, spike, cause):
    samples = sound(2)
    samples[100] = spike
    path = saved(tmp_path, encoded(samples, "WAV", "FLOAT"))
    with pytest.raises(BadAudio, match=cause):
        read_audio(path)
    np.testing.assert_array_equal(read_audio(path, 1, 1).samples, samples[RATE:])


JOINED = [encoded(sound(0.5), container) * 2 for container in ("MP3", "OGG", "WAV")]


@seed(0)
@settings(max_examples=150, deadline=None, database=None)
@given(
    st.sampled_from(range(len(JOINED))),
    st.integers(0, 80) | st.integers(0, 9000),
    st.integers(0, 8) | st.integers(0, 9000),
    st.binary(max_size=8),
)
def test_damage_gives_samples_or_a_cause(tmp_path_factory, index, position, removed, inserted):
    data = JOINED[index][:position] + inserted + JOINED[index][position + removed :]
    path = saved(tmp_path_factory.mktemp("damaged"), data)
    assert header_seconds(path) >= 0
    with contextlib.suppress(BadAudio):
        assert np.isfinite(read_audio(path).samples).all()
