"""Arrays of PyTorch, JAX and DLPack are written only where their library allows it, and the library is told."""

import collections
import dataclasses
import os

import numpy as np
import pytest
from support.functions import add_one_into, product, scale

from libnodes import jit

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def test_autograd_notices_a_write_and_only_a_write(torch, device):
    w, x, out = torch.ones(3, requires_grad=True, device=device), *torch.ones(2, 3, device=device).unbind()
    x = x.clone()
    for _ in range(3):  # Later calls take quicker paths.
        loss = (w * x).sum()
        add_one_into(x, out)
        loss.backward(retain_graph=True)
        scale(x.detach())
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()
    assert x.tolist() == [1000] * 3


def test_a_write_counts_when_the_call_then_fails(torch):
    @jit
    def fails(x, at):
        x[0] = 5
        x[at] = 1

    x = torch.zeros(3)
    with pytest.raises(IndexError):
        fails(x, torch.tensor([7]))
    assert x._version > 0


def test_a_global_tensor(torch):
    total = torch.zeros(3, dtype=torch.float64)

    @jit
    def accumulate(x):
        total[:] = total + x

    accumulate(np.ones(3))
    assert total.tolist() == [1] * 3 and total._version > 0
    total.requires_grad_()
    with pytest.raises(TypeError, match="gradient"):
        accumulate(np.ones(3))


@pytest.mark.filterwarnings("ignore")
def test_what_pytorch_would_have_to_follow_is_refused(torch):
    x, forward = torch.ones(2, 2), torch.autograd.forward_ad

    def square(x):
        return product(x, x).sum()

    square(x)
    with forward.dual_level():
        assert square(x) == 8
        with pytest.raises(TypeError, match="dual tensor"):
            square(forward.make_dual(x, x))
    for transform in (torch.func.grad, torch.func.jacfwd, torch.func.functionalize, torch.vmap):
        with pytest.raises(TypeError, match=r"torch\.func"):
            transform(square)(x)
    with pytest.raises(NotImplementedError, match=r"torch\.jit\.trace"):
        torch.jit.trace(square, x)
    with pytest.raises(NotImplementedError, match="make_fx"):
        torch.fx.experimental.proxy_tensor.make_fx(square)(x)
    with pytest.raises(TypeError, match="FakeTensor"):
        square(torch._subclasses.FakeTensorMode().from_tensor(x))
    for odd, fault in ((x.to_sparse(), "sparse"), (x.to("meta"), "meta"), (x.to(torch.float8_e5m2), "float8")):
        with pytest.raises(TypeError, match=fault):
            square(odd)


@pytest.mark.filterwarnings("ignore")
def test_under_torch_compile(torch):
    def step(x):
        y = x + 1
        scale(y)
        return product(y, y) - 1

    compiled = torch.compile(step, backend="eager")
    for value in (0.0, 1.0):
        assert compiled(torch.full((2, 2), value))[0, 0] == 200 * (value + 1) ** 2 - 1


def test_an_inference_tensor_is_written_only_in_inference_mode(torch):
    with torch.inference_mode():
        x = torch.ones(3)
        scale(x)
    with pytest.raises(ValueError, match="inference tensor"):
        scale(x)
    assert product(x, x) == 300


def test_views_of_one_tensor_overlap(torch, device):
    x = torch.zeros(1 << 20, device=device)
    add_one_into(x[:-1], x[1:])
    assert x[0] == 0 and (x[1:] == 1).all()
    assert product(x[:0], x[:0]) == 0


def test_results_in_containers_become_tensors(torch):
    pair, record = collections.namedtuple("pair", "a b"), dataclasses.make_dataclass("record", ["a"], frozen=True)
    found = jit(lambda x: {"x": [pair(x + 1, "text"), record(x.sum())]})(torch.ones(2))
    first, second = found["x"]
    assert torch.is_tensor(first.a) and first.b == "text" and torch.is_tensor(second.a)


def test_a_tensor_is_written_whatever_its_dlpack(torch, monkeypatch):
    export = torch.Tensor.__dlpack__
    monkeypatch.setattr(torch.Tensor, "__dlpack__", lambda self, stream=None: export(self, stream=stream))
    scale(x := torch.ones(3))
    assert x.tolist() == [10] * 3


class Versioned:
    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Unversioned(Versioned):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


def test_an_unversioned_array_is_written_only_if_its_interface_allows_it(xp):
    name = "__array_interface__" if xp is np else "__cuda_array_interface__"
    x = Unversioned(xp.ones(6)[::2])
    assert product(x, x) == 3
    with pytest.raises(ValueError, match="read-only"):
        scale(x)
    interface = getattr(x.array, name)
    setattr(x, name, {**interface, "data": (interface["data"][0], True)})
    with pytest.raises(ValueError, match="read-only"):
        scale(x)
    setattr(x, name, interface)
    scale(x)
    scale(Versioned(x.array))
    assert x.array.tolist() == [100] * 3


def test_a_numpy_that_makes_all_of_dlpack_read_only(monkeypatch):
    convert = np.from_dlpack
    monkeypatch.setattr(np, "from_dlpack", lambda x: np.broadcast_to(convert(x), x.array.shape))
    scale(x := Versioned(np.ones(3)))
    x.array.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        scale(x)
    assert x.array.tolist() == [10] * 3


def test_an_array_of_jax_is_not_written(device):
    jax = pytest.importorskip("jax")
    x = jax.device_put(np.ones(1024, np.float32), jax.devices(device)[0])
    with pytest.raises(ValueError, match="x is read-only"):
        scale(x)
    assert float(product(x, x)) == 1024
