import asyncio
from types import SimpleNamespace

from orchestrator.scheduling.admission import Admission
from orchestrator.scheduling.shared_caps import SharedAdmission, SharedCaps


def source(*urls, cap=None):
    seats = {url: SimpleNamespace(client=SimpleNamespace(urls=[url])) for url in urls}
    return SimpleNamespace(name="quiz", seats=seats, config=SimpleNamespace(max_inflight=cap))


def fill(admission, source):
    while admission.allows(source):
        admission.enter(source)
    return admission.in_flight.total()


def test_a_cap_is_shared_only_at_a_common_server_or_for_a_source():
    for sources, expected in [
        ([source("x"), source("y"), source("z", "x")], [4, 4, 0]),
        ([source("x", cap=6), source("y", cap=6)], [4, 2]),
    ]:
        caps = SharedCaps()
        assert [fill(SharedAdmission(Admission(4), [one], caps), one) for one in sources] == expected


def test_a_run_takes_only_its_share_until_an_episode_of_its_own_has_ended():
    quiz, caps = source("x"), SharedCaps()
    first, _ = (SharedAdmission(Admission(6), [quiz], caps) for _ in range(2))
    assert fill(first, quiz) == 3
    first.leave(quiz)
    assert fill(first, quiz) == 6


def test_room_goes_to_the_run_with_the_fewest_episodes():
    async def refill(admission):
        while await admission.has_room.wait():
            admission.has_room.clear()
            fill(admission, quiz)

    async def play():
        tasks = [asyncio.create_task(refill(run)) for run in runs]
        assert [fill(run, quiz) for run in runs] == [6, 0, 0]
        for _ in range(6):
            await asyncio.sleep(0)
            runs[0].leave(quiz)
            fill(runs[0], quiz)
            await asyncio.sleep(0)
        for task in tasks:
            task.cancel()

    quiz, caps = source("x"), SharedCaps()
    runs = [SharedAdmission(Admission(6), [quiz], caps)]
    fill(runs[0], quiz)
    runs += [SharedAdmission(Admission(6), [quiz], caps) for _ in range(2)]
    asyncio.run(play())
    assert [run.in_flight.total() for run in runs] == [2, 2, 2]
