"""Replaying a training step as one CUDA graph, which removes the kernel launch overhead."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

_WARMUP_CALLS = 3
_benchmark_kernels = partial(torch.backends.cudnn.flags, enabled=True, benchmark=True)


class GraphedStep[Input]:
    """Calls `step`, whose input is a tree of tensors that has the same shapes on every call."""

    def __init__(self, step: Callable[[Input], Tensor]) -> None:
        self._step, self._call_count = step, 0
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, batch: Input) -> Tensor:
        self._call_count += 1
        if self._call_count <= _WARMUP_CALLS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream), _benchmark_kernels():
                output = self._step(batch)
            torch.cuda.synchronize()
            return output
        if self._call_count == _WARMUP_CALLS + 1:
            self._input = tree_map(torch.clone, batch)
            with torch.cuda.graph(self._graph, stream=self._stream), _benchmark_kernels():
                self._output = self._step(self._input)
        torch._foreach_copy_(tree_leaves(self._input), tree_leaves(batch))
        self._graph.replay()
        return self._output.clone()
