"""The box branch at only some anchors gives what it does at all of them."""

import cv2
import numpy as np
import openvino
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ultralytics import YOLO

from degman_core import Pipeline
from degman_core.assets import street_picture
from degman_core.errors import InferenceError
from degman_core.export.graph import assemble
from degman_core.export.streamline import box_branch_weights
from degman_core.perception.scheduling import finite
from degman_core.runtime import openvino_backend, openvino_stages
from degman_core.runtime.openvino_core import CORE
from degman_core.runtime.sparse import Level, sparse_boxes
from degman_core.runtime.spec import ModelFiles
from runtime.checkpoints import predicted

KINDS = (torch.float32, torch.float16, torch.bfloat16)


def as_openvino_gives(logits):
    return logits.view(torch.uint16).numpy() if logits.dtype == torch.bfloat16 else logits.numpy()


def no_branch(first, second):
    return np.zeros((len(second), 4), np.float32)


@pytest.fixture(scope="module")
def branches(detector):
    graph, kind = assemble(ModelFiles(detector)), openvino.Type.f32
    shape, weights = openvino.PartialShape([1, -1, -1]), box_branch_weights(graph)
    stages = (
        openvino_stages._box_branch(weights, 8, shape, kind, places)
        for places in ((30, 12), (-1, -1))
    )
    compiled = (CORE.compile_model(s, "CPU", {"INFERENCE_PRECISION_HINT": kind}) for s in stages)
    return openvino_backend._BoxBranch(*compiled), graph.detector.model[-1]


@given(st.integers(1, 9), st.integers(1, 9), st.floats(0, 0.5), st.integers(0, 1000))
def test_sparse_boxes_equal_the_dense_branch_up_to_every_edge(branches, height, width, least, seed):
    (branch, head), rng = branches, np.random.default_rng(seed)
    features = rng.normal(size=(height, width, 64)).astype(np.float32)
    logits = rng.normal(-3, 1.5, (height, width, 3)).astype(np.float32)
    tensor = openvino.Tensor(features.reshape(1, height, -1))
    found = sparse_boxes([Level(logits, lambda *rows: branch(tensor, *rows))], least)
    dense = head.cv2[0](torch.from_numpy(features).permute(2, 0, 1)[None])
    passing = torch.from_numpy(logits).amax(2).sigmoid().flatten().numpy() > least
    expected = head.dfl(dense.flatten(2))[0].T.numpy()
    np.testing.assert_allclose(found["boxes"][passing], expected[passing], atol=1e-3)
    assert (found["class_id"] == logits.argmax(2).ravel())[passing].all()


@given(st.sampled_from(KINDS), st.floats(0, 0.999), st.floats(0, 2), st.integers(0, 1000))
def test_just_the_anchors_over_the_threshold_pass_in_every_type(kind, least, penalty, seed):
    logits = torch.from_numpy(np.random.default_rng(seed).normal(-3, 3, (20, 30, 2))).to(kind)
    found = sparse_boxes([Level(as_openvino_gives(logits), no_branch)], least, penalty)
    expected = (logits.double().amax(2) - penalty).sigmoid().flatten().numpy()
    passing = expected > least
    np.testing.assert_allclose(found["confidence"][passing], expected[passing], rtol=1e-4)
    assert (found["confidence"][~passing] <= least + 1e-6).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sign", [0, 1])
def test_one_nan_among_the_logits_is_an_error_and_never_an_empty_road(kind, sign):
    logits = as_openvino_gives(torch.full((6, 7, 80), -9.0, dtype=kind))
    bits = logits.view(f"u{logits.itemsize}")
    bits[3, 5, 41] = np.iinfo(bits.dtype).max >> (1 - sign)
    with np.errstate(invalid="ignore"), pytest.raises(InferenceError, match="NaN"):
        finite(sparse_boxes([Level(logits, no_branch)], 0.25))


@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_a_crowd_of_a_hundred_loses_no_box(yolo11n, precision):
    crowd = np.tile(cv2.resize(street_picture()[385:915, 30:260], (64, 144)), (5, 20, 1))
    theirs = predicted(YOLO(yolo11n), crowd, conf=0.05)
    ours = Pipeline.load(yolo11n, precision=precision, enhance="off", confidence=0.05)(
        crowd
    ).detections
    # Near the threshold, half precision may tip a box either way.
    sure = theirs.select(theirs.confidence > 0.08)
    assert (sure.class_id == 0).sum() >= 100
    # And NMS may then keep another of one person's boxes.
    assert sure.found_in(ours, 0.99 if precision == "fp32" else 0.5).all()
