"""Running a model as if its weights were float32 or float64, without a widened copy of them."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from focality.models.kernels import widening_linear

aten = torch.ops.aten
_LOOKUPS = aten.embedding.default, aten.index.Tensor, aten.index_select.default


class Widened(Tensor):
    """A weight that reports a wide dtype and holds a narrow one. Only the part that is in use is ever widened.

    So any module runs as it is, and autograd saves the narrow weight for the backward pass.
    """

    stored: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: type["Widened"], stored: Tensor, dtype: torch.dtype) -> Any:
        layout = {"strides": stored.stride(), "storage_offset": stored.storage_offset(), "device": stored.device}
        wrapper = Tensor._make_wrapper_subclass(cls, stored.shape, dtype=dtype, **layout)  # type: ignore[arg-type]
        wrapper.stored = stored
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        match args:
            case Widened() as weight, *rest if func.is_view:
                return tree_map_only(Tensor, weight._like, func(weight.stored, *rest, **kwargs))
            case Widened() as weight, *rest if func in _LOOKUPS:
                return func(weight.stored, *rest, **kwargs).to(weight.dtype)
            case (Widened() as weight,) if func is aten._to_copy.default and _only_casts(weight, kwargs):
                dtype = kwargs["dtype"]  # as autocast does; autograd would keep a real copy
                return weight.stored.detach() if dtype == weight.stored.dtype else cls(weight.stored, dtype)
            case (Widened() as weight,) if func is aten._to_copy.default:
                return func(weight.stored, **{"dtype": weight.dtype} | kwargs)
            case Widened() as weight, Widened() as same if func is aten.set_.source_Tensor and same is weight:
                return weight  # a parametrization does this, as for LoRA on a parameter
            case Widened(), *_ if func._schema.is_mutable:
                raise RuntimeError("it changes its 16-bit weights as it runs")
            case x, Widened() as weight if func is aten.mm.default:
                return weight._product(x)
            case bias, x, Widened() as weight if func is aten.addmm.default and not kwargs:
                return weight._product(x).add_(_whole(bias))
            case x, Widened() as weights if func is aten.bmm.default:
                return torch.stack(
                    [weights._like(one)._product(rows) for rows, one in zip(x, weights.stored, strict=True)]
                )
        args, kwargs = tree_map_only(Widened, _whole, (args, kwargs))
        return func(*args, **kwargs)

    def _like(self, stored: Tensor) -> Self:
        return type(self)(stored, self.dtype)

    def _product(self, x: Tensor) -> Tensor:
        with torch.no_grad():  # autograd has already recorded the product
            return widening_linear(_whole(x), self.stored.T, None)


def _only_casts(weight: Tensor, options: dict[str, Any]) -> bool:
    dtype = options.get("dtype")
    return dtype in (torch.float16, torch.bfloat16) and options.get("device", weight.device) == weight.device


def _whole(tensor: Tensor) -> Tensor:
    return tensor.stored.to(tensor.dtype) if isinstance(tensor, Widened) else tensor


def as_stored(weight: Tensor) -> Tensor:
    return weight.stored if isinstance(weight, Widened) else weight


def widened(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """A parameter or a buffer. Vectors are small enough to copy, and an offloaded weight has no values to copy."""
    if tensor is None or not tensor.is_floating_point() or tensor.dtype.itemsize >= dtype.itemsize:
        return tensor
    if not isinstance(tensor, nn.Parameter):
        return tensor.to(dtype)
    values = tensor.detach()
    wide = values.to(dtype) if tensor.ndim < 2 or tensor.is_meta else Widened(values, dtype)
    return nn.Parameter(wide, requires_grad=False)


class Float64(TorchFunctionMode):
    """Norms, softmaxes and routers ask for float32 to gain precision. Here they would lose it, so they get float64."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def raised(value: object) -> object:
            return torch.float64 if value is torch.float32 else value

        if func is Tensor.float:
            return args[0].double()
        args, kwargs = tuple(map(raised, args)), {name: raised(value) for name, value in (kwargs or {}).items()}
        try:
            return func(*args, **kwargs)
        except RuntimeError:  # a product refuses two dtypes, as with a float32 direction in a user's hook
            if func in (torch.tensor, torch.full):  # or float64's lowest value is put in a new float32 tensor
                kwargs["dtype"] = torch.float64
            return func(*(each.double() if _is_float32(each) else each for each in args), **kwargs)


def _is_float32(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.float32
