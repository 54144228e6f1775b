"""Pickles of plain values and numeric arrays, read without calling anything that they name."""

from __future__ import annotations

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...common.errors import ActedgeError


class _Number:
    """Stands in for a dtype. NumPy's own would also restore arrays of objects and raw pointers."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biufU":
            raise pickle.UnpicklingError(f"it holds an array of {self.dtype}, not of numbers")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if self.dtype.kind == "U":
            self.dtype = np.dtype(f"U{state[5] // 4}")
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Stands in for an array. `np.asarray` gives the real one."""

    def __init__(self, *_: object) -> None:
        self._values: NDArray[Any] = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, is_fortran, data = state
        self._values = _from_buffer(data, kind, shape, "F" if is_fortran else "C")._values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._values, dtype)


def _from_buffer(data: bytes, kind: _Number, shape: tuple[int, ...], order: Any) -> _Array:
    array = _Array()
    array._values = np.frombuffer(data, kind.dtype).reshape(shape, order=order)
    return array


def _scalar(kind: _Number, data: bytes) -> object:
    return np.frombuffer(data, kind.dtype).item()


def _latin1(text: str, _: str) -> bytes:
    """How protocol 2 spells bytes."""
    return text.encode("latin-1")


_STAND_INS = {
    ("numpy", "dtype"): _Number,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): _latin1,
    ("__builtin__", "bytes"): lambda: b"",
    ("collections", "OrderedDict"): OrderedDict,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in: Any = _STAND_INS.get((module.replace("._core", ".core"), name))
        if stand_in is None:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, and code is never run")
        # A function made for the occasion, since a pickle can set attributes on what it is given.
        return lambda *arguments: stand_in(*arguments)


def read_pickle(path: Path) -> object:
    """Arrays come back as objects for `np.asarray`."""
    try:
        with path.open("rb") as file:
            return _Unpickler(file).load()
    except Exception as error:  # Damage can surface as almost any exception.
        raise ActedgeError(f"Cannot read the pickle {path}: {error}.") from error
