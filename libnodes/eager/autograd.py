"""Contractions of PyTorch's tensors under autograd. Derivatives are contractions too, so any order is supported."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..planning.contraction import Sizes
from ..planning.subscripts import Subscripts, fresh_labels
from ..runtime import tensors
from ..runtime.foreign import Framework, announce_writes
from . import calls, views
from .requests import EINSUM, EagerFunction, Request
from .sites import is_explaining


def contract_tensors(
    function: EagerFunction, options: Any, arrays: Sequence[Any], out: Any, alpha: Any, beta: Any
) -> Any:
    """Contract operands of which at least one is a tensor, and record the call if autograd tracks any."""
    if not (out is None or tensors.is_tensor(out)):
        raise TypeError("`out` must be a tensor, since an operand is one")
    if is_explaining() or not any(map(_is_tracked, (*arrays, out))):
        return _computed(function, options, arrays, out, alpha, beta)
    if out is not None:
        raise RuntimeError(f"{function.name} cannot be differentiated with `out`, but an argument requires a gradient")
    device = next(x.device for x in arrays if tensors.is_tensor(x))
    factors = [x if tensors.is_tensor(x) else _as_tensor(x, device) for x in arrays]
    dtypes = tuple(tensors.dtype_of(str(position), x) for position, x in enumerate(factors))
    request = function.request(options, tuple(x.ndim for x in factors), dtypes, None)
    extents = Sizes(request.subscripts, [tuple(x.shape) for x in factors]).extents
    # Leave the diagonals, broadcasts and conversions to PyTorch's autograd, so that only a plain product remains.
    terms = []
    for position, term in enumerate(request.subscripts.inputs):
        x, term = views.diagonals(factors[position], term)
        stretched = tuple(axis for axis, label in enumerate(term) if x.shape[axis] != extents[label])
        factors[position] = (x.squeeze(stretched) if stretched else x).to(tensors.torch_dtype(request.dtype))
        terms.append("".join(label for axis, label in enumerate(term) if axis not in stretched))
    request = request._replace(subscripts=Subscripts(tuple(terms), request.subscripts.output))
    alpha = calls.coefficients(request.dtype, alpha, beta, has_out=False)[2].item()
    return _Product.apply(function, request, 1 if alpha == 1 else alpha, *factors)


class _Product(torch.autograd.Function):
    """A product whose factors have one type, no repeated label, and no broadcast axis."""

    @staticmethod
    def forward(function: EagerFunction, request: Request, alpha: Any, *factors: Any) -> Any:
        return _computed(function, request, factors, None, alpha, 0)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.function, ctx.request, ctx.alpha, *factors = inputs
        ctx.shapes, wanted = [x.shape for x in factors], ctx.needs_input_grad[3:]
        # Save a factor only if another factor's gradient needs it, so that it may be freed or written otherwise.
        ctx.save_for_backward(*(x if sum(wanted) > own else None for x, own in zip(factors, wanted)))
        ctx.save_for_forward(*factors)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        found, saved = ctx.request.subscripts, ctx.saved_tensors
        gradients: list[Any] = [None] * len(saved)
        for position, term in enumerate(found.inputs):
            if not ctx.needs_input_grad[3 + position]:
                continue
            others = [other for other in range(len(saved)) if other != position]
            terms = (found.output, *(found.inputs[other] for other in others))
            kept = "".join(label for label in term if any(label in other for other in terms))
            request = Request(Subscripts(terms, kept), ctx.request.dtype)
            factors = [gradient, *(saved[other].conj() for other in others)]
            summed = _Product.apply(EINSUM, request, ctx.alpha.conjugate(), *factors)
            # The gradient is constant along a label that only this factor has.
            index = tuple(slice(None) if label in kept else None for label in term)
            gradients[position] = summed if kept == term else summed[index].expand(ctx.shapes[position])
        return None, None, None, *gradients

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        saved = ctx.saved_tensors
        varied = [(*saved[:i], x, *saved[i + 1 :]) for i, x in enumerate(tangents[3:]) if x is not None]
        first, *rest = (_Product.apply(ctx.function, ctx.request, ctx.alpha, *factors) for factors in varied)
        return sum(rest, first)

    @staticmethod
    def vmap(
        info: Any, axes: Any, function: EagerFunction, request: Request, alpha: Any, *factors: Any
    ) -> tuple[Any, int]:
        found = request.subscripts
        label = next(fresh_labels("".join(found.inputs)))
        terms = (x if axis is None else x[:axis] + label + x[axis:] for x, axis in zip(found.inputs, axes[3:]))
        batched = request._replace(subscripts=Subscripts(tuple(terms), label + found.output))
        return _Product.apply(function, batched, alpha, *factors), 0


def _is_tracked(x: Any) -> bool:
    """Whether autograd, in either direction, or a transform of `torch.func` must see the call."""
    if not tensors.is_tensor(x):
        return False
    if (x.requires_grad and torch.is_grad_enabled()) or torch._C._functorch.is_functorch_wrapped_tensor(x):
        return True
    forward = torch.autograd.forward_ad
    return forward._current_level >= 0 and forward.unpack_dual(x).tangent is not None


def _as_tensor(value: Any, device: Any) -> Any:
    array = calls.as_array("operand", value)
    if type(array) is not np.ndarray:
        return tensors.from_gpu(array.copy(), None)
    tensor = tensors.from_host(
        array.astype(array.dtype.newbyteorder("=") if array.dtype.byteorder in "<>" else array.dtype)
    )
    return tensor if tensor.ndim else tensor.to(device)


def _computed(function: EagerFunction, options: Any, arrays: Sequence[Any], out: Any, alpha: Any, beta: Any) -> Any:
    """Compute the contraction without recording it in autograd."""
    with Framework((*arrays, out)) as framework:
        factors = [calls.as_array(str(position), _detached(x)) for position, x in enumerate(arrays)]
        if out is None:
            assert framework.wrap
            return framework.wrap(calls.on_their_device(function, options, factors, None, alpha, beta))
        if tensors.is_copied(out):
            raise TypeError("`out` is a conjugated or negated view, which cannot be written; pass a plain tensor")
        if not is_explaining():
            announce_writes([(0, "out")], [out])
        calls.on_their_device(function, options, factors, tensors.to_array("out", out.detach()), alpha, beta)
    return out


def _detached(x: Any) -> Any:
    return x.detach() if tensors.is_tensor(x) else x
