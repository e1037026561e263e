from jaxrl_apdac.launch.display import Gauge, duration, mean_with_interval
from jaxrl_apdac.training.status import Status, Wave


def test_speed_is_over_all_seeds_and_ignores_steps_from_before_a_resume():
    status = Status(latest={0: {"train/return": 1.0}, 1: {"train/return": 2.0, "test/return": 4.0}})
    gauge = Gauge(status, steps=10_000)
    for second in range(5):
        status.steps = {0: 5000 + 100 * second, 1: 5000 + 100 * second}
        share, line = gauge.read(now=second)
    assert share == 0.54
    assert line == "5,400/10,000 steps, 200 steps/s in all, 46 s left, train 1.50, test 4.00"


def test_steps_are_the_waves_while_the_share_and_the_time_left_are_the_whole_runs():
    status = Status(wave=Wave(2, 3, [1]))
    gauge = Gauge(status, steps=1000)
    for second in range(6):
        status.steps = {0: 1000, 1: 100 * second, 2: 0}
        share, line = gauge.read(now=second)
    assert (share, line) == (0.5, "wave 2 of 3, 500/1,000 steps, 100 steps/s in all, 15 s left")


def test_durations_use_a_fitting_unit():
    assert list(map(duration, [90, 7200, 2e6])) == ["90 s", "2 hours", "3 weeks"]


def test_interval_is_students():
    # t(2 degrees of freedom) = 4.303, and the standard error is 1/√3.
    assert mean_with_interval([1, 2, 3]) == "2.00 ± 2.48"
    assert mean_with_interval([1]) == "1.00"
