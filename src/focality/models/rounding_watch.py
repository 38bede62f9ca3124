"""Finding out whether a forward pass goes through 16 bits or fewer, whatever its weights' dtype."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from focality.models.widening import Widened


class RoundingWatch(TorchDispatchMode):
    """Rounded values count once they come back into wide ones, so a hook may still keep a 16-bit copy for itself."""

    def __init__(self) -> None:
        super().__init__()
        self.rounded_to: torch.dtype | None = None
        self._rounded = WeakIdKeyDictionary()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor) and result.is_floating_point():
            given = [each for each in args if isinstance(each, Tensor) and not isinstance(each, Widened)]
            rounded = [each for each in given if each in self._rounded]
            if not _is_narrow(result):
                self.rounded_to = rounded[0].dtype if rounded else self.rounded_to
            elif rounded or any(each.is_floating_point() and not _is_narrow(each) for each in given):
                self._rounded[result] = True
        return result


def _is_narrow(tensor: Tensor) -> bool:
    return tensor.dtype.itemsize < 4
