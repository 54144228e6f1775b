import numpy as np
import pytest
from scipy.special import softmax
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from actedge.runtime import ActedgeError
from actedge.train.tasks.clips.svm import fit_classifier, fit_same


def blobs(classes, each, seed=0):
    labels = np.repeat(np.arange(classes), each)
    noise = np.random.default_rng(seed).normal(0, 0.1, (len(labels), 12))
    return (np.eye(12)[labels] + 3 + noise).astype(np.float32), labels


def test_pca_and_the_svm_fold_into_one_layer():
    rows, labels = blobs(4, 6)
    svm, _ = fit_classifier(rows, labels, np.arange(len(rows)), 5, 2.0)
    unseen = blobs(4, 3, seed=1)[0]
    theirs = make_pipeline(PCA(5), LinearSVC(C=2)).fit(rows, labels).decision_function(unseen)
    ours = svm(unseen)
    assert ours / np.abs(ours).max() == pytest.approx(theirs / np.abs(theirs).max(), abs=2e-3)


@pytest.mark.parametrize(("classes", "each"), [(2, 1), (2, 2), (3, 1), (3, 7)])
def test_even_one_clip_a_class_gives_a_classifier(classes, each):
    rows, labels = blobs(classes, each)
    svm, figures = fit_classifier(rows, labels, np.arange(len(rows)), None, None)
    unseen, truth = blobs(classes, 5, seed=1)
    assert softmax(svm(unseen), 1)[np.arange(len(truth)), truth].min() > 0.5
    assert figures.get("cross_validated_top1") == (1 if each > 1 else None)


def test_cross_validation_does_not_reward_remembering_a_video():
    videos = np.repeat(np.arange(60), 4)
    rows = np.random.default_rng(0).normal(size=(60, 200)).astype(np.float32)[videos]
    assert fit_classifier(rows, videos % 3, videos, None, 1.0)[1]["cross_validated_top1"] < 0.55


def test_more_components_than_there_are_is_refused():
    with pytest.raises(ActedgeError, match="only 4 components"):
        fit_classifier(*blobs(2, 2), np.arange(4), 10, None)


def test_the_same_action_classifier_standardises_its_measures():
    rng, same = np.random.default_rng(0), np.arange(200) % 2 == 0
    telling = 7 + 1e-3 * (same + rng.normal(0, 0.1, 200))
    vectors = np.stack([telling, rng.normal(0, 100, 200), np.ones(200)], 1).astype(np.float32)
    assert np.array_equal(fit_same(vectors[:100], same[:100])(vectors[100:])[:, 0] > 0, same[100:])


def test_cross_validation_names_a_class_that_it_could_not_hold_out():
    rows, labels = np.eye(3)[[0, 0, 1, 1, 2]], np.array([0, 0, 1, 1, 2])
    _, figures = fit_classifier(rows, labels, np.arange(5), None, 10.0, ["sit", "walk", "fall"])
    assert figures == {
        "svm_c": 10,
        "cross_validated_top1 without fall": 1,
        "class/sit": 1,
        "class/walk": 1,
    }
