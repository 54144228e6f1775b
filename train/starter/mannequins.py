"""Lifelike 3D people, drawn from any side as clouds of coloured points."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import trimesh

from ...runtime.results import Floats, Image, Ints, People
from .catalogue import CatalogueEntry
from .compositing import cloth_colour, outline_box
from .footage import LYING, SIT, STAND

_POINTS = 45_000
_PIXELS_A_CM = 0.75
_SURVEY_YAWS = (-0.9, -0.45, 0.0, 0.45, 0.9)
_SURE_JOINT = 0.4


@dataclass(frozen=True)
class Sprite:
    """A cut-out person. `corner_xy` is where the picture starts, in the coordinates of the rest."""

    rgba: Image
    corner_xy: Floats
    box_xyxy: Floats
    keypoints: Floats


@dataclass(frozen=True)
class Mannequin:
    """Places are in pixels from the middle of the base: x right, y up, z towards the camera."""

    points: Floats  # [3, N]
    normals: Floats  # [3, N]
    colours: Floats  # [3, N]
    parts: Ints  # [N]: the material
    joints: Floats  # [17, 4]: the place, and whether it is known
    label: int

    def restyled(self, rng: np.random.Generator) -> Mannequin:
        """With another build, other clothes and another light."""
        colours = self.colours.copy()
        for part in range(self.parts.max() + 1):
            own = colours[:, slice(*np.searchsorted(self.parts, (part, part + 1)))]
            red, green, blue = mean = own.mean(axis=1)
            if red > green > blue and 1.15 * blue < red < 2.2 * blue and red > 120:
                own *= rng.uniform(0.45, 1.1)  # Skin only gets darker or lighter.
            elif rng.random() < 0.8:
                own += (cloth_colour(rng) - mean)[:, None]
        light = rng.normal((0, 0.7, 0.5), 0.6).astype(np.float32)
        facing = light / np.linalg.norm(light) @ self.normals
        colours *= 0.9 + rng.uniform(0.1, 0.45) * facing
        girth = rng.uniform(0.95, 1.4)
        build = np.array([girth, 1, girth, 1], np.float32)
        return replace(
            self, points=self.points * build[:3, None], colours=colours, joints=self.joints * build
        )

    def draw(self, rotation: Floats) -> Sprite:
        view = (rotation * [[1], [-1], [1]]).astype(np.float32)
        x, y, depth = view @ self.points
        corner = np.floor([x.min() - 2, y.min() - 2])
        columns, rows = (x - corner[0]).astype(np.int32), (y - corner[1]).astype(np.int32)
        height, width = rows.max() + 3, columns.max() + 3
        # Nearness is in the high bits, so that the largest key of a pixel is its nearest point.
        keys = (depth - depth.min() + 1).astype(np.int32) << 16 | np.arange(len(x), dtype=np.int32)
        nearest = np.zeros(height * width, np.int32)
        np.maximum.at(nearest, rows * width + columns, keys)
        colours = self.colours[:, nearest & 0xFFFF].clip(0, 255)
        rgba = np.vstack([colours, np.full_like(nearest, 255)]) * (nearest > 0)
        rgba = cv2.medianBlur(rgba.T.reshape(height, width, 4).astype(np.uint8, order="C"), 3)
        keypoints = np.column_stack([self.joints[:, :3] @ view[:2].T, self.joints[:, 3]])
        return Sprite(rgba, corner, outline_box(rgba[..., 3]) + np.tile(corner, 2), keypoints)


def turned(axis: Sequence[float], angle: float) -> Floats:
    return np.asarray(cv2.Rodrigues(np.multiply(axis, angle, dtype=np.float64))[0], np.float32)


def load_mannequin(entry: CatalogueEntry, labeller: Callable[[Image], People]) -> Mannequin:
    """Sample a model's surface, and triangulate the joints that `labeller` finds on it."""
    files = entry.files()
    model = io.BytesIO(files[entry.model.rpartition("/")[2]])
    meshes = trimesh.load_scene(model, "obj", trimesh.resolvers.ZipResolver(files)).dump()
    total_area, samples = sum(mesh.area for mesh in meshes), []
    for mesh in meshes:
        count = int(_POINTS * mesh.area / total_area)
        points, faces = trimesh.sample.sample_surface(mesh, count, seed=0)
        material = mesh.visual.material
        colours = np.tile(material.main_color, (count, 1))
        if count and material.image is not None and mesh.visual.uv is not None:
            shares = trimesh.triangles.points_to_barycentric(mesh.triangles[faces], points)
            uv = np.einsum("nk,nkc->nc", shares, mesh.visual.uv[mesh.faces[faces]])
            colours = material.to_color(uv)
        opaque = colours[:, 3] > 127
        if opaque.any():
            samples.append(np.hstack([points, mesh.face_normals[faces], colours[:, :3]])[opaque])
    points, normals, colours = np.split(np.vstack(samples).T.astype(np.float32, order="C"), 3)
    upright = np.array(entry.rotation, np.float32).reshape(3, 3)
    points = upright @ points
    points = (points - points.min(axis=1, keepdims=True)) / np.ptp(points, axis=1, keepdims=True)
    points = (points - [[0.5], [0], [0.5]]) * np.array(entry.size_xyz)[:, None] * _PIXELS_A_CM
    mannequin = Mannequin(
        points.astype(np.float32),
        upright @ normals,
        colours,
        np.repeat(np.arange(len(samples)), [len(sample) for sample in samples]),
        np.zeros((17, 4), np.float32),
        {"Lying": LYING, "Sitting": SIT}.get(entry.name.split()[0], STAND),
    )
    return mannequin if mannequin.label == LYING else _with_joints(mannequin, labeller)


def _with_joints(mannequin: Mannequin, labeller: Callable[[Image], People]) -> Mannequin:
    axes, seen = [], []
    for yaw in _SURVEY_YAWS:
        rotation = turned((0, 1, 0), yaw)
        sprite = mannequin.draw(rotation)
        picture = np.where(sprite.rgba[..., 3:] > 127, sprite.rgba[..., :3], 170).astype(np.uint8)
        people = labeller(np.pad(picture, ((40, 40), (80, 80), (0, 0)), constant_values=170))
        if len(people):
            axes.append(rotation[:2] * [[1], [-1]])
            seen.append(people.keypoints[0] + [*(sprite.corner_xy - (80, 40)), 0])
    if len(seen) < 3:
        return mannequin
    found = np.stack(seen)
    places = np.linalg.lstsq(np.vstack(axes), found[..., :2].swapaxes(1, 2).reshape(-1, 17))[0]
    joints = np.column_stack([places.T, found[..., 2].mean(axis=0) > _SURE_JOINT])
    return replace(mannequin, joints=joints.astype(np.float32))
