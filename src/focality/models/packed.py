"""The one forward pass of the probe, training and evaluation: a stock model run on a `Pack`."""

import copy
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface, PreTrainedModel

from focality.errors import InputError
from focality.models import kernels
from focality.models.families import family_of, require_length, tap_site
from focality.models.tree import Pack, block_behind, padded

Take = Callable[[str, int, Tensor], None]  # a tap, a layer counted from 0, and its features [nodes, width]
BLANK = -2  # a token that stands for the embedding `PackedModel.blank`
AttentionInterface.register("focality_tree", kernels.tree_attention)


def language_model(model: nn.Module) -> Any:
    """The Hugging Face model inside any wrappers. PEFT's layers are inside it, so they come along."""
    for module in model.modules():
        adapter = getattr(module, "active_peft_config", None)
        if adapter and (adapter.is_prompt_learning or getattr(adapter, "alora_invocation_tokens", None)):
            raise InputError("Adapters that add or look for tokens, such as prompt tuning, are not supported.")
        if isinstance(module, PreTrainedModel):
            family_of(module.config)
            return module
    raise InputError(f"{type(model).__name__} holds no Hugging Face language model.")


class _LastTap(Exception):
    """Ends a forward pass that has nothing left to read."""


class PackedModel:
    """Runs packs through a twin of the model: the same classes and weight tensors, in new module objects.

    The twin has its own modes, hooks, attention and kernels, so the model itself is never changed. It is
    cheap to make: make a new one after moving the model or switching its adapters.
    """

    def __init__(self, model: nn.Module, arithmetic: str = "float32", *, training: bool = False) -> None:
        # Once glibc has freed a block this large, it reuses smaller ones rather than map fresh pages for
        # every activation. On a CPU those page faults cost a tenth of the time.
        np.empty(2**25 - 2**16, np.uint8)
        original = language_model(model)
        weights = list(original.parameters())
        if len({weight.device for weight in weights}) > 1 or getattr(original, "is_quantized", False):
            raise InputError("The model must be on one device and not quantized.")
        self.device = weights[0].device
        self.dtype = torch.float64 if arithmetic == "float64" or weights[0].dtype == torch.float64 else torch.float32
        self._linear = kernels.split_linear if arithmetic == "split" else kernels.widening_linear
        self.config = copy.deepcopy(original.config)
        self.config._attn_implementation = "focality_tree"
        self.config.output_hidden_states = self.config.output_attentions = False
        self._model = self._twin(original)
        self.blocks = self._model.base_model.get_submodule(family_of(self.config).blocks)
        self.blank: Tensor | None = None
        self._compiled: Callable[..., Any] | None = None
        self._stem: tuple[list[int], kernels.Memory] = [], kernels.Memory(0)
        for name, module in self._model.named_modules():
            module.training = training and "lora_dropout" in name

    def _twin(self, module: Any) -> Any:
        twin = object.__new__(type(module))
        state = {key: copy.copy(value) if isinstance(value, dict) else value for key, value in vars(module).items()}
        for bound_to_the_original in ("forward", "_compiled_call_impl"):
            state.pop(bound_to_the_original, None)
        state["_modules"] = {k: m if m is None else self._twin(m) for k, m in module._modules.items()}
        if "config" in state:
            state["config"] = self.config
        if "cast_input_dtype_enabled" in state:  # PEFT would round its input to a 16-bit adapter's dtype
            state["cast_input_dtype_enabled"] = False
        if kernel := kernels.replacement(module, self._linear, self.dtype):
            state["forward"] = kernel
        elif not isinstance(module, nn.Embedding):  # norms and the like, small enough to copy
            state["_parameters"] = {k: p if p is None else p.to(self.dtype) for k, p in module._parameters.items()}
        vars(twin).update(state)
        if isinstance(module, nn.Embedding):
            twin.register_forward_hook(partial(_widen_output, self.dtype), prepend=True)
        return twin

    @property
    def pack_size(self) -> int:
        """Nodes in a pack: enough for full-speed matrix products, few enough to bound the memory."""
        return 1024 if self.device.type == "cpu" else 4096

    @property
    def embeddings(self) -> Any:
        return self._model.get_input_embeddings()

    def stop_after(self, blocks: int) -> None:
        """From now on, `read` takes only the taps of so many blocks."""
        self.blocks = self.blocks[:blocks]

    def recompute_activations(self) -> None:
        """Keep only each block's input for the backward pass."""
        for block in self.blocks:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)

    def compile(self, **options: Any) -> None:
        """Replay CUDA graphs, one for each size of pack: small training steps are bound by kernel launches."""
        torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 32)
        options = options or {"mode": "reduce-overhead"}
        self._compiled = torch.compile(self._model.base_model.__call__, dynamic=False, **options)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def hidden(self, pack: Pack, nodes: np.ndarray, memory: kernels.Memory | None = None) -> Tensor:
        """The final hidden state of these nodes. `memory` keeps keys and values for `Pack.continuing`."""
        require_length(self.config, pack.depths.max() + 1)
        if self._compiled:
            pack = pack.rounded_up(128)
        tokens = self.tensor(pack.tokens).long()
        inputs = self.embeddings(tokens.clamp(min=0))
        if self.blank is not None:
            inputs = torch.where((tokens == BLANK)[:, None], self.blank.to(inputs.dtype), inputs)
        mask = torch.where(self.tensor(pack.visible), 0.0, -torch.inf).to(self.dtype)
        output = (self._compiled or self._model.base_model)(
            inputs_embeds=inputs[None],
            position_ids=self.tensor(pack.depths)[None],
            attention_mask=mask[:, None],
            use_cache=False,
            tree_keys=self.tensor(pack.keys),
            tree_memory=memory,
        )
        if memory is not None:
            memory.advance(len(pack.tokens))
        return output[0].squeeze(0).index_select(0, self.tensor(nodes))

    def finished(self, block_output: Tensor) -> Tensor:
        """What the head would read if this came from the last block. With `logits`, it is the lens."""
        for path in family_of(self.config).after_blocks:
            if module := attrgetter(path)(self._model.base_model):
                block_output = module(block_output)
        return block_output

    @property
    def _head(self) -> Any:
        head = self._model.get_output_embeddings()
        if head is None:
            raise InputError(f"{type(self._model).__name__} has no head to predict tokens with.")
        return head

    def logits(self, hidden: Tensor) -> Tensor:
        return self._head(hidden)

    def some_logits(self, hidden: Tensor, tokens: Tensor) -> Tensor:
        """[rows, tokens]. A plain head needs only those rows of its matrix. One with an adapter or hook runs whole."""
        head = self._head
        if type(head) is not nn.Linear or head._forward_hooks or head._forward_pre_hooks:
            return torch.cat([head(rows)[:, tokens] for rows in hidden.split(160)])
        bias = None if head.bias is None else head.bias[tokens].to(self.dtype)
        return nn.functional.linear(hidden, head.weight[tokens].to(self.dtype), bias)

    def predictions(self, hidden: Tensor) -> Tensor:
        """The most likely next tokens, found for a few rows at a time since logits are wide."""
        return torch.cat([self.logits(rows).argmax(1) for rows in hidden.split(160)])

    def stem_memory(self, stem: Sequence[int]) -> kernels.Memory:
        """The keys and values of these first tokens. The latest stem is kept, so a row of packs runs it once."""
        if self._stem[0] != list(stem):
            memory = kernels.Memory(len(stem))
            if stem:
                self.hidden(Pack.of(padded([stem]), block_behind(len(stem))), np.arange(0), memory)
            self._stem = list(stem), memory
        return self._stem[1]

    def read_last(self, stem: Sequence[int], rows: np.ndarray, taps: Collection[str], take: Take) -> None:
        """`read` the last token of each of these rows, which all come after the stem."""
        pack = Pack.of(rows, block_behind(len(stem)))
        if stem:
            self.read(pack.after(len(stem)).behind(len(stem)), pack.leaves, taps, take, self.stem_memory(stem))
        else:
            self.read(pack, pack.leaves, taps, take)

    def read(
        self, pack: Pack, nodes: np.ndarray, taps: Collection[str], take: Take, memory: kernels.Memory | None = None
    ) -> None:
        """Call `take` as the pass reaches each tap, then stop. The tap `output` is the final hidden state."""
        index = self.tensor(nodes)
        sites = [(tap, layer) for tap in taps if tap != "output" for layer in range(len(self.blocks))]
        waiting = len(sites) + ("output" in taps)

        def reached(tap: str, layer: int, _module: nn.Module, inputs: Any, output: Any = None) -> None:
            nonlocal waiting
            features = inputs[0] if output is None else output
            take(tap, layer, features.flatten(0, -2).index_select(0, index))
            waiting -= 1
            if not waiting:
                raise _LastTap

        with ExitStack() as hooks, suppress(_LastTap):
            for tap, layer in sites:
                path, after = tap_site(self.config, tap)
                module = self.blocks[layer].get_submodule(path)
                register = module.register_forward_hook if after else module.register_forward_pre_hook
                hooks.enter_context(register(partial(reached, tap, layer)))
            take("output", 0, self.hidden(pack, nodes, memory))


def _widen_output(dtype: torch.dtype, _module: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
    return output.to(dtype)
