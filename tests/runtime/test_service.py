import signal

import pytest

from actedge.runtime import service


def test_a_signal_that_comes_twice_at_once_counts_once_and_a_later_one_interrupts(monkeypatch):
    stops = []
    with service.stopping_on_signals(lambda: stops.append(1)) as received:
        for now_s in (100.0, 100.1):
            monkeypatch.setattr(service.time, "monotonic", lambda now_s=now_s: now_s)
            signal.raise_signal(signal.SIGTERM)
        assert (stops, received) == ([1], [signal.SIGTERM])
        monkeypatch.setattr(service.time, "monotonic", lambda: 101.0)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
