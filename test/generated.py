"""Stand-ins for the assets that cannot be redistributed, made from Ultralytics' sample picture."""

import re

import cv2
import numpy as np

from degman_core.assets import street_picture
from footage import noisy, write_video

_CALIBRATION = """\
S_rect_02: 1242 375
P_rect_02: 721.5 0 609.6 44.9 0 721.5 172.9 0.2 0 0 1 0.003
"""


def drive(size, count, rate):
    """A steady pan along the street picture and its mirror image, with a sensor's noise."""
    picture, (width, height) = street_picture(), size
    for index in range(count):
        zoom = height / 700 * (1 + 0.08 * np.sin(index / rate))
        shift = (-0.3 * height * index / rate, height / 2 - 580 * zoom)
        matrix = np.column_stack([np.eye(2) * zoom, shift])
        view = cv2.warpAffine(picture, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)
        yield noisy(view, 1.5, index)


def write_images(folder, images, suffix=".png"):
    folder.mkdir(parents=True)
    for index, image in enumerate(images):
        cv2.imwrite(str(folder / f"{index:010}{suffix}"), image)
    return folder


def write_kitti(folder):
    camera = folder / "2011_09_26/2011_09_26_drive_0005_sync/image_02"
    write_images(camera / "data", drive((1242, 375), 12, 10))
    times = np.datetime64("2011-09-26T13:04:32.345808896") + np.arange(12) * 103_000_000
    (camera / "timestamps.txt").write_text("".join(f"{t}\n".replace("T", " ") for t in times))
    (folder / "2011_09_26/calib_cam_to_cam.txt").write_text(_CALIBRATION)


def write_kitti_tracks(folder):
    write_images(folder, drive((1242, 375), 77, 10), ".jpg")


def write_bdd(folder):
    write_images(folder, drive((1280, 720), 57, 1.3), ".jpg")


def write_highway(path):
    write_video(path, drive((960, 540), 221, 25), 25, preset="ultrafast", crf="18")


def write_detector(path):
    """YOLO11n with random weights. Its few boxes mean nothing, but follow from the picture."""
    import torch
    from ultralytics.nn.tasks import DetectionModel
    from ultralytics.utils import ROOT, YAML

    from degman_core.models.detector import normalise

    torch.manual_seed(0)
    model = DetectionModel("yolo11n.yaml", verbose=False).train()
    model.names = YAML.load(ROOT / "cfg/datasets/coco.yaml")["names"]
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            # A small gain keeps rounding errors from growing layer by layer.
            torch.nn.init.constant_(module.weight, 0.3)
    views = normalise(torch.from_numpy(np.stack([*drive((640, 384), 4, 0.3)])))
    last = {n: p for n, p in model.named_parameters() if re.search(r"cv3\.\d\.2\.", n)}
    with torch.no_grad():
        for name, parameter in last.items():
            parameter *= 10 if name.endswith("weight") else 0
        model(views)
        scores = model.eval()(views)[0][:, 4:].amax(1).logit(1e-6)
        # So that some anchors of every frame pass a confidence of 0.25.
        bias = np.log(0.25 / 0.75) - float(scores.flatten().topk(150 * len(views)).values[-1])
        for name, parameter in last.items():
            parameter += bias * name.endswith("bias")
    torch.save({"model": model, "train_args": {"imgsz": 640, "task": "detect"}}, path)
