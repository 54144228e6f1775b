"""Rounds weights so that the errors cancel in a layer's output, and corrects its bias.

Each weight's rounding error is made up for in the weights not yet rounded, as far as their inputs
are correlated: Frantar et al., "GPTQ" (2023). It takes one pass over the samples and no training.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import prod

import numpy as np
from onnx import ModelProto, NodeProto

from ..graph import Array, Batch, Network, Runner, Writer, attribute
from ..plan import Plan
from .planning import quantise_weights
from .ranges import LEVELS
from .unsigned import bias_of, has_plain_weights

_PATCHES_PER_SAMPLE = 128
# Correlations are kept only within blocks of inputs, so that memory grows as the weights do.
_LARGEST_BLOCK = 384
# Added to the variances, so that correlations which are accidents of the samples are not trusted.
_DAMPING = 0.02


def round_adaptively(
    model: ModelProto, plan: Plan, feeds: Iterable[Batch]
) -> dict[str, tuple[Array, Array]]:
    """New weights, on the INT8 grid, and a new bias for the plan's INT8 convolutions."""
    network = Network(model)
    writer = Writer(network)
    planes = writer.constant("planes", np.array([0, 0, -1]))
    moments: dict[str, _InputMoments] = {}
    for node in network:
        if node.name in plan.int8 and _has_known_patches(network, node):
            seen = _InputMoments(network, node)
            rows = writer.add("Reshape", [node.input[0], planes], f"{node.name}/planes")
            taps = writer.constant(f"{node.name}/taps", seen.taps)
            moments[writer.add("Gather", [rows, taps], f"{node.name}/patches", axis=2)] = seen
        writer.copy(node)
    if not moments:
        return {}
    runner = Runner(writer.finish(outputs=moments))
    for feed in feeds:
        for probe, patches in runner(feed).items():
            moments[probe].add(patches)
    del runner
    return {seen.layer.name: _round_layer(network, seen) for seen in moments.values()}


def _has_known_patches(network: Network, layer: NodeProto) -> bool:
    shapes = [network.shapes.get(name, (-1,) * 3) for name in (layer.input[0], layer.output[0])]
    is_static = all(-1 not in shape[2:] for shape in shapes)
    return is_static and has_plain_weights(network, layer)


class _InputMoments:
    """The mean and the covariance of the patches that a convolution multiplies by its weights."""

    def __init__(self, network: Network, layer: NodeProto) -> None:
        self.layer = layer
        self.taps, self._is_inside = _sample_taps(network, layer)
        width = prod(network.shapes[layer.input[1]][1:])
        self.block = max(size for size in range(1, _LARGEST_BLOCK + 1) if width % size == 0)
        blocks = attribute(layer, "group", 1) * width // self.block
        self._count = 0
        self._sum = np.zeros((blocks, self.block, 1))
        self._products = np.zeros((blocks, self.block, self.block), np.float32)

    def add(self, patches: Array) -> None:
        """`patches` is [sample, channel, tap, position]."""
        columns = np.moveaxis(patches * self._is_inside, 0, 2)
        columns = columns.reshape(len(self._sum), self.block, -1)
        self._count += columns.shape[2]
        self._sum += columns.sum(2, keepdims=True)
        self._products += columns @ columns.transpose(0, 2, 1)

    def mean(self) -> Array:
        return self._sum / self._count

    def damped_covariance(self) -> Array:
        mean, squares = self.mean(), self._products / self._count
        covariance = squares - mean * mean.transpose(0, 2, 1)
        variance, power = (np.trace(m, axis1=1, axis2=2) for m in (covariance, squares))
        # The last terms keep it positive definite for a constant input, whatever the rounding.
        damping = _DAMPING * variance / self.block + 1e-5 * power + 1e-20
        return np.asarray(covariance + damping[:, None, None] * np.eye(self.block))


def _sample_taps(network: Network, layer: NodeProto) -> tuple[Array, Array]:
    """Indices into a flattened plane, as [tap, position], and which of them are not padding."""
    plane, grid, kernel = (
        network.shapes[name][2:] for name in (layer.input[0], layer.output[0], layer.input[1])
    )
    strides, dilations = (
        np.array(attribute(layer, name, [1] * len(plane))) for name in ("strides", "dilations")
    )
    needed = (np.array(grid) - 1) * strides + (np.array(kernel) - 1) * dilations + 1 - plane
    same = (np.maximum(needed, 0) + (attribute(layer, "auto_pad") == b"SAME_LOWER")) // 2
    pads = np.array(attribute(layer, "pads", same)[: len(plane)])
    chosen = np.sort(np.random.default_rng(0).permutation(prod(grid))[:_PATCHES_PER_SAMPLE])
    corners = np.stack(np.unravel_index(chosen, grid), axis=1) * strides - pads
    points = corners + (np.array(list(np.ndindex(kernel))) * dilations)[:, None]
    is_inside = ((points >= 0) & (points < plane)).all(2)
    taps = np.ravel_multi_index(tuple(np.moveaxis(points, 2, 0)), plane, mode="clip")
    return np.asarray(taps), is_inside


def _round_layer(network: Network, seen: _InputMoments) -> tuple[Array, Array]:
    layer = seen.layer
    weights = network.array(layer.input[1])
    groups = attribute(layer, "group", 1)
    scales = quantise_weights(layer, weights).scales[:, None]
    exact = weights.reshape(len(weights), -1) / scales
    # A channel's scale is read back from its largest weight, so that one must round as usual.
    is_pinned = np.arange(exact.shape[1]) == np.abs(exact).argmax(1)[:, None]

    def blocked(matrix: Array) -> Array:
        """[output, input] to [block, input of the block, output of the group]."""
        per_group = len(matrix) // groups
        by_group = matrix.reshape(groups, per_group, -1).transpose(0, 2, 1)
        return np.ascontiguousarray(by_group).reshape(-1, seen.block, per_group)

    levels = _round_blocks(blocked(exact), blocked(is_pinned), seen.damped_covariance())
    levels = levels.reshape(groups, exact.shape[1], -1).transpose(0, 2, 1)
    errors = (exact.reshape(levels.shape) - levels) @ seen.mean().reshape(groups, -1, 1)
    bias = bias_of(network, layer) + errors.ravel() * scales.ravel()
    return (levels.reshape(exact.shape) * scales).reshape(weights.shape), bias.astype(np.float32)


def _round_blocks(exact: Array, is_pinned: Array, covariance: Array) -> Array:
    factor = np.linalg.cholesky(covariance)
    # Going from the last input to the first, row i says how much of each later error to make up.
    carry = (factor / np.diagonal(factor, axis1=1, axis2=2)[:, None]).transpose(0, 2, 1)
    carry = np.ascontiguousarray(carry, np.float32)
    levels, errors = np.rint(exact), np.zeros_like(exact)
    for i in reversed(range(exact.shape[1])):
        wanted = exact[:, i] + (carry[:, i : i + 1, i + 1 :] @ errors[:, i + 1 :])[:, 0]
        np.copyto(levels[:, i], np.clip(np.rint(wanted), -LEVELS, LEVELS), where=~is_pinned[:, i])
        errors[:, i] = exact[:, i] - levels[:, i]
    return np.asarray(levels)
