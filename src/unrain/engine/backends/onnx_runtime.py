"""The ONNX Runtime backend: for CUDA, and for processors that OpenVINO has no wheel for."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray

from unrain.engine.backends import Tensors
from unrain.engine.inputs import Kind
from unrain.engine.model import Stage

_PROVIDERS = {"cuda": "CUDAExecutionProvider", "cpu": "CPUExecutionProvider"}
_LOG_LEVEL_FATAL = 4


def is_cuda_installed() -> bool:
    """Return whether an ONNX Runtime build with CUDA is installed. It may still find no device."""
    if not find_spec("onnxruntime"):
        return False
    import onnxruntime

    return _PROVIDERS["cuda"] in onnxruntime.get_available_providers()


class OnnxRuntimeGraph:
    def __init__(self, stage: Stage, kind: Kind, device: str, threads: int | None = None) -> None:
        """If CUDA fails to start, ONNX Runtime raises no error and `self.device` is ``cpu``."""
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        if device == "cuda":
            with redirect_stdout(sys.stderr):  # it prints the libraries that it cannot load
                onnxruntime.preload_dlls()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        options.log_severity_level = _LOG_LEVEL_FATAL
        options.enable_mem_pattern = False  # it would keep a block of memory for each tile size
        self._session = onnxruntime.InferenceSession(
            stage.build_onnx(kind), options, [_PROVIDERS[device]]
        )
        self.device = "cuda" if _PROVIDERS["cuda"] in self._session.get_providers() else "cpu"

    def run(self, inputs: Tensors) -> Sequence[NDArray[np.float32]]:
        return tuple(self._session.run(None, inputs))

    def release_memory(self) -> None:
        """Do nothing: ONNX Runtime keeps its memory arena."""
