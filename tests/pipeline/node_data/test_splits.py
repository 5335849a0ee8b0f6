"""Generated splits."""

import numpy as np

from pipeline.node_data.labels import Labels
from pipeline.node_data.splits import create_split


def test_the_balanced_split_follows_the_papers_protocol():
    labels = np.repeat([0, 1, 2, -1], [600, 330, 70, 50])
    split = create_split(Labels.create_numbered(labels), [], "balanced", 0)
    assert np.bincount(labels[split.train]).tolist() == [200, 200, 70]
    assert len(split.valid) == 200
    assert sorted(np.concatenate(split)) == list(range(1000))


def test_a_random_split_is_stratified_and_unrelated_to_data_from_the_same_seed():
    for seed in range(10):
        order = np.random.default_rng(seed).permutation(400)
        labels = np.isin(np.arange(400), order[:5]).astype(int)
        split = create_split(Labels.create_numbered(labels), [], "random", seed)
        assert list(map(len, split)) == [200, 100, 100]
        assert all(labels[part].any() for part in split)
        assert 70 < np.isin(split.train, order[:200]).sum() < 130


def test_ratios_give_each_class_its_share_of_each_part():
    labels = Labels.create_numbered(np.repeat([0, 1], [900, 100]))
    split = create_split(labels, [], "random", 0, ratios=[80, 5, 15])
    assert list(map(len, split)) == [800, 50, 150]
    np.testing.assert_allclose([labels.values[part].sum() for part in split], [80, 5, 15], atol=2)


def test_a_stable_split_keeps_each_node_in_its_part_when_nodes_are_added():
    ids = np.array([f"n{index}" for index in range(2000)])
    small, large = (
        create_split(Labels.create_numbered(np.arange(len(part)) % 2), [], "stable", 0, ids=part)
        for part in (ids[500:], ids)
    )
    assert all(set(ids[500:][before]) <= set(ids[after]) for before, after in zip(small, large, strict=True))
    np.testing.assert_allclose(list(map(len, large)), [1000, 500, 500], rtol=0.15)
