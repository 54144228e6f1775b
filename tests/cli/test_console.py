import logging
import os
import sys
import threading

from actedge.cli.console import Console, logging_without_waiting

# More than a pipe holds.
LINES = [f"{number:099}é\n" for number in range(2000)]


def test_a_log_that_nobody_reads_holds_up_nothing_and_is_whole_once_it_is_read(monkeypatch):
    reading, writing = os.pipe()
    with (
        os.fdopen(reading, encoding="utf-8") as reader,
        os.fdopen(writing, "w", encoding="utf-8") as pipe,
    ):
        monkeypatch.setattr(sys, "stderr", pipe)
        handler = logging.StreamHandler()
        monkeypatch.setattr(logging.root, "handlers", [handler])
        with logging_without_waiting():
            for line in LINES:
                logging.getLogger("actedge").warning(line.strip())
            assert [reader.readline() for _ in LINES] == LINES
        assert handler.stream is pipe


def test_a_reader_that_leaves_is_noticed():
    reading, writing = os.pipe()
    os.close(reading)
    left = threading.Event()
    with os.fdopen(writing, "w") as pipe, Console("listing", pipe, left.set) as console:
        console.write("start\n")
        assert left.wait(60)
