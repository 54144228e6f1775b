import os

import PIL.Image
import pytest

from actedge.common.errors import ActedgeError
from actedge.runtime.video.find import find_sources


def names(folder, *paths):
    return [os.path.relpath(source.name, folder) for source in find_sources(paths)]


def test_a_folder_gives_each_video_once_in_natural_order(make_video, tmp_path):
    for folder in ("day", ".trash"):
        (tmp_path / folder).mkdir()
    for name in ("cam10.mp4", "cam2.MKV", "day/a.mp4", ".trash/a.mp4", ".hidden.mp4"):
        make_video(name, 1)
    (tmp_path / "notes.txt").write_text("notes")
    PIL.Image.new("RGB", (4, 4)).save(tmp_path / "thumbnail.jpg")
    found = names(tmp_path, tmp_path, tmp_path / "cam10.mp4")
    assert found == ["cam2.MKV", "cam10.mp4", "day/a.mp4"]


def test_folders_of_images_are_sequences(tmp_path):
    for name in ("a/1.png", "a/2.png", "b/1.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        PIL.Image.new("RGB", (4, 4)).save(tmp_path / name)
    assert names(tmp_path, tmp_path) == ["a", "b"]
    assert [s.frame_count for s in find_sources([tmp_path / "a", tmp_path / "a/1.png"])] == [2, 1]


def test_mistakes_are_named(tmp_path):
    with pytest.raises(ActedgeError, match="no videos and no images"):
        find_sources([tmp_path])
    with pytest.raises(ActedgeError, match="no file or folder"):
        find_sources([tmp_path / "typo"])
    with pytest.raises(ActedgeError, match="local file or folder"):
        find_sources([(tmp_path / "a.mp4").as_uri()])
