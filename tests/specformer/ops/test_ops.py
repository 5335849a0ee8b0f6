"""The faster operations against PyTorch's own."""

import pytest
import torch

from specformer.ops.dropout import apply_dropout, apply_relu_dropout
from specformer.ops.products import compute_product
from tests.support.models import assert_near


@pytest.mark.parametrize("p", [0.1, 0.8])
def test_dropout_is_independent_unbiased_and_the_same_backward(p):
    torch.manual_seed(0)
    values = torch.ones(4096, 512, requires_grad=True)
    first, second = apply_dropout(values, p, True), apply_dropout(values, p, True)
    first.sum().backward()
    assert torch.equal(values.grad, first)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
    a, b = first.detach().flatten() - 1, second.detach().flatten() - 1
    assert abs(a.mean()) < 0.007
    for other in (b, a.roll(1), a.roll(512), a.roll(1 << 20)):
        assert abs((a * other).mean() / a.var()) < 0.005


@pytest.mark.parametrize("transposed", [False, True])
def test_large_products_match_matmul(transposed):
    torch.manual_seed(0)
    left = (torch.randn(400, 300).T if transposed else torch.randn(300, 400)).requires_grad_()
    right, gradient = torch.randn(400, 40, requires_grad=True), torch.randn(300, 40)
    results = [
        (out := multiply(left, right), *torch.autograd.grad(out, (left, right), gradient))
        for multiply in (compute_product, torch.mm)
    ]
    for actual, expected in zip(*results, strict=True):
        assert_near(actual, expected, 1e-5)


def test_fused_relu_and_dropout_equal_the_two_steps_on_several_threads(monkeypatch):
    values, results = torch.randn(3, 1 << 20, requires_grad=True), []
    for threads, activate in (1, lambda *a: apply_dropout(values.relu(), 0.3, True)), (2, apply_relu_dropout):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        torch.manual_seed(0)
        outputs = activate(values, 0.3, True)
        results.append((outputs, *torch.autograd.grad(outputs, values, values.detach())))
    torch.testing.assert_close(*results)
