"""The simulation of a cluster, against times that can be computed in closed form."""

import pytest

from benchmarks.replay import TransferCost, replay_run


def create_task():
    """Return a slice of 30 blocks. Each takes 1 s alone, and then 8, 5 or 3 s in one, two or four parts."""
    blocks = [
        {"map": 0, "steps": 4, "part_steps": size, "bytes": 10**8, "seconds": seconds}
        for size, seconds in ((4, 8), (2, 10), (1, 12))
    ]
    steps = [{"seconds": 1, "store_bytes": 0, "block": block} for block in 10 * blocks]
    return {"kind": "slice", "seconds": 330, "steps": steps}


@pytest.mark.parametrize(
    ("task_count", "worker_count", "expected"),
    [(1, 1, 270), (2, 1, 540), (2, 2, 270), (1, 2, 38 + 29 * (5 + 0.04 + 0.5)), (1, 9, 38 + 29 * (3 + 0.06 + 0.5))],
)
def test_a_replay_shares_blocks_among_idle_workers(task_count, worker_count, expected):
    tasks = [create_task()] * task_count
    assert replay_run(tasks, 330 * task_count + 7, worker_count, 1, TransferCost(0.5, 0)) == pytest.approx(7 + expected)


def test_workers_queue_for_the_link_of_the_store():
    tasks = [{"kind": "write", "seconds": 1, "steps": [{"seconds": 1, "store_bytes": 2.5e9}]}] * 4
    assert [replay_run(tasks, 4, 4, link_count, TransferCost(0, 0)) for link_count in (1, 4)] == [9, 3]
