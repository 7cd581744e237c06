"""FLAC whose STREAMINFO understates its length."""

import io

import numpy as np
import pytest
import soundfile
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.audio.test_formats import ID3V1, ID3V2, decoded, saved
from trainloom.audio.decode import header_seconds, read_audio
from trainloom.audio.formats import flac


def noise(length, rate=16_000):
    samples = np.random.default_rng(length).uniform(-0.5, 0.5, length)
    soundfile.write(buffer := io.BytesIO(), samples, rate, format="FLAC")
    return buffer.getvalue()


def declaring(data, length):
    return data[:22] + length.to_bytes(4, "big") + data[26:]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(2, 20_000), st.sampled_from([16_000, 11_000, 11_025, 37_800]), st.booleans())
@example(4096 * 130, 16_000, False)  # frame numbers of two bytes
def test_an_understated_length_is_corrected(tmp_path_factory, length, rate, off_by_one):
    data = noise(length, rate)
    assert flac.sections(saved(tmp_path_factory.mktemp("right"), data)) == []
    short = declaring(data, length - 1 if off_by_one else 1)
    path = saved(tmp_path_factory.mktemp("short"), short)
    assert header_seconds(path) == length / rate
    np.testing.assert_array_equal(read_audio(path).samples, decoded(data))


@pytest.mark.parametrize("copies", [1, 2])
def test_a_span_past_the_declared_end_of_tagged_files(tmp_path, copies):
    data = noise(32_000)
    path = saved(tmp_path, (ID3V2 + declaring(data, 4096) + ID3V1) * copies)
    samples = read_audio(path, 2 * copies - 1, 0.5).samples
    np.testing.assert_array_equal(samples, decoded(data)[16_000:24_000])


def test_a_stray_frame_header_does_not_lengthen_a_file(tmp_path):
    longer = noise(40_960)
    header_at = longer.rindex(b"\xff\xf8\xc5\x08\x09")
    path = saved(tmp_path, noise(16_000) + longer[header_at : header_at + 16])
    assert header_seconds(path) == 1
