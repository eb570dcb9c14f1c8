import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from degman_core import Pipeline
from degman_core.errors import DegmanError
from degman_core.export.graph import assemble
from degman_core.export.streamline import box_branch_weights
from degman_core.models.detector import load_detector
from degman_core.perception.pipeline import run_together
from degman_core.runtime.sparse import SparseBoxes
from degman_core.runtime.spec import ModelFiles


@pytest.fixture(scope="module")
def graph(yolo11n):
    return assemble(ModelFiles(yolo11n))


@given(st.integers(1, 9), st.integers(1, 9), st.floats(0, 1), st.integers(0, 1000))
def test_sparse_boxes_equal_the_dense_branch_up_to_every_edge(graph, height, width, least, seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(height, width, 64)).astype(np.float32)
    logits = rng.normal(size=(height, width, 80)).astype(np.float32)
    outputs = {"features8": features, "logits8": logits, "confidence": rng.random(height * width)}
    found = SparseBoxes(box_branch_weights(graph), (8,)).complete(outputs, least)
    dense = graph.detector.model[-1].cv2[0](torch.from_numpy(features).permute(2, 0, 1)[None])
    expected = graph.detector.model[-1].dfl(dense.flatten(2))[0].T.numpy()
    passing = outputs["confidence"] > least
    np.testing.assert_allclose(found["boxes"][passing], expected[passing], atol=1e-3)
    assert (found["class_id"] == logits.argmax(2).ravel())[passing].all()


def test_a_threshold_that_is_lowered_in_mid_frame_lets_no_empty_box_through(pipeline, kitti):
    usual, expected = pipeline.settings, pipeline(kitti[0]).detections
    pipeline.settings = usual.model_copy(update={"confidence": 0.6})
    prepared = pipeline.prepare(kitti[0])
    (outputs,) = run_together([(pipeline, prepared)])
    pipeline.settings = usual
    found = pipeline.judge(prepared, outputs).detections
    np.testing.assert_allclose(found.xyxy, expected.xyxy[expected.confidence > 0.6], atol=0.05)


def test_a_detector_that_gives_nan_is_refused_and_never_an_empty_road(yolo11n, tmp_path, kitti):
    detector = load_detector(yolo11n, fuse=False)
    detector.model[-1].cv3[1][2].bias[:] = np.nan
    torch.save({"model": detector}, tmp_path / "nan.pt")
    with pytest.raises(DegmanError, match="NaN"):
        Pipeline.load(tmp_path / "nan.pt", enhance="off", device="cpu")(kitti[0])
