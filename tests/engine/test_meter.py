from types import SimpleNamespace

from furca.engine import meter


def test_speed_is_over_recent_steps_and_outlasts_a_long_one(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(meter, "time", clock)
    watch = meter.Meter()
    assert watch.speed() == (0, 0)
    for counts in ([100, 1], [1, 1, 1]):
        with watch.step(counts):
            clock.now += 0.5
    assert watch.speed() == (4, 200)
    with watch.step([200]):
        clock.now += 4
        assert watch.speed() == (6, 0)
    assert watch.speed() == (0, 50)
    clock.now += 2
    assert watch.speed() == (0, 0)
