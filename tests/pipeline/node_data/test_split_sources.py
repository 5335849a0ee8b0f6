"""Splits from a file of their own, and by time."""

import numpy as np
import pandas as pd
import pytest

from pipeline.common.errors import InputError
from tests.support.node_tables import CLASSES, IDS, PARTS, SIGNAL, load_inputs, write_nodes

DAYS = pd.Timestamp("2023-11-20") + pd.to_timedelta(np.random.default_rng(0).permutation(IDS) // 4, "D")


@pytest.mark.parametrize("name", ["split.csv", "masks.csv", "split.npz"])
def test_a_split_file_assigns_nodes_by_id(name):
    parts = ("train", "valid", "test")
    pd.DataFrame({"Node": IDS, "Split": PARTS})[::-1].to_csv("split.csv", sep=";", index=False)
    pd.DataFrame({"id": IDS} | {f"{part}_mask": part == PARTS for part in parts})[::-1].to_csv("masks.csv", index=False)
    np.savez("split.npz", **{part: IDS[part == PARTS] for part in parts})
    _, split, _ = load_inputs(write_nodes(x=SIGNAL), split_file=name)
    assert [rows.tolist() for rows in split] == [IDS[part == PARTS].tolist() for part in parts]


def test_a_split_file_of_other_nodes_is_refused():
    pd.DataFrame({"id": IDS + 7, "split": PARTS}).to_csv("split.csv", index=False)
    with pytest.raises(InputError, match="7 ids that the graph does not have"):
        load_inputs(write_nodes(), split_file="split.csv")


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%Y-%m-%dT%H:%M:%SZ"]
)
def test_a_time_split_trains_on_the_past_and_keeps_equal_times_together(spelling):
    name = write_nodes(x=SIGNAL, day=DAYS.strftime(spelling))
    _, split, features = load_inputs(name, split_time="Day", ratios=[3, 1, 1])
    assert list(map(len, split)) == [120, 40, 40]
    assert DAYS[split.train].max() < DAYS[split.valid].min() <= DAYS[split.valid].max() < DAYS[split.test].min()
    assert features.shape[1] == 1


@pytest.mark.parametrize(
    ("days", "message"),
    [
        (["01/02/2024", "02/01/2024", "03/01/2024", "01/03/2024"], "does the day or the month come first"),
        (["2024-01-01", "2024-01-02", "2024-01-03", ""], "line 5: a labelled row needs a time"),
        (["2024-01-01", "2024-01-02", "2024-01-03", "2024-13-45"], "line 5: '2024-13-45'"),
        ([2020, 2021], "2 distinct times"),
    ],
)
def test_unusable_times_are_refused(days, message):
    with pytest.raises(InputError, match=message):
        load_inputs(write_nodes(label=CLASSES, day=np.resize(days, len(IDS))), split_time="day")
