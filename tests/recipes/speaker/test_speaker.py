import json
import shutil

import kaldi_native_fbank
import numpy as np
import pytest
import torch

from tests.support import RecordingReporter, listing, record_voices, tones
from trainloom import TrainloomError
from trainloom.audio.fbank import Fbank
from trainloom.engine.runs.saved_model import open_model
from trainloom.models.campplus import CamPlusPlus
from trainloom.models.speaker_encoder import SpeakerEncoder
from trainloom.recipes.speaker.recipe import equal_error_rate

SAMPLES = np.float32(tones("abcö" * 4) + np.random.default_rng(0).normal(0, 0.01, 36480))


def test_filter_banks_equal_kaldis():
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    reference = kaldi_native_fbank.OnlineFbank(options)
    reference.accept_waveform(16000, SAMPLES.tolist())
    expected = [reference.get_frame(index) for index in range(reference.num_frames_ready)]
    np.testing.assert_allclose(Fbank()(SAMPLES), expected, atol=0.01)


@pytest.mark.parametrize(("embedding", "count"), [(192, 6_848_544), (512, 7_176_224)])
def test_published_sizes(embedding, count):
    with torch.device("meta"):
        model = CamPlusPlus(32, 32, (12, 24, 16), embedding)
    assert sum(weight.numel() for weight in model.parameters()) == count
    names = model.state_dict().keys()
    assert "xvector.block2.tdnnd24.cam_layer.linear_local.weight" in names
    assert "head.layer2.0.shortcut.1.running_var" in names


def test_equal_error_rate():
    same = np.arange(8) >= 4
    assert equal_error_rate(np.arange(8.0), same) == 0
    assert equal_error_rate(np.float32([0, 1, 2, 5, 3, 6, 7, 8]), same) == 0.25
    assert equal_error_rate(np.zeros(8), same) == 0.5
    assert np.isnan(equal_error_rate(np.zeros(4), same[:4]))


@pytest.mark.learns
def test_it_learns_to_tell_voices_apart(cli, encoder, tmp_path, check_score):
    unseen = record_voices(tmp_path, ["ac bö", "b öca", "cb aö", "öc ab", "aö cb", "bca ö"])
    check_score("eer", json.loads(cli("eval", encoder, unseen, "--json")[0])["eer"], below=0.1)


def test_a_run_its_bare_weights_and_onnx_embed_alike(encoder, tmp_path):
    saved = open_model(encoder, RecordingReporter()).weights()
    weights = {k.removeprefix("encoder."): x for k, x in saved.items() if k != "speakers"}
    torch.save(weights, tmp_path / "campplus.bin")
    frames = len(Fbank()(SAMPLES))
    model, graph = CamPlusPlus.from_state_dict(weights).eval(), tmp_path / "campplus.onnx"
    torch.onnx.export(model, (torch.zeros(1, frames, 80),), graph, dynamo=False)
    content = {"campplus.bin": None, "run": encoder}
    expected, other = (
        SpeakerEncoder.open(str(path or tmp_path / name), RecordingReporter())(SAMPLES)
        for name, path in content.items()
    )
    assert np.array_equal(expected, other)
    onnx = SpeakerEncoder.from_assets({"speaker-encoder.onnx": graph.read_bytes()})
    np.testing.assert_allclose(onnx(SAMPLES), expected, atol=1e-4)
    torch.save({"weight": torch.ones(1)}, tmp_path / "other.pt")
    graph.write_bytes(b"junk")
    for path in (tmp_path / "other.pt", graph):
        with pytest.raises(TrainloomError, match="is not a speaker encoder"):
            SpeakerEncoder.open(str(path), RecordingReporter())


def test_a_folder_for_each_speaker_needs_no_transcripts(cli, corpus, tmp_path):
    for index, path in enumerate(list(listing(corpus))[:4]):
        (folder := tmp_path / "all" / ("ann", "bo")[index % 2] / "video").mkdir(
            parents=True, exist_ok=True
        )
        shutil.copy(path, folder)
    assert json.loads(cli("check", "speaker", tmp_path / "all", "--json")[0])["speakers"] == 2
    assert "it has no speaker" in cli("prepare", "speaker", corpus, status=2)[1]
