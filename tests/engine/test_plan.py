import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trainloom.engine.config.schema import BatchConfig
from trainloom.engine.data.plan import Plan

LENGTHS = st.lists(st.floats(0.125, 30, width=32), min_size=1, max_size=80).map(np.float32)
SIZE, LENGTH = st.integers(1, 20), st.floats(1, 90)
BATCHES = st.builds(BatchConfig, size=SIZE, bucket=st.booleans()) | st.builds(
    BatchConfig, size=st.none(), length=LENGTH, bucket=st.booleans()
)


def plan_of(lengths, config, seed=0):
    return Plan(lengths, np.zeros(len(lengths), np.uint16), config, seed)


def epoch_of(plan, epoch):
    return [plan.batch(epoch * plan.steps_per_epoch + s) for s in range(plan.steps_per_epoch)]


def within(lengths, size, length, padded):
    cost = len(lengths) * float(lengths.max()) if padded else lengths.sum(dtype=float)
    return len(lengths) == 1 or (len(lengths) <= (size or 99) and cost <= (length or 1e9) + 1e-6)


@given(LENGTHS, BATCHES, st.integers(0, 10**6))
def test_an_epoch_holds_each_example_once_within_the_bound(lengths, config, epoch):
    batches = epoch_of(plan_of(lengths, config), epoch)
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    assert all(within(lengths[b], config.size, config.length, config.bucket) for b in batches)


@given(LENGTHS, BATCHES)
def test_a_step_does_not_depend_on_what_was_asked_before(lengths, config):
    forward, backward = plan_of(lengths, config), plan_of(lengths, config)
    expected = [forward.batch(step).tolist() for step in range(30)]
    assert [backward.batch(step).tolist() for step in reversed(range(30))] == expected[::-1]


@given(LENGTHS, st.integers(1, 5), st.none() | SIZE, st.none() | LENGTH, st.booleans())
def test_assignment_to_ranks_covers_the_batch_evenly(lengths, ranks, size, length, bucket):
    plan = plan_of(lengths, BatchConfig(99, None, bucket, size, length))
    batch = plan.batch(0)
    assigned = plan.assign_to_ranks(batch, ranks)
    micro_batches = [positions for share in assigned for positions in share]
    assert sorted(np.concatenate(micro_batches)) == list(range(len(batch)))
    assert all(
        within(lengths[batch[positions]], size, length, bucket) for positions in micro_batches
    )
    loads = [sum(lengths[batch[positions]].sum() for positions in share) for share in assigned]
    assert len(loads) == ranks
    assert max(loads) - min(loads) <= lengths.max() + 1e-3


def test_batch_mates_change_with_epoch_and_seed():
    lengths = np.random.default_rng(0).uniform(1, 3, 2000).astype(np.float32)
    for config in (BatchConfig(8), BatchConfig(None, 20.0), BatchConfig(8, bucket=True)):
        first, *others = (
            {frozenset(batch.tolist()) for batch in epoch_of(plan_of(lengths, config, seed), epoch)}
            for seed, epoch in ((0, 0), (0, 1), (1, 0))
        )
        assert all(len(first & other) <= 2 for other in others)


def test_bucketing_leaves_little_padding():
    lengths = np.random.default_rng(0).lognormal(1.5, 0.6, 5000).astype(np.float32)
    batches = epoch_of(plan_of(lengths, BatchConfig(32, bucket=True)), 0)
    assert lengths.sum() / sum(len(b) * lengths[b].max() for b in batches) > 0.93


def test_sources_are_drawn_by_weight_and_evenly_within():
    lengths = np.random.default_rng(0).uniform(1, 9, 1100).astype(np.float32)
    sources = np.repeat(np.uint16([0, 1]), [1000, 100])
    plan = Plan(lengths, sources, BatchConfig(None, 60.0), 0, weights=(1.0, 3.0))
    drawn = np.concatenate([batch for epoch in range(12) for batch in epoch_of(plan, epoch)])
    assert abs(sources[drawn].mean() - 0.75) < 0.01
    assert np.bincount(drawn, minlength=1100).min() >= 1
