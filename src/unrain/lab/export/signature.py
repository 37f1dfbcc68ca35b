"""A digest of what a module computes, which tells whether a stored graph is still its trace."""

import hashlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


class _OperatorRecorder(TorchDispatchMode):
    """Records each operator call, with a label in place of each tensor."""

    def __init__(self, named_tensors: dict[str, Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._labels = {tensor: name for name, tensor in named_tensors.items()}
        self.records: list[str] = []

    def record_values(self, *values: object) -> None:
        self.records.append(repr(tree_map_only(Tensor, self._label_tensor, values)))

    def _label_tensor(self, tensor: Tensor) -> str:
        return f"{self._labels.setdefault(tensor, str(len(self._labels)))}{tuple(tensor.shape)}"

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        self.record_values(str(func), args, kwargs, result)
        return result


@torch.no_grad()
def compute_signature(module: nn.Module, inputs: dict[str, Tensor], dtype: torch.dtype) -> str:
    """Return the SHA-256 of the operators that `module` runs on `inputs`, and of `dtype`.

    It covers their order, operands and scalar arguments, but not the values of tensors.
    """
    recorder = _OperatorRecorder(module.state_dict(keep_vars=True) | inputs)
    with recorder:
        outputs = module(**inputs)
    recorder.record_values(outputs, dtype)
    return hashlib.sha256("\n".join(recorder.records).encode()).hexdigest()
