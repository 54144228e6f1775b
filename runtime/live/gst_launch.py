"""`gst-launch-1.0`, but with its arguments on standard input, where `ps` cannot show a password.

It runs as a script in a bare interpreter, and reports an error as a line of JSON.
"""

from __future__ import annotations

import json
import os
import sys
import threading
from ctypes import CDLL, POINTER, Structure, byref, c_char_p, c_int, c_uint32, c_uint64, c_void_p

MARK = "actedge-error "

_PLAYING = 4  # Of GstState.
_EOS, _ERROR = 1, 2  # Of GstMessageType.
_FOREVER = c_uint64(-1)


class _GError(Structure):
    _fields_ = (("domain", c_uint32), ("code", c_int), ("message", c_char_p))


def _play(elements: list[str]) -> bytes | None:
    """Until the end. After an error, gives its message."""
    gst = CDLL("libgstreamer-1.0.so.0")
    for function in (
        gst.gst_parse_launchv,
        gst.gst_element_get_bus,
        gst.gst_bus_timed_pop_filtered,
    ):
        function.restype = c_void_p
    gst.gst_init(None, None)
    error = POINTER(_GError)()
    arguments = (c_char_p * (len(elements) + 1))(*map(os.fsencode, elements), None)
    pipeline = c_void_p(gst.gst_parse_launchv(arguments, byref(error)))
    if not error:
        bus = c_void_p(gst.gst_element_get_bus(pipeline))
        gst.gst_element_set_state(pipeline, _PLAYING)
        message = c_void_p(gst.gst_bus_timed_pop_filtered(bus, _FOREVER, _EOS | _ERROR))
        # A message's type is a field of its structure, but only an error has this name.
        gst.gst_message_get_structure.restype = c_void_p
        content = c_void_p(gst.gst_message_get_structure(message))
        if content and gst.gst_structure_has_name(content, b"GstMessageError"):
            gst.gst_message_parse_error(message, byref(error), None)
    return error.contents.message if error else None


def _end_with_the_parent() -> None:
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    given = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    if complaint := _play(given):
        line = json.dumps(complaint.decode(errors="replace"))
        print(f"\n{MARK}{line}", file=sys.stderr, flush=True)
    os._exit(0)  # GStreamer's threads are still running.
