import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial import distance
from scipy.special import softmax
from scipy.stats import entropy

from actedge.runtime import ActedgeError
from actedge.runtime.analyses.clips import Description, Index, similarity_vector
from actedge.runtime.analyses.clips.descriptions import FEATURES, mean_features, unit


def described(name, fc6, fingerprint="f"):
    return Description(name, 0.0, 1.0, {"fc6": np.array(fc6, np.float32)}, [], fingerprint)


def index_of(*descriptions):
    return Index.joined([Index.of(each) for each in descriptions])


def test_clips_are_averaged_and_then_normalised():
    batches = [{"fc6": np.array([[9.0, 0], [0, 6]])}, {"fc6": np.array([[0.0, 6]])}]
    assert described("a", mean_features(batches)["fc6"]).descriptor == pytest.approx([0.6, 0.8])


def test_an_svm_scores_the_descriptor_of_the_whole_video():
    rng = np.random.default_rng(0)
    fc6, weight, bias = rng.random((5, 8)) ** 4, rng.normal(size=(8, 3)), [0.5, -1, 0]
    logits = unit(fc6) @ weight + bias
    means = mean_features([{"fc6": fc6, "logits": logits, "scores": softmax(logits, 1)}], bias)
    assert means["scores"] == pytest.approx(softmax(unit(fc6.mean(0)) @ weight + bias), abs=1e-6)


def test_the_48_values_are_the_published_measures():
    rng = np.random.default_rng(0)
    first, second = ({name: rng.random(9) + 0.01 for name in FEATURES} for _ in range(2))
    expected = []
    for name in ("scores", "fc7", "fc6", "pool5"):
        a, b = (each[name] / np.linalg.norm(each[name]) for each in (first, second))
        p, q = a / a.sum(), b / b.sum()
        expected += [
            *(sum(a * b), sum(a * b) ** 0.5, sum(a**0.5 * b**0.5) ** 0.5),
            *(sum(a * b / (a + b)) ** 0.5, 1 - distance.cosine(a, b)),
            *(distance.euclidean(a, b, 1 / (a + b)), distance.cityblock(a, b)),
            *(distance.euclidean(a**0.5, b**0.5), distance.euclidean(p, q)),
            *((entropy(p, q) + entropy(q, p)) / 2, sum(np.maximum(p, q) ** 0.5 / (p + q) ** 0.5)),
            1 - distance.cityblock(p, q) / 2,
        ]
    assert similarity_vector(first, second) == pytest.approx(expected, rel=1e-5)


@given(arrays(np.float32, (2, 6), elements=st.sampled_from([0, 2.0**-100, 0.5, 3, 2.0**20])))
def test_the_measures_are_finite_and_symmetric_even_with_zeros(rows):
    first, second = ({"fc6": row} for row in rows)
    vector = similarity_vector(first, second)
    assert np.isfinite(vector).all()
    assert vector == pytest.approx(similarity_vector(second, first))


def test_a_saved_index_is_searched_best_first(tmp_path):
    rows = described("é 1.mp4", [0, 1]), described("b", [1, 1]), described("c", [5, 0])
    index_of(*rows, rows[1]).save(tmp_path / "index.NPZ")
    matches = Index.load(tmp_path / "index.NPZ").search(described("query", [2, 0]))
    assert [match.source for match in matches] == ["c", "b", "é 1.mp4"]
    assert [match.similarity for match in matches] == pytest.approx([1, 0.5**0.5, 0])


def test_another_networks_descriptors_are_refused():
    ours, theirs = described("a", [1, 0]), described("b", [1, 0], "other")
    with pytest.raises(ActedgeError, match="another network"):
        index_of(ours).search(theirs)
    with pytest.raises(ActedgeError, match="another network"):
        index_of(ours, theirs)


@pytest.mark.parametrize("fault", ["cut", "text", "pickle", "uneven", "numbers", "other"])
def test_a_file_that_is_no_index_is_refused(fault, tmp_path):
    path, index = tmp_path / "index.npz", index_of(described("a", [1, 0]))
    changes = {
        "pickle": {"sources": np.array([{}], object)},
        "uneven": {"labels": np.array(["a", "b"])},
        "numbers": {"sources": np.array([1])},
    }
    np.savez(path, **({"x": 1} if fault == "other" else vars(index) | changes.get(fault, {})))
    if fault in ("cut", "text"):
        path.write_bytes(path.read_bytes()[:300] if fault == "cut" else b"file,label")
    with pytest.raises(ActedgeError, match="is not an index"):
        Index.load(path)
