"""Named data sets: against PyG's loaders, and downloaded from a server on loopback."""

import gzip
import os
import pickle
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from pipeline.common.errors import InputError
from pipeline.datasets import download
from pipeline.datasets.registry import get_data_set
from pipeline.datasets.restricted_pickle import load_arrays


@pytest.mark.parametrize(
    ("name", "nodes", "edges"),
    [("ogbn_ARXIV", 169_343, 1_157_799), ("squirrel-filtered", 2_223, 46_998), ("Johns Hopkins55", 5_180, 186_586)],
)
def test_a_graph_needs_its_edges_only(data_root, name, nodes, edges):
    graph = get_data_set(name).load_graph(data_root)
    assert (graph.n, graph.edge_count) == (nodes, edges)


def test_the_official_penn94_splits_are_read(data_root):
    splits = load_arrays(data_root / "penn94/raw/fb100-Penn94-splits.npy")
    assert [sum(map(len, split.values())) for split in splits] == [38_815] * 5


def test_a_pickle_that_asks_for_code_is_refused():
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    Path("ind.cora.graph").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(InputError, match="only arrays are read"):
        load_arrays(Path("ind.cora.graph"))
    assert not Path("ran").exists()


@pytest.fixture
def arxiv(tmp_path, monkeypatch):
    """The ogbn-arxiv data set, with its archive replaced by a tiny one that a loopback server serves."""
    tables = {"raw/edge": "0,1\n1,2\n", "raw/num-node-list": "4\n", "raw/node-feat": "0.5,1\n" * 4}
    tables |= {"raw/node-label": "0\n1\n0\n1\n", "split/time/train": "0\n1\n", "split/time/valid": "2\n"}
    monkeypatch.setattr(download, "RETRY_COUNT", 0)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (tmp_path / "served").mkdir()
    with zipfile.ZipFile(tmp_path / "served/arxiv.zip", "w") as archive:
        archive.writestr("arxiv/RELEASE_v1.txt", "")
        for name, text in (tables | {"split/time/test": "3\n"}).items():
            archive.writestr(f"arxiv/{name}.csv.gz", gzip.compress(text.encode()))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        real, url = get_data_set("ogbn-arxiv"), f"http://127.0.0.1:{server.server_port}/arxiv.zip"
        local = {
            group: {name: replace(file, url=url) for name, file in getattr(real, group).items()}
            for group in ("edge_files", "node_files")
        }
        yield replace(real, **local)
        server.shutdown()


def test_an_absent_data_set_is_downloaded_once_into_the_usual_layout(arxiv):
    assert arxiv.load_graph(Path("data")).n == 4
    assert Path("data/ogbn_arxiv/raw/edge.csv.gz").is_file()
    assert Path("data/ogbn_arxiv/RELEASE_v1.txt").is_file()
    Path("served/arxiv.zip").unlink()
    nodes = arxiv.load_node_data(Path("data"))
    assert (nodes.labels.values.tolist(), nodes.features.shape, nodes.splits[0].test.tolist()) == (
        [0, 1, 0, 1],
        (4, 2),
        [3],
    )


def test_a_read_only_root_is_left_alone(arxiv, stores):
    Path("data").mkdir(mode=0o555)
    assert arxiv.load_graph(Path("data")).edge_count == 2
    assert not list(Path("data").iterdir())
    assert (stores / "downloads/ogbn_arxiv/raw/edge.csv.gz").is_file()


@pytest.mark.parametrize("fault", [Path.unlink, lambda path: path.write_text("<html>Sign in</html>")])
def test_a_failed_download_says_which_files_go_where(arxiv, fault):
    fault(Path("served/arxiv.zip"))
    with pytest.raises(InputError, match=r"data/ogbn_arxiv/raw/edge.csv.gz\n +from http://127.0.0.1"):
        arxiv.load_graph(Path("data"))
    assert not [path for path in Path("data").rglob("*") if path.is_file()]


def test_a_download_with_another_checksum_is_refused(arxiv):
    file = download.RemoteFile("Cora/raw/ind.cora.graph", arxiv.edge_files["edge"].url)
    with pytest.raises(InputError, match="SHA256 hash of downloaded file"):
        download.fetch_files("Cora", {"graph": file}, Path("data"), [])
    assert not Path("data", file.path).exists()
