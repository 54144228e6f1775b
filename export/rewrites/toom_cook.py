"""Toom-Cook (Winograd) transforms: a short convolution in fewer products than it has terms.

Signal and kernel are evaluated as polynomials at a few points, multiplied there, and
interpolated back. A real point costs one product, but many of them amplify rounding errors
exponentially. So past the first few, the points are conjugate pairs on the unit circle, which are
as stable as a Fourier transform and cost three products a pair (Gauss's trick).
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

# As (numerator, denominator), so that infinity is a point like any other. With these ten, FP32
# results are within about 3e-6 of the largest output; two more would triple that.
_REAL_POINTS = (
    *((1, 1), (-1, 1), (0, 1), (1, 0)),
    *((0.5, 1), (-0.5, 1), (1, 0.5), (1, -0.5), (0.75, 1), (1, -0.75)),
)


class Transforms(NamedTuple):
    """`output @ ((kernel @ g) * (signal @ x))` is `y[i] = sum(g[j] * x[i + j])`, in FP64.

    The first column of `output` is all ones, so a bias can be added to the first product.
    """

    signal: Tensor
    kernel: Tensor
    output: Tensor


def _conjugate_pairs(points: int) -> int:
    return max(0, math.ceil((points - len(_REAL_POINTS)) / 2))


def count_products(length: int, taps: int) -> int:
    """How many products give `length` outputs of a kernel of `taps`."""
    points = length + taps - 1
    return points + _conjugate_pairs(points)


def transforms(length: int, taps: int) -> Transforms:
    points = length + taps - 1
    pairs = _conjugate_pairs(points)
    reals = points - 2 * pairs
    circle = torch.exp(torch.arange(1, pairs + 1, dtype=torch.float64) * math.pi / (pairs + 1) * 1j)
    numerators, denominators = torch.tensor(_REAL_POINTS[:reals], dtype=torch.float64).T

    def powers(count: int) -> Tensor:
        degrees = torch.arange(count)
        real = numerators[:, None] ** degrees * denominators[:, None] ** degrees.flip(0)
        return torch.cat([real, circle[:, None] ** degrees, circle.conj()[:, None] ** degrees])

    signal, kernel, output = torch.linalg.inv(powers(points)).T, powers(taps), powers(length)
    x, g, y = (matrix[reals : reals + pairs] for matrix in (signal, kernel, 2 * output))
    return Transforms(
        torch.cat([signal[:reals].real, x.real + x.imag, x.imag, x.real]),
        torch.cat([kernel[:reals].real, g.real, g.real + g.imag, g.imag - g.real]),
        torch.cat([output[:reals].real, y.real - y.imag, -y.real, -y.imag]).T,
    )
