from launcher.inference.batching import BATCH_SIZE, Order, Sampler, next_batch


def order(length=10, temperature=1.0, seed=None):
    return Order([0] * length, 5, Sampler(temperature, seed=seed))


def test_the_oldest_order_goes_first_with_those_that_are_sampled_alike_and_about_as_long():
    assert next_batch([order(500), order(10), order(510, temperature=0), order(520), order(490, seed=1)], 1) == [0, 3]


def test_a_burst_is_shared_between_idle_lanes_and_a_batch_is_bounded():
    assert len(next_batch([order()] * 10, 2)) == 5
    assert len(next_batch([order()] * 100, 2)) == BATCH_SIZE
    assert len(next_batch([order(4000)] * 10, 1)) == 2


def test_a_seeded_order_goes_alone():
    assert next_batch([order(seed=1)] * 4, 1) == [0]
