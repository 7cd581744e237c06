"""A recipe names the lists that hold its blocks."""

import pytest
import torch

import trainloom
from tests import toy
from trainloom import TrainloomError
from trainloom.engine.distributed.world import World
from trainloom.engine.hardware import Hardware
from trainloom.engine.learner import Learner


def forward_passes(block_lists, recompute):
    """How often a layer of transformers' BERT runs in one step, and the gradient."""
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8}
    model = BertModel(BertConfig(vocab_size=9, num_hidden_layers=2, **sizes))
    config = trainloom.override(toy.PRESETS["small"], {"hardware.recompute": recompute})
    recipe, calls = toy.Toy(config, {}), []
    recipe.block_lists, recipe.outer_modules = block_lists, ()
    model.encoder.layer[0].attention.register_forward_pre_hook(lambda *_: calls.append(1))
    Learner(recipe, lambda: model, Hardware(torch.device("cpu")), World())
    model(torch.arange(9)[None]).pooler_output.sum().backward()
    return len(calls), model.embeddings.word_embeddings.weight.grad


@pytest.mark.parametrize("block_lists", [("layer",), ("encoder.layer",), "layer"])
def test_named_blocks_are_recomputed(block_lists):
    (once, expected), (twice, gradient) = (forward_passes(block_lists, on) for on in (False, True))
    assert (once, twice) == (1, 2)
    assert torch.equal(gradient, expected)


def test_a_wrong_or_missing_name_is_an_error():
    with pytest.raises(TrainloomError, match=r"has layers, .* Did you mean encoder\.layer\?"):
        forward_passes(("layers",), recompute=False)
    with pytest.raises(TrainloomError, match="names another in `block_lists`"):
        forward_passes(toy.Toy.block_lists, recompute=True)
