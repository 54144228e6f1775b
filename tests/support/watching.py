"""Following a live run from a test."""

import time

_PATIENCE_S = 60


class Watcher:
    """Takes a pipeline's results on demand, and keeps them."""

    def __init__(self, pipeline, *sources):
        self._pipeline = pipeline
        self._run = pipeline.run(*sources)
        self.results = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._run.close()

    def until(self, condition):
        deadline = time.monotonic() + _PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, [r.events for r in self.results if r.events]
            self.results.append(next(self._run))

    def until_states(self, source, *states):
        self.until(lambda: len(self.states(source)) >= len(states))
        assert self.states(source) == list(states)

    def more_frames(self, source, count):
        wanted = len(self.frames(source)) + count
        self.until(lambda: len(self.frames(source)) >= wanted)

    def stop(self):
        self._pipeline.stop()
        self.results += self._run

    def frames(self, source):
        return [result for result in self.results if result.source == source and result.is_frame]

    def events(self, source, *types):
        events = (event for result in self.results for event in result.events)
        return [event for event in events if event.source == source and event.type in types]

    def states(self, source):
        return [event.type for event in self.events(source, "online", "offline")]
