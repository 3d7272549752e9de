"""CUDA graphs. A step is several hundred small kernels, which take longer to launch than to run."""

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor


class CudaGraphRunner:
    """Runs functions of tensors on a device. They must write their results to existing tensors.

    On a GPU, a function with a given name and input shapes runs eagerly on the first call, is captured on the
    second, and is replayed with one launch from then on.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._warmed_up_keys: set[Hashable] = set()
        self._captured_graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}
        if device.type == "cuda":
            self._stream = torch.cuda.Stream(device)
            self._memory_pool = torch.cuda.graph_pool_handle()

    def run(self, name: Hashable, function: Callable[..., object], inputs: Sequence[Tensor] = ()) -> None:
        """Call `function` on the host tensors `inputs`. `name` must identify all else that affects its behaviour."""
        if self.device.type != "cuda":
            function(*inputs)
            return
        key = (name, *(tensor.shape for tensor in inputs))
        if key not in self._captured_graphs:
            device_inputs = [tensor.pin_memory().to(self.device, non_blocking=True) for tensor in inputs]
            if key not in self._warmed_up_keys:
                self._warmed_up_keys.add(key)
                function(*device_inputs)
                return
            self._captured_graphs[key] = self._capture_graph(function, device_inputs), device_inputs
        graph, device_inputs = self._captured_graphs[key]
        for static_input, tensor in zip(device_inputs, inputs, strict=True):
            static_input.copy_(tensor.pin_memory(), non_blocking=True)
        graph.replay()

    def _capture_graph(self, function: Callable[..., object], inputs: list[Tensor]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        main_stream = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(main_stream)  # a capture resets the random state, which queued replays still need
        with torch.cuda.stream(self._stream):
            graph.capture_begin(self._memory_pool, capture_error_mode="thread_local")  # NCCL has threads of its own
            try:
                function(*inputs)
            finally:
                graph.capture_end()
        main_stream.wait_stream(self._stream)
        return graph
