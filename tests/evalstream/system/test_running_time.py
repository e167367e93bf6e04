import pytest

from evalstream.system import running_time


@pytest.mark.parametrize(
    ("steps", "counted"),
    [
        pytest.param([(0.1, 0)] * 80, 8, id="waiting"),
        pytest.param([(8, 8)], 8, id="a long call that holds the interpreter"),
        pytest.param([(8, 0)], 0.1, id="suspended"),
        pytest.param([(0.2, 0), (8, 1), (0.05, 0), (0.05, 0), (60, 0)], 1.5, id="each in turn"),
    ],
)
def test_a_gap_between_readings_counts_only_as_far_as_the_cpu_was_used(monkeypatch, steps, counted):
    wall, cpu = [100.0], [0.0]
    monkeypatch.setattr(running_time.RunningClock, "_tick", lambda self: None)
    clock = running_time.RunningClock(lambda: sum(wall), lambda: sum(cpu))
    readings = [clock.now()]
    for seconds, used in steps:
        wall.append(seconds)
        cpu.append(used)
        readings.append(clock.now())
    assert readings == sorted(readings)
    assert readings[-1] - readings[0] == pytest.approx(counted, abs=0.101)
