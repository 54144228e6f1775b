from pathlib import Path

import pytest

from actedge.export import load_recipe
from actedge.export.recipe.loading import built_in_recipes
from actedge.export.recipe.weights import read_labels
from actedge.runtime import ActedgeError
from support.recipes import write_recipe

PAPER_FILES = ["detector.weights=yowo.pth", "skeleton.weights.joint=joint.pt"]


@pytest.mark.parametrize("name", built_in_recipes())
def test_built_in_recipes_name_only_labels_that_exist(name):
    recipe = load_recipe(name, PAPER_FILES if name.startswith("paper") else [])
    if not recipe.detector:
        assert recipe.analyses
        return
    counts = {"ava": 80, "ucf24": 24, "jhmdb21": 21}
    listed = recipe.detector.labels
    detector = read_labels(
        listed, len(listed) if isinstance(listed, list) else counts[listed], "detector"
    )
    assert set(recipe.skeleton.label_map.values()) <= set(detector)
    named = {
        *recipe.skeleton.label_map,
        *(recipe.skeleton.allow or []),
        *recipe.skeleton.pair_labels,
    }
    assert named <= set(read_labels("ntu60", 60, "skeleton"))


def test_label_lists_are_in_the_networks_order():
    ava, ntu = read_labels("ava", 80, "detector"), read_labels("ntu60", 60, "skeleton")
    assert (ava[4], ava[13], ava[63], ava[79]) == (
        "fall down",
        "walk",
        "fight/hit (a person)",
        "watch (a person)",
    )
    assert ntu[42] == "falling"
    assert load_recipe("ava").skeleton.pair_labels == ntu[49:]


def test_a_size_changes_only_the_weights():
    nano, large = load_recipe("ucf24"), load_recipe("ucf24-large")
    assert large.detector.weights.endswith("yowo_v2_large_ucf24.pth")
    assert (large.skeleton, large.rate_hz, large.detector.labels) == (nano.skeleton, 25, "ucf24")


def test_paths_are_relative_to_the_file_that_states_them(tmp_path):
    path = write_recipe(
        tmp_path, 'extends = "starter"\npose.weights = "mine.pth"\nskeleton = false'
    )
    recipe = load_recipe(path, ["detector.threshold=0.7", "detector.labels=names.txt"])
    assert Path(recipe.pose.weights) == tmp_path / "mine.pth"
    assert Path(recipe.detector.weights).is_file()
    assert (recipe.detector.threshold, recipe.detector.labels, recipe.skeleton) == (
        0.7,
        "names.txt",
        None,
    )


def test_files_saved_by_notepad_read_like_clean_ones(tmp_path):
    (tmp_path / "names.txt").write_bytes("\ufeffgehen \r\n\r\nstürzen\r\n".encode())
    (tmp_path / "recipe.toml").write_bytes(b'\xef\xbb\xbf[pose]\r\nweights = "a.pth"\r\n')
    assert read_labels(str(tmp_path / "names.txt"), 2, "detector") == ["gehen", "stürzen"]
    assert load_recipe(tmp_path / "recipe.toml").pose.weights.endswith("a.pth")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'extends = "ava"\ndetector.treshold = 0.5',
            "no key `detector.treshold`. Did you mean `threshold`",
        ),
        ('extend = "ava"', "no key `extend`. Did you mean `extends`"),
        ('extends = "ava"\ndetector.input.maen = 1', "`detector.input.maen`. Did you mean `mean`"),
        ('extends = "ava"\ndetector.threshold = 40', "`detector.threshold`: Expected `float` <= 1"),
        ('extends = "ava"\nskeleton.weights.bones = "b.pth"', "skeleton.weights.*bones"),
        ('extends = "ava"\npose = false', r"needs a \[pose\] table"),
        ('extends = "paper"', "`detector.weights` is missing. Add it, or pass --set"),
        ('extends = "recipe.toml"', "extends itself"),
        ('extends = "avs"', "neither a file nor one of ava"),
        ("[pose\n", "not valid TOML.*line 1"),
        ("", r"needs a \[detector\], \[pose\] or \[skeleton\]"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(tmp_path, text, message):
    with pytest.raises(ActedgeError, match=message):
        load_recipe(write_recipe(tmp_path, text))


def test_a_recipe_saved_by_notepad_reads_like_a_clean_one(tmp_path):
    text = "\ufeffextends = 'starter'\r\n[pose]\r\nweights = 'runs\\pose.pth'"
    (tmp_path / "mine.toml").write_bytes(text.encode())
    assert load_recipe(tmp_path / "mine.toml").pose.weights == str(tmp_path / "runs/pose.pth")
