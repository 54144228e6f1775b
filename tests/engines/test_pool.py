from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from actedge.engines.pool import Pool, SharedBlock


def new_pool():
    pool = Pool(lambda size: pool.allocated)  # Addresses follow on from each other.
    return pool


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 1 << 20))))
def test_live_blocks_never_overlap_and_a_repeated_pattern_allocates_nothing(steps):
    pool = new_pool()

    def allocated_after_the_steps():
        live = {}
        for slot, size in steps:
            live[slot] = pool.take(size)
            assert size <= live[slot].size <= max(2 * size, 512)
            spans = sorted((block.address, block.size) for block in live.values())
            assert all(start + size <= after for (start, size), (after, _) in pairwise(spans))
        return pool.allocated

    assert allocated_after_the_steps() == allocated_after_the_steps()


def test_a_shared_block_grows_without_taking_the_old_one_from_its_users():
    pool = new_pool()
    shared = SharedBlock(pool)
    small = shared.at_least(1000)
    assert shared.at_least(10) is small
    assert shared.at_least(5000).size >= 5000
    assert pool.take(1000).address != small.address
