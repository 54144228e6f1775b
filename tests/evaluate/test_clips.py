import numpy as np
import pytest

from actedge.common.errors import ActedgeError
from actedge.evaluate.datasets.clips import read_clip_labels, read_skeletons


@pytest.mark.parametrize(
    "text",
    [
        'file,label\nx/a.npz,"wave, fast"\n',
        "\ufeffLabel;subject;File\r\nwave, fast;1;x\\a.npz\r\n;;\r\n",
        "Test clips\n\nfile\tlabel\t\n x/a.npz \twave, fast\t\n",
    ],
)
def test_labels_as_people_save_them(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert [clip[:2] for clip in read_clip_labels(tmp_path / "a.csv")] == [
        ("x/a.npz", "wave, fast")
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.npz,wave", "needs a header row"),
        (b"file,label", "no clips"),
        (b"file,label,label\na.npz,a,b", "one `label` column"),
        (b"file,label\na.npz,", "line 2: the label is missing"),
        (b"file,label\na.npz,wave, fast", "line 2: 3 values"),
        (b"file,label\na.npz,sit\na.npz,wave", "line 3: a.npz is already on line 2"),
        (b"file,label\ncaf\xe9.npz,sit", "not UTF-8"),
    ],
)
def test_mistakes(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(ActedgeError, match=message):
        read_clip_labels(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("tracks", "people"),
    [
        ([[1, 0, 0], [0, 2, 2]], [[1, 2, 2]]),  # one broken track
        ([[0, 1, 0], [2, 2, 2], [3, 3, 0]], [[2, 2, 2], [3, 3, 0]]),
        ([[0, 0, 0]], []),
    ],
)
def test_tracks_become_at_most_two_people(tmp_path, tracks, people):
    keypoints = np.transpose(tracks)[..., None, None] * np.ones((17, 3))
    np.savez(tmp_path / "a.npz", keypoints=keypoints, fps=30, image_hw=(48, 64))
    skeletons, size_hw = read_skeletons(tmp_path / "a.npz")
    assert (skeletons[..., 0, 0].tolist(), size_hw) == (people, (48, 64))
