"""Running a TensorRT engine through pycuda, from any thread."""

import math
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pycuda.driver as cuda
import tensorrt as trt
from numpy.typing import NDArray

from degman_core.errors import EngineError, InferenceError, StaleEngineError
from degman_core.runtime.compiled import Plan
from degman_core.runtime.spec import GraphSpec, Inputs, Tensors


class Gpu:
    """A device's primary context, which torch and other libraries in the process share."""

    def __init__(self, index: int) -> None:
        try:
            cuda.init()
            device = cuda.Device(index)
            self._context = device.retain_primary_context()
        except cuda.Error as error:
            raise EngineError(f"TensorRT finds no GPU cuda:{index}: {error}") from error
        self.name, self.compute_capability = device.name(), device.compute_capability()

    @contextmanager
    def current(self) -> Iterator[None]:
        """A context is current for one thread, and calls come from several."""
        self._context.push()
        try:
            yield
        finally:
            cuda.Context.pop()


@cache
def open_gpu(index: int) -> Gpu:
    # Kept for good: pycuda detaches from a context that it drops, and torch may be using it.
    return Gpu(index)


class _Buffer(NamedTuple):
    """Room for a tensor at its largest."""

    pinned: NDArray[Any]
    device: Any

    def view(self, shape: Sequence[int]) -> NDArray[Any]:
        return self.pinned[: math.prod(shape)].reshape(shape)


class _Session:
    """Everything that lives on the GPU. Use and drop it only while the context is current."""

    def __init__(self, log: Any, engine: bytes, spec: GraphSpec, plan: Plan) -> None:
        # The bindings keep the runtime and the engine alive for the context.
        loaded = trt.Runtime(log).deserialize_cuda_engine(engine)
        if loaded is None:
            raise StaleEngineError(f"TensorRT cannot load the engine: {log.last_error}")
        self._context = loaded.create_execution_context()
        if self._context is None:
            raise EngineError(f"TensorRT cannot start the engine: {log.last_error}")
        self._log, self._spec, self._stream = log, spec, cuda.Stream()
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._reshape(spec.input_shapes(plan.size or (spec.size, spec.size), plan.batch))
        self._buffers = {}
        for name, shape in self._shapes.items():
            kind = trt.nptype(loaded.get_tensor_dtype(name))
            pinned = cuda.pagelocked_empty(math.prod(shape), kind)
            self._buffers[name] = buffer = _Buffer(pinned, cuda.mem_alloc(pinned.nbytes))
            self._context.set_tensor_address(name, int(buffer.device))

    def run(self, frames: Sequence[Inputs]) -> Tensors:
        inputs = dict(zip(self._spec.inputs, zip(*frames, strict=True), strict=False))
        self._reshape({name: (len(images), *images[0].shape) for name, images in inputs.items()})
        views = {name: self._buffers[name].view(shape) for name, shape in self._shapes.items()}
        try:
            for name, images in inputs.items():
                np.stack(images, out=views[name])
                cuda.memcpy_htod_async(self._buffers[name].device, views[name], self._stream)
            if not self._context.execute_async_v3(self._stream.handle):
                raise InferenceError(f"TensorRT failed: {self._log.last_error}")
            for name in self._spec.outputs:
                cuda.memcpy_dtoh_async(views[name], self._buffers[name].device, self._stream)
        finally:
            self._stream.synchronize()
        # Copies, so that no view of pinned memory outlives the context.
        return {name: np.array(views[name]) for name in self._spec.outputs}

    def _reshape(self, inputs: dict[str, tuple[int, ...]]) -> None:
        if inputs.items() <= self._shapes.items():
            return
        self._shapes = {}
        for name, shape in inputs.items():
            if not self._context.set_input_shape(name, shape):
                raise InferenceError(f"the engine was not built for {name} of shape {shape}")
        outputs = {name: tuple(self._context.get_tensor_shape(name)) for name in self._spec.outputs}
        self._shapes = inputs | outputs


class TensorRtRunner:
    def __init__(self, gpu: Gpu, log: Any, engine: bytes, spec: GraphSpec, plan: Plan) -> None:
        self._gpu, self._lock = gpu, threading.Lock()
        try:
            with gpu.current():
                self._sessions = [_Session(log, engine, spec, plan)]
        except cuda.Error as error:
            raise EngineError(f"CUDA cannot hold the engine: {error}") from error
        weakref.finalize(self, _release, gpu, self._sessions)

    def __call__(self, frames: Sequence[Inputs]) -> Tensors:
        try:
            with self._lock, self._gpu.current():
                return self._sessions[0].run(frames)
        except cuda.Error as error:
            raise InferenceError(f"CUDA failed: {error}") from error


def _release(gpu: Gpu, sessions: list[_Session]) -> None:
    # pycuda leaks what is dropped in a thread where its context is not current.
    with gpu.current():
        sessions.clear()
