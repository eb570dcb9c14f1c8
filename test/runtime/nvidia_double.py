"""Stand-ins for `tensorrt` and `pycuda.driver` that run graphs in ONNX Runtime, in host memory.

They hold only what degman calls, and a test finds each name and argument count in NVIDIA's real
bindings. They enforce the documented rules that degman could break: a current context, pinned
memory, the profile's bounds, and no result before the stream is synchronised.
"""

import enum
import json
import threading
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime

_thread = threading.local()
events = []
_memory = {}


def _stack():
    return _thread.__dict__.setdefault("contexts", [])


def _needs_context(event):
    assert _stack(), f"{event} without a current context"
    events.append(event)


class Error(Exception):
    pass


class Context:
    def push(self):
        _stack().append(self)

    @staticmethod
    def pop():
        _stack().pop()


class Device:
    def __init__(self, index):
        if index:
            raise Error("invalid device ordinal")

    def retain_primary_context(self):
        return Context()

    def name(self):
        return "a double"

    def compute_capability(self):
        return 8, 7


class Stream:
    def __init__(self):
        _needs_context("stream")
        self.handle, self._queue = id(self), []
        _memory[self.handle] = self._queue

    def synchronize(self):
        _needs_context("synchronize")
        while self._queue:
            self._queue.pop(0)()


class _Pinned(np.ndarray):
    pass


class _Allocation:
    def __init__(self, size):
        _memory[int(self)] = np.zeros(size, np.uint8)

    def __int__(self):
        return id(self)

    def __del__(self):
        events.append("free" if _stack() else "leak")


def init():
    events.append("init")


def pagelocked_empty(shape, dtype):
    _needs_context("allocate")
    return np.zeros(shape, dtype).view(_Pinned)


def mem_alloc(size):
    _needs_context("allocate")
    return _Allocation(size)


def _copy(host, device, stream, upwards):
    _needs_context("copy")
    assert isinstance(host, _Pinned)
    assert host.flags.c_contiguous
    ends = [host.reshape(-1).view(np.uint8), _memory[int(device)][: host.nbytes]]
    stream._queue.append(lambda: np.copyto(*(ends[::-1] if upwards else ends)))


def memcpy_htod_async(dest, src, stream):
    _copy(src, dest, stream, upwards=True)


def memcpy_dtoh_async(dest, src, stream):
    _copy(dest, src, stream, upwards=False)


class ILogger:
    Severity = enum.IntEnum("Severity", "INTERNAL_ERROR ERROR", start=0)


class ITimingCache:
    def serialize(self):
        return memoryview(b"timings\nof kernels")


class IOptimizationProfile:
    def __init__(self):
        self._bounds = {}

    def set_shape(self, name, least, usual, most):
        assert np.all((np.less_equal(least, usual), np.less_equal(usual, most)))
        self._bounds[name] = [least, most]


class IBuilderConfig:
    def set_memory_pool_limit(self, pool, size):
        events.append(f"limit {pool.name}")

    def set_flag(self, flag):
        events.append(f"flag {flag.name}")

    def clear_flag(self, flag):
        events.append(f"no {flag.name}")

    def add_optimization_profile(self, profile):
        self._profile = profile

    def create_timing_cache(self, data):
        events.append(f"timings of {len(data)} bytes")
        return ITimingCache()

    def set_timing_cache(self, cache, ignore_mismatch):
        return True


class ParserError:
    def desc(self):
        return "not ONNX"


# The ONNX operators that the parser makes each type of layer from.
_OPERATORS = {
    "ACTIVATION": "Clip Relu Sigmoid Tanh",
    "CONVOLUTION": "Conv",
    "ELEMENTWISE": "Add Div Mul Sub",
    "MATRIX_MULTIPLY": "Gemm MatMul",
    "NORMALIZATION": "LayerNormalization",
    "POOLING": "AveragePool MaxPool",
    "REDUCE": "ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum",
    "RESIZE": "Resize",
    "SCALE": "BatchNormalization",
    "SOFTMAX": "Softmax",
    "UNARY": "Abs Exp Log Sqrt",
}
LayerType = enum.Enum("LayerType", [*_OPERATORS])
_TYPES = {op: LayerType[kind] for kind, ops in _OPERATORS.items() for op in ops.split()}


class ITensor:
    dtype = None


class ILayer:
    type = precision = None

    def __init__(self, node, dtype):
        self.type = _TYPES.get(node.op_type)
        self._name, self._output = node.name, ITensor()
        self._output.dtype = dtype

    def get_output(self, index):
        return self._output

    def set_output_type(self, index, dtype):
        events.append(f"hold {self.type.name} {self._name}")


class INetworkDefinition:
    num_layers = 0

    def get_layer(self, index):
        return self._layers[index]


class OnnxParser:
    num_errors = 1

    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(model)).graph
        types = {
            value.name: value.type.tensor_type.elem_type
            for value in (*graph.value_info, *graph.output)
        }
        self._network._layers = [ILayer(node, types.get(node.output[0])) for node in graph.node]
        self._network._model, self._network.num_layers = model, len(graph.node)
        return bool(model)

    def get_error(self, index):
        return ParserError()


class Builder:
    def __init__(self, logger):
        _needs_context("builder")

    def create_builder_config(self):
        return IBuilderConfig()

    def create_network(self, flags):
        events.append(f"network {flags}")
        return INetworkDefinition()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        _needs_context("build")
        return memoryview(json.dumps(config._profile._bounds).encode() + b"\n" + network._model)


class IExecutionContext:
    def __init__(self, session, bounds):
        self._session, self._bounds, self._shapes, self._addresses = session, bounds, {}, {}
        self._output_shapes = {}

    def set_input_shape(self, name, shape):
        least, most = self._bounds[name]
        self._shapes[name] = shape
        return bool(np.all((np.less_equal(least, shape), np.less_equal(shape, most))))

    def get_tensor_shape(self, name):
        key = str(self._shapes)
        if key not in self._output_shapes:
            blank = {name: np.zeros(shape, np.uint8) for name, shape in self._shapes.items()}
            self._output_shapes[key] = {k: value.shape for k, value in self._run(blank).items()}
        return self._output_shapes[key][name]

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return True

    def execute_async_v3(self, stream_handle):
        _needs_context("execute")
        _memory[stream_handle].append(self._execute)
        return True

    def _execute(self):
        buffers = {name: _memory[address] for name, address in self._addresses.items()}
        feed = {k: buffers[k][: np.prod(shape)].reshape(shape) for k, shape in self._shapes.items()}
        for name, value in self._run(feed).items():
            buffers[name][: value.nbytes] = value.reshape(-1).view(np.uint8)

    def _run(self, feed):
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, feed), strict=True))


class ICudaEngine:
    def __init__(self, data):
        bounds, _, self._model = data.partition(b"\n")
        self._bounds, graph = json.loads(bounds), onnx.load_from_string(self._model).graph
        self._types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.output)}

    def create_execution_context(self):
        _needs_context("context")
        options = onnxruntime.SessionOptions()
        # The graph as it stands, and no idle threads that spin.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return IExecutionContext(onnxruntime.InferenceSession(self._model, options), self._bounds)

    def get_tensor_dtype(self, name):
        return self._types[name]


class Runtime:
    def __init__(self, logger):
        _needs_context("runtime")

    def deserialize_cuda_engine(self, data):
        return ICudaEngine(data)


def nptype(kind):
    return onnx.helper.tensor_dtype_to_np_dtype(kind).type


def _module(*members, **others):
    return SimpleNamespace(**{member.__name__: member for member in members}, **others)


def driver():
    functions = (init, pagelocked_empty, mem_alloc, memcpy_htod_async, memcpy_dtoh_async)
    return _module(Error, Context, Device, Stream, *functions)


def tensorrt(version):
    building = (
        Builder,
        IBuilderConfig,
        IOptimizationProfile,
        ITimingCache,
        OnnxParser,
        ParserError,
    )
    module = _module(
        *building,
        *(ILogger, Runtime, ICudaEngine, IExecutionContext, nptype),
        enum.IntEnum("MemoryPoolType", {"WORKSPACE": 0}),
        enum.IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 1}),
        __version__=version,
        float32=onnx.TensorProto.FLOAT,
    )
    flags = "TF32"
    if version.startswith("10."):
        flags += " FP16 BF16 INT8 PREFER_PRECISION_CONSTRAINTS"
        vars(module).update(vars(_module(LayerType, INetworkDefinition, ILayer, ITensor)))
    module.BuilderFlag = enum.Enum("BuilderFlag", flags)
    return module
