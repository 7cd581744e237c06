"""Ogg that is cut off, joined FLAC, and AIFF with a wrong size."""

import re
import struct

import numpy as np
import pytest

from tests.audio.test_formats import (
    ID3V1,
    ID3V2,
    RATE,
    assert_reads_as,
    decoded,
    encoded,
    saved,
    sound,
)
from trainloom.audio.decode import BadAudio, read_audio, stream_audio


@pytest.fixture(scope="module", params=["VORBIS", "OPUS"])
def ogg(request):
    """A file, and where its last page starts."""
    data = encoded(sound(4), "OGG", request.param)
    return data, [match.start() for match in re.finditer(b"OggS\0", data)][-1]


@pytest.mark.parametrize("kept", [1, 4, 20, 28, 300])
def test_an_ogg_that_ends_inside_a_page_is_cut_off(tmp_path, ogg, kept):
    data, last_page = ogg
    path = saved(tmp_path, data[: last_page + kept])
    for span in (), (1,), (1, 3), (3.99, 0.01):
        with pytest.raises(BadAudio, match="cut off"):
            read_audio(path, *span)
    with pytest.raises(BadAudio, match="cut off"):
        list(stream_audio(path))
    np.testing.assert_array_equal(read_audio(path, 0, 0.5).samples, decoded(data)[: RATE // 2])


def test_an_ogg_that_is_cut_off_and_then_padded_or_joined(tmp_path, ogg):
    data, last_page = ogg
    cut = data[: last_page + 300]
    for changed in cut.ljust(len(data), b"\0"), cut + data, data + data[:40], data[:20], data[:99]:
        with pytest.raises(BadAudio, match="cut off"):
            read_audio(saved(tmp_path, changed))


@pytest.mark.parametrize("trailer", [b"", ID3V1], ids=["bare", "tagged"])
def test_an_ogg_of_whole_pages_needs_no_last_page(tmp_path, ogg, trailer):
    data, last_page = ogg
    samples = read_audio(saved(tmp_path, data[:last_page] + trailer)).samples
    assert len(samples) > 2 * RATE
    np.testing.assert_array_equal(samples, decoded(data)[: len(samples)])


@pytest.mark.parametrize(
    ("container", "tag"),
    [("FLAC", b""), ("FLAC", ID3V2), ("AIFF", b"")],
    ids=["flac", "tagged-flac", "aiff"],
)
def test_joined_files(tmp_path, container, tag):
    parts = [encoded(sound(seconds), container) for seconds in (1, 2.3, 1)]
    expected = np.concatenate([decoded(part) for part in parts])
    assert_reads_as(saved(tmp_path, tag + tag.join(parts)), expected)


def test_a_flac_inside_a_metadata_block_is_not_sound(tmp_path):
    data, inner = encoded(sound(1), "FLAC"), encoded(sound(0.1), "FLAC")
    block = b"\2" + (len(inner) + 4).to_bytes(3, "big") + b"test" + inner
    assert_reads_as(saved(tmp_path, data[:42] + block + data[42:]), decoded(data))


def test_joined_flac_whose_part_is_cut_off_or_has_no_length(tmp_path):
    data = encoded(sound(2), "FLAC")
    with pytest.raises(BadAudio, match="cut off"):
        read_audio(saved(tmp_path, data[: len(data) // 2] + data))
    with pytest.raises(BadAudio, match="not all declare their length"):
        read_audio(saved(tmp_path, data + data[:22] + bytes(4) + data[26:]))


def with_sizes(data, sizes):
    changed = bytearray(data)
    for name, size in sizes.items():
        field = data.index(name.encode()) + (10 if name == "COMM" else 4)  # COMM counts frames
        struct.pack_into(">I", changed, field, size)
    return bytes(changed)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("trailer", [b"", b"ANNO\0\0\0\x40" + b"x" * 64], ids=["bare", "annotated"])
@pytest.mark.parametrize(
    "sizes",
    [
        *({"SSND": size} for size in (0, 8, 1208, 10**6)),
        *({"FORM": size, "COMM": size, "SSND": size} for size in (0, 0x7F000008, 0xFFFFFFFF)),
        {"FORM": 46, "COMM": 0, "SSND": 8},
        {"FORM": 0},
        {"COMM": 0},
        {"COMM": 100},
    ],
    ids=str,
)
def test_an_aiff_with_a_wrong_size(tmp_path, subtype, trailer, sizes):
    data = encoded(np.append(np.zeros(2000), sound(0.5)), "AIFF", subtype)
    assert_reads_as(saved(tmp_path, with_sizes(data, sizes) + trailer), decoded(data))


@pytest.mark.parametrize("subtype", ["PCM_16", "ULAW", "IMA_ADPCM", "GSM610"])
def test_an_aiff_of_any_encoding_is_whole_or_cut_off(tmp_path, subtype):
    data = encoded(sound(2), "AIFF", subtype)
    samples = read_audio(saved(tmp_path, with_sizes(data, {"COMM": 0, "SSND": 8}))).samples
    np.testing.assert_array_equal(samples, read_audio(saved(tmp_path, data, "b")).samples)
    with pytest.raises(BadAudio, match="cut off"):
        read_audio(saved(tmp_path, data[: len(data) // 2]))
