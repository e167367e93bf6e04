from launcher.inference.batching import BATCH_SIZE, GenerationRequest, Sampler, next_batch


def request(length=10, temperature=1.0, seed=None):
    return GenerationRequest([0] * length, 5, Sampler(temperature, seed=seed))


def test_the_oldest_request_goes_first_with_those_that_are_sampled_alike_and_about_as_long():
    assert next_batch(
        [request(500), request(10), request(510, temperature=0), request(520), request(490, seed=1)], 1
    ) == [0, 3]


def test_a_burst_is_shared_between_free_slots_and_a_batch_is_bounded():
    assert len(next_batch([request()] * 10, 2)) == 5
    assert len(next_batch([request()] * 100, 2)) == BATCH_SIZE
    assert len(next_batch([request(4000)] * 10, 1)) == 2


def test_a_seeded_request_goes_alone():
    assert next_batch([request(seed=1)] * 4, 1) == [0]
