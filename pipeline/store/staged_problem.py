"""The graph and its layout in the staging area, so that they do not pass through the scheduler.

A local file is memory-mapped, so the workers on one machine share one copy.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from pipeline.backends.base import Backend, CsrRows
from pipeline.common.storage import CorruptDataError
from pipeline.solver.operators.layout import Layout
from pipeline.solver.operators.problem import Problem
from pipeline.store.staging import StagingArea

_DIRECTORY, _RECORD_FILE = "problem", "arrays.json"


def write_problem(staging: StagingArea, problem: Problem, dtype: np.dtype) -> None:
    """Save `problem`, with its layout in `dtype`, in `staging`."""
    directory, adjacency, layout = staging.directory / _DIRECTORY, problem.adjacency, problem.get_layout(dtype)
    arrays = [adjacency.data, adjacency.indices, adjacency.indptr, layout.positions]
    arrays += [array for rows in layout.stages for array in (rows.indptr, rows.indices, rows.weights)]
    records = [
        {"size": len(array), "dtype": array.dtype.name, "crc": directory.write_chunk(str(number), array)}
        for number, array in enumerate(arrays)
    ]
    directory.write_record(_RECORD_FILE, {"arrays": records, "first_rows": [rows.first_row for rows in layout.stages]})


def read_problem(staging: StagingArea, backend: Backend, pair_count: int) -> Problem:
    """Return the problem that `write_problem` saved in `staging`, on `backend` and for `pair_count` pairs."""
    directory = staging.directory / _DIRECTORY
    if (record := directory.read_record(_RECORD_FILE)) is None:
        raise CorruptDataError(f"{directory}/{_RECORD_FILE} is missing or corrupt. Run the command again.")

    def read_array(number: int, entry: dict[str, Any]) -> np.ndarray:
        return directory.read_chunk(str(number), (1, entry["size"]), np.dtype(entry["dtype"]), entry["crc"])[0]

    data, indices, indptr, positions, *parts = (read_array(*item) for item in enumerate(record["arrays"]))
    problem = Problem(sp.csr_array((data, indices, indptr), shape=(len(positions),) * 2), backend, pair_count)
    stages = list(map(CsrRows, record["first_rows"], parts[::3], parts[1::3], parts[2::3]))
    problem.layout = Layout(positions, stages)
    return problem
