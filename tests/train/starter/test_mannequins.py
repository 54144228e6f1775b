import io
import math
import zipfile
from types import SimpleNamespace

import numpy as np
import PIL.Image
import pytest

from actedge.train.starter.catalogue import read_catalogue, textures_of
from actedge.train.starter.compositing import outline_box
from actedge.train.starter.cutouts import posed
from actedge.train.starter.footage import FALL, LYING
from actedge.train.starter.mannequins import load_mannequin, turned

CATALOGUE = "".join(
    f"name#{n}={name}\r\nicon#{n}=/icon.png\r\nmodel#{n}=/{name}/model.obj\r\n"
    f"width#{n}=40\r\nheight#{n}=160\r\ndepth#{n}=20\r\n"
    for n, name in enumerate(["Male", "Tamale"])
)
# A red sheet in front of a blue one.
MODEL = "mtllib model.mtl\n" + "".join(
    f"v 0 0 {z}\nv 1 0 {z}\nv 1 1 {z}\nv 0 1 {z}\nusemtl {colour}\nf {corners}\n"
    for z, colour, corners in ((1, "red", "1 2 3 4"), (0, "blue", "5 6 7 8"))
)


def picture(form):
    file = io.BytesIO()
    PIL.Image.new("RGB", (4, 4), "green").save(file, form)
    return file.getvalue()


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    path = tmp_path_factory.mktemp("extras") / "library.sh3f"
    with zipfile.ZipFile(path, "w") as library:
        library.writestr("PluginFurnitureCatalog.properties", CATALOGUE)
        library.writestr("icon.png", picture("png"))
        library.writestr("Male/model.obj", MODEL)
        library.writestr("Male/model.mtl", "newmtl red\nKd 1 0 0\nnewmtl blue\nKd 0 0 1\n")
        for name in ("Male", "Tamale"):
            library.writestr(f"{name}/cover.jpg", picture("jpeg"))
    return read_catalogue(path)


@pytest.fixture(scope="module")
def mannequin(entries):
    class Found(SimpleNamespace):
        def __len__(self):
            return 1

    def every_joint_at_the_top(image):
        left, top, right, _ = outline_box((image != 170).any(axis=2) * np.uint8(255))
        return Found(keypoints=np.tile([(left + right) / 2, top, 1], (1, 17, 1)))

    return load_mannequin(entries[0], every_joint_at_the_top)


def test_people_are_told_from_things_and_lend_them_no_texture(entries):
    assert [entry.is_person for entry in entries] == [True, False]
    assert entries[1].picture().shape == (4, 4, 4)
    assert len(textures_of(entries[1:])) == 1


@pytest.mark.parametrize(("yaw", "colour"), [(0, [255, 0, 0]), (math.pi, [0, 0, 255])])
def test_the_near_side_hides_the_far_one(mannequin, yaw, colour):
    sprite = mannequin.draw(turned((0, 1, 0), yaw))
    assert sprite.box_xyxy == pytest.approx([-15, -120, 15, 0], abs=1.5)
    assert sprite.rgba[60, 17].tolist() == [*colour, 255]


def test_joints_are_triangulated_and_turn_with_the_body(mannequin):
    lying = mannequin.draw(turned((0, 0, 1), math.pi / 2))
    assert lying.keypoints[0] == pytest.approx([-120, 0, 1], abs=1.5)


def test_a_mannequin_falls_only_while_its_head_goes_down(mannequin):
    rng, falls = np.random.default_rng(0), 0
    for sequence in (posed(rng, mannequin, np.arange(0, 40, 4)) for _ in range(25)):
        if FALL in sequence.labels and sequence.labels[-1] == LYING:
            first, last = (sequence.sprites[row].keypoints[0, 1] for row in (0, -1))
            assert last > first
            falls += 1
    assert falls
