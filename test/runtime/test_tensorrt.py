"""What can be checked of the TensorRT backend without its libraries. test/gpu has the rest."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from degman_core import Pipeline
from degman_core.camera.scoring import score_together, stage
from degman_core.errors import EngineError
from degman_core.frames import Frame
from degman_core.perception.loading import find_model_files
from degman_core.runtime.choice import Load, graph_for
from degman_core.runtime.spec import Variant
from runtime import nvidia_double

OURS = ("degman_core.runtime.tensorrt_backend", "degman_core.runtime.tensorrt_runtime")


@pytest.fixture
def nvidia(monkeypatch):
    def install(version):
        driver = nvidia_double.driver()
        monkeypatch.setitem(sys.modules, "tensorrt", nvidia_double.tensorrt(version))
        monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace(driver=driver))
        monkeypatch.setitem(sys.modules, "pycuda.driver", driver)
        nvidia_double.events.clear()
        return nvidia_double.events

    for name in OURS:
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield install
    for name in OURS:
        sys.modules.pop(name, None)


def on_tensorrt(pipeline, cameras=1, **changes):
    changes = {"backend": "tensorrt", "precision": "auto", **changes}
    return Pipeline.from_settings(pipeline.settings.model_copy(update=changes), Load(cameras))


def assert_alike(ours, theirs):
    assert ours.s_deg == pytest.approx(theirs.s_deg, abs=0.01)
    confident = theirs.detections.select(theirs.detections.confidence > 0.5)
    assert len(confident)
    assert confident.found_in(ours.detections, 0.85).all()


def test_version_11_runs_the_fp16_graph_for_several_cameras_from_any_thread(
    nvidia, loaded, configured, kitti, bdd, assets
):
    events = nvidia("11.4.0.106")
    pipeline = on_tensorrt(loaded, cameras=2)
    assert pipeline.engine.description == "TensorRT 11.4.0.106 on a double in FP16"
    assert [event for event in events if event.startswith(("network", "flag", "timings"))] == [
        *("network 2", "timings of 0 bytes"),
        *("network 2", "timings of 18 bytes") * 2,
    ]
    cameras, frames = [configured(pipeline) for _ in range(3)], [kitti[0], bdd[0], kitti[9]]
    cameras[0](frames[0])
    events.clear()
    staged = [stage(camera, Frame(0, f)) for camera, f in zip(cameras, frames, strict=True)]
    with ThreadPoolExecutor(1) as other_thread:
        scores = other_thread.submit(score_together, staged).result()
    for scored, frame in zip(scores, frames, strict=True):
        assert_alike(scored.result, loaded(frame))
    assert (events.count("execute"), events.count("allocate")) == (2, 0)

    del pipeline, cameras, staged
    gc.collect()
    assert (events.count("free"), events.count("leak")) == (27, 0)
    assert not nvidia_double._stack()


def test_version_10_3_runs_the_int8_graph_with_builder_flags(nvidia, loaded, data, bdd):
    events = nvidia("10.3.0")
    pipeline = on_tensorrt(loaded, precision="int8", int8_data=str(data / "kitti"))
    assert {"network 0", "flag INT8", "flag FP16"} <= {*events}
    held = [event.split()[1:] for event in events if event.startswith("hold")]
    assert {kind for kind, name in held if name.startswith("/monitor/")} >= {
        "POOLING",
        "CONVOLUTION",
        "NORMALIZATION",
    }
    assert {kind for kind, name in held if "/tone/" in name} >= {"CONVOLUTION", "RESIZE"}
    assert not [name for _, name in held if name.startswith("/model")]
    assert_alike(pipeline(bdd[0]), loaded(bdd[0]))


def test_a_tuned_engine_comes_only_from_a_build_and_a_damaged_timing_cache_is_dropped(
    nvidia, monitor_alone, kitti
):
    events = nvidia("10.13.3")
    pipeline = on_tensorrt(monitor_alone)
    pipeline(kitti[0])
    assert events.count("build") == 1
    timings = pipeline.engine._backend._timings_file
    timings.write_bytes(timings.read_bytes()[:-1])
    pipeline.engine.build((640, 224))
    assert (events.count("build"), events.count("timings of 0 bytes")) == (2, 2)
    later = on_tensorrt(monitor_alone)
    assert later(kitti[0]).s_deg == pytest.approx(monitor_alone(kitti[0]).s_deg, abs=0.01)
    assert (events.count("build"), later.engine._general) == (2, None)


@pytest.mark.parametrize(
    ("version", "device", "message"),
    [("8.6.2", "auto", "too old"), ("11.4.0", "cuda:3", "finds no GPU cuda:3")],
)
def test_an_unusable_installation_is_named(nvidia, monitor_alone, version, device, message):
    nvidia(version)
    with pytest.raises(EngineError, match=message):
        on_tensorrt(monitor_alone, device=device)


def null(*_):
    raise TypeError("pybind11::init(): factory function returned nullptr")


def test_a_cache_that_cannot_be_written_costs_no_finished_build(
    nvidia, monitor_alone, kitti, monkeypatch, tmp_path
):
    events = nvidia("10.13.3")
    # Nothing can be made under a file, not even by root.
    (tmp_path / "file").touch()
    monkeypatch.setenv("DEGMAN_CACHE", str(tmp_path / "file/cache"))
    ours = on_tensorrt(monitor_alone)(kitti[0])
    assert ours.s_deg == pytest.approx(monitor_alone(kitti[0]).s_deg, abs=0.01)
    assert events.count("build") == 1


def test_fp32_is_not_tf32(nvidia, monitor_alone):
    events = nvidia("11.4.0")
    on_tensorrt(monitor_alone, precision="fp32")
    assert "no TF32" in events


def test_a_driver_that_is_too_old_is_named(nvidia, monitor_alone, monkeypatch):
    nvidia("11.4.0")
    monkeypatch.setattr(nvidia_double.Runtime, "__init__", null)
    with pytest.raises(EngineError, match="later CUDA than the driver"):
        on_tensorrt(monitor_alone)


def test_a_missing_backend_gives_the_install_step_and_no_fallback(nvidia, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with pytest.raises(EngineError, match=r"pip install '\.\[tensorrt\]'"):
        Pipeline.load(None, backend="tensorrt")
    assert "next fastest" not in caplog.text


@pytest.mark.parametrize(
    ("part", "method", "failure", "message"),
    [
        (nvidia_double.OnnxParser, "parse", lambda *_: False, "cannot read the graph: not ONNX"),
        (nvidia_double.Builder, "__init__", null, "cannot start its builder"),
    ],
)
def test_auto_prefers_tensorrt_and_falls_back_when_it_fails(
    nvidia, monitor_alone, monkeypatch, caplog, part, method, failure, message
):
    nvidia("11.4.0.106")
    monkeypatch.setattr("degman_core.runtime.choice._has_nvidia_driver", lambda: True)
    monkeypatch.setattr("degman_core.runtime.choice._has_tensorrt", lambda: True)
    assert on_tensorrt(monitor_alone, backend="auto").engine.description.startswith("TensorRT")
    monkeypatch.setattr(part, method, failure)
    fallen = on_tensorrt(monitor_alone, cameras=5, backend="auto")
    assert not fallen.engine.description.startswith("TensorRT")
    assert f"TensorRT {message}" in caplog.text


# The types of each operator's data in TensorRT 10, after onnx-tensorrt's docs/operators.md.
# TopK, and ArgMax which becomes it, are left out: 10.3 has failed on them in INT8.
FLOATS = {TensorProto.FLOAT, TensorProto.FLOAT16}
NUMBERS = FLOATS | {TensorProto.INT32, TensorProto.INT64}
SUPPORTED = {
    **dict.fromkeys(
        [
            "AveragePool",
            "BatchNormalization",
            "Clip",
            "Conv",
            "Exp",
            "Gemm",
            "LayerNormalization",
            "Log",
            "MatMul",
            "MaxPool",
            "QuantizeLinear",
            "ReduceL2",
            "Resize",
            "Sigmoid",
            "Softmax",
            "Tanh",
        ],
        FLOATS,
    ),
    **dict.fromkeys(
        [
            "Abs",
            "Add",
            "ConstantOfShape",
            "Div",
            "Equal",
            "Mod",
            "Mul",
            "ReduceMax",
            "ReduceMean",
            "ReduceMin",
            "ReduceSum",
            "Relu",
            "Sub",
        ],
        NUMBERS,
    ),
    **dict.fromkeys(
        [
            "Concat",
            "Expand",
            "Flatten",
            "Gather",
            "Identity",
            "Reshape",
            "Shape",
            "Slice",
            "Split",
            "Transpose",
            "Unsqueeze",
            "Where",
        ],
        NUMBERS | {TensorProto.BOOL},
    ),
    "Range": NUMBERS - {TensorProto.FLOAT16},
    "Cast": NUMBERS | {TensorProto.BOOL, TensorProto.UINT8},
    "DequantizeLinear": {TensorProto.INT8},
}


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("variant", [Variant.PLAIN, Variant.ENHANCED, Variant.MONITOR])
def test_the_graphs_hold_only_what_tensorrt_supports(loaded, data, precision, variant):
    changes = {"precision": precision, "int8_data": str(data / "kitti")}
    settings = loaded.settings.model_copy(update=changes)
    model = onnx.load(graph_for(find_model_files(settings), settings, on_cpu=False).onnx(variant))
    onnx.checker.check_model(model, full_check=True)
    assert 9 <= model.opset_import[0].version <= 20
    graph = onnx.shape_inference.infer_shapes(model).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    types = {tensor.name: tensor.data_type for tensor in graph.initializer} | {
        value.name: value.type.tensor_type.elem_type
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    assert TensorProto.DOUBLE not in types.values()
    assert [types[value.name] for value in graph.input] == [TensorProto.UINT8]
    outputs = {types[value.name] for value in graph.output if value.name != "class_id"}
    assert outputs == {TensorProto.FLOAT}
    operations = [node for node in graph.node if node.op_type != "Constant"]
    for node in operations:
        assert types[node.input[0]] in SUPPORTED[node.op_type], node.name
        if node.op_type.endswith("uantizeLinear"):
            assert (constants[node.input[1]] > 0).all()
            assert constants[node.input[2]].dtype == np.int8
            assert not constants[node.input[2]].any()
        if node.op_type == "AveragePool":
            assert types[node.input[0]] == TensorProto.FLOAT
    convolutions = [types[node.input[0]] for node in operations if node.op_type == "Conv"]
    halves = convolutions.count(TensorProto.FLOAT16)
    assert (
        halves == 0 if precision == "fp32" else halves >= (5 if variant == Variant.MONITOR else 85)
    )
