"""Features that are streamed from the disk."""

import numpy as np
import psutil
import pytest
import torch

from pipeline.common.mapped_arrays import move_to_disk
from specformer.ops import streamed
from specformer.ops.features import convert_features, drop_features


@pytest.mark.parametrize("p", [0, 0.4])
def test_a_streamed_product_and_its_gradient_equal_the_dense_ones(p, torch_device, monkeypatch):
    # The blocks do not align with the segments of the dropout mask.
    monkeypatch.setattr(streamed, "BLOCK_ENTRIES", 700_000)
    rng = np.random.default_rng(0)
    values, gradient = (rng.standard_normal((70_001, width), np.float32) for width in (37, 5))
    weight = torch.randn(37, 5, device=torch_device, requires_grad=True)
    torch.manual_seed(0)
    product = drop_features(convert_features(torch_device, move_to_disk(values)), p, True) @ weight
    product.backward(torch.from_numpy(gradient).to(torch_device))
    torch.manual_seed(0)
    dropped = drop_features(torch.from_numpy(values), p, True).double().numpy()
    np.testing.assert_allclose(product.detach().cpu(), dropped @ weight.detach().cpu().numpy(), atol=1e-4)
    np.testing.assert_allclose(weight.grad.cpu(), dropped.T @ gradient, atol=5e-3)


def test_only_one_block_of_the_features_is_resident():
    matrix, process = streamed.StreamedMatrix(move_to_disk(np.ones((1 << 19, 64), np.float32))), psutil.Process()
    initial_bytes = process.memory_info().rss
    for _, block in matrix.iterate_blocks(torch.device("cpu")):
        assert block.numpy().min() == 1
        assert process.memory_info().rss - initial_bytes < matrix.values.nbytes / 3
