"""Hooks at the taps of a block, which read its features or put others in their place."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

from focality.errors import InputError
from focality.models.parts import Parts
from focality.models.tap_names import head_of

Shape = tuple[int, ...]  # of a batch: its rows and their length
Visit = Callable[[Tensor], Tensor | None]  # it gets [tokens, width], and may give features to go on with


@dataclass(frozen=True)
class Stream:
    """How a block hands on its output. Most give [rows, length, width], and some keep several such streams."""

    before: tuple[int, ...] = ()  # the axes before the rows
    after: tuple[int, ...] = (-1,)  # and after the length
    beside: int | None = None  # the number of other values, if it is the first of a tuple

    @classmethod
    def of(cls, output: Any, rows: int, length: int) -> "Stream":
        shape = tuple(_first(output).shape)
        axes = [axis for axis in range(len(shape)) if shape[axis : axis + 2] == (rows, length)]
        if not axes:
            raise InputError(f"its blocks give the shape {shape} for {rows} rows of {length} tokens")
        return cls(shape[: axes[0]], shape[axes[0] + 2 :], None if isinstance(output, Tensor) else len(output) - 1)

    def by_token(self, output: Any) -> Tensor:
        axis = len(self.before)
        return _first(output).movedim((axis, axis + 1), (0, 1)).flatten(2).flatten(0, 1)

    def output(self, features: Tensor, shape: Shape) -> Any:
        """The inverse of `by_token`."""
        axis = len(self.before)
        tensor = features.reshape(*shape, *self.before, *self.after).movedim((0, 1), (axis, axis + 1))
        return tensor if self.beside is None else (tensor, *[None] * self.beside)


@dataclass(frozen=True)
class Taps:
    """Of one batch."""

    blocks: nn.ModuleList
    parts: Parts
    stream: Callable[[], Stream]  # the check finds it out while a batch runs
    shape: Shape

    @contextmanager
    def visiting(self, tap: str, layer: int, visit: Visit) -> Iterator[None]:
        """Any tap that is not a sublayer's is the block's output. Only the inputs of sublayers cannot be replaced."""
        block, head = self.blocks[layer], head_of(tap)
        with ExitStack() as hooks:
            if tap in self.parts.sublayers:
                for sublayer in map(block.get_submodule, self.parts.sublayers[tap][layer]):
                    hooks.enter_context(
                        sublayer.register_forward_pre_hook(partial(self._input, visit), with_kwargs=True)
                    )
            elif tap in self.parts.outputs:
                last = block.get_submodule(self.parts.outputs[tap][layer])
                hooks.enter_context(last.register_forward_hook(partial(self._output, visit)))
            elif head:
                projection = block.get_submodule(self.parts.outputs["attention_output"][layer])
                hooks.enter_context(projection.register_forward_pre_hook(partial(self._head, head - 1, visit)))
            else:
                hooks.enter_context(block.register_forward_hook(partial(self._block_output, visit)))
            yield

    def _input(self, visit: Visit, _module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        visit(self._by_token(args[0] if args else kwargs.get("hidden_states", next(iter(kwargs.values())))))

    def _output(self, visit: Visit, _module: nn.Module, _args: Any, output: Any) -> Any:
        new = visit(self._by_token(_first(output)))
        return None if new is None else _with_first(output, new.view(_first(output).shape))

    def _head(self, head: int, visit: Visit, _module: nn.Module, args: Any) -> Any:
        heads = self._by_token(args[0]).unflatten(1, (self.parts.heads, -1))
        new = visit(heads[:, head])
        return None if new is None else _with_first(args, heads.select_scatter(new, 1, head).reshape(args[0].shape))

    def _block_output(self, visit: Visit, _module: nn.Module, _args: Any, output: Any) -> Any:
        new = visit(self.stream().by_token(output))
        return None if new is None else _with_first(output, _first(self.stream().output(new, self.shape)))

    def _by_token(self, given: Tensor) -> Tensor:
        """Some blocks have flattened it already."""
        rows, length = self.shape
        if given.shape[:-1] != (rows * length,) and given.shape[:2] != (rows, length):
            raise InputError(f"a sublayer has the shape {tuple(given.shape)} for {rows} rows of {length} tokens")
        return given.reshape(rows * length, -1)


def _first(output: Any) -> Tensor:
    return output if isinstance(output, Tensor) else output[0]


def _with_first(output: Any, first: Tensor) -> Any:
    return first if isinstance(output, Tensor) else (first, *output[1:])
