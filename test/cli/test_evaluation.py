import json
import re
import shutil

import cv2
import numpy as np
import pytest
from ultralytics import YOLO

from degman_core.cli import main
from degman_core.evaluation.datasets import load_dataset
from degman_core.evaluation.statistics import auroc, table
from degman_core.frames.files import list_images


def degman(*arguments):
    return main([str(argument) for argument in arguments])


def row(report, *start):
    cells = ([cell.strip() for cell in line.split("|")[1:-1]] for line in report.splitlines())
    return next(found[len(start) :] for found in cells if tuple(found[: len(start)]) == start)


@pytest.fixture(scope="module")
def dataset(data, tmp_path_factory):
    root = tmp_path_factory.mktemp("dataset")
    for folder in ("images", "labels"):
        (root / folder / "val").mkdir(parents=True)
    for path in list_images(data / "coco/images/train")[:19]:
        shutil.copyfile(path, root / "images/val" / path.name)
        shutil.copyfile(
            data / f"coco/labels/train/{path.stem}.txt", root / f"labels/val/{path.stem}.txt"
        )
    (root / "data.yaml").write_text(
        (data / "coco/data.yaml").read_text().replace("images/train", "images/val")
    )
    return root


def test_auroc_and_tables():
    assert auroc(np.array([1, 2, 3, 4, 2.5, 4]), np.arange(6) > 3) == 100 * (2 + 3.5) / 8
    assert r"a\|\<b>" in table(["name"], [["a|<b>"]])


def test_the_monitor_protocol(dataset, data, yolo11n, tmp_path):
    clean, fog = dataset / "images/val", data / "dawn_snow"
    assert (
        degman(
            "eval",
            "monitor",
            clean,
            "--adverse",
            fog,
            "--rounds",
            1,
            "--detector",
            yolo11n,
            "--out",
            tmp_path,
        )
        == 0
    )
    report = (tmp_path / "monitor.md").read_text()
    ours, rules = (
        [float(cell.split()[0]) for cell in row(report, str(clean), name)]
        for name in ("S_deg", "Block rules")
    )
    assert min(ours) >= 80
    assert np.mean(ours) > np.mean(rules)
    assert row(report, "black", "blank")[0].startswith("2 of 2")
    assert len(row(report, "elastic_transform")) == 6
    assert cv2.imread(str(tmp_path / "manifold.png")).std() > 10


def test_the_map_is_scored_against_masks_as_they_are_saved(kitti, tmp_path, capsys):
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    for number, (suffix, value) in enumerate([("png", 1), ("jpg", 255), ("png", (0, 0, 200))]):
        mask = np.zeros_like(kitti[0])
        cv2.circle(mask, (300 + 300 * number, 190), 170, np.resize(value, 3).tolist(), -1)
        muddy = np.where(mask.any(2, keepdims=True), np.uint8([20, 30, 45]), kitti[number])
        cv2.imwrite(str(tmp_path / f"images/{number}.png"), muddy)
        cv2.imwrite(str(tmp_path / f"masks/{number}.{suffix}"), mask[::2, ::2])
    words = (
        "eval",
        "monitor",
        tmp_path / "images",
        "--detector",
        "none",
        "--out",
        tmp_path / "out",
    )
    assert degman(*words, "--masks", tmp_path / "masks") == 0
    report = (tmp_path / "out/monitor.md").read_text()
    assert float(re.search(r"IoU (\S+)", report)[1]) > 0.75
    assert row(report, "10% or more")[0].startswith("3 of 3")
    (tmp_path / "others").mkdir()
    cv2.imwrite(str(tmp_path / "others/else.png"), mask)
    assert degman(*words, "--masks", tmp_path / "others") != 0
    assert "has the name of one of the images" in capsys.readouterr().err


def test_detector_accuracy_agrees_with_ultralytics_in_both_formats(dataset, yolo11n, tmp_path):
    conditions = ("--condition", "clean", "--condition", "gaussian_noise:3")
    assert (
        degman("eval", "detector", dataset, *conditions, "--detector", yolo11n, "--out", tmp_path)
        == 0
    )
    report = (tmp_path / "detector.md").read_text()
    theirs = YOLO(yolo11n).val(
        data=dataset / "data.yaml", conf=0.01, batch=1, plots=False, project=tmp_path, workers=0
    )
    assert float(row(report, "clean", "plain")[0]) == pytest.approx(100 * theirs.box.map50, abs=4)
    assert float(row(report, "gaussian_noise:3", "enhance=auto")[1].split()[0]) > 5

    examples, names = load_dataset(dataset, "val", None)
    coco = {
        "images": [],
        "annotations": [],
        "categories": [{"id": k + 7, "name": v} for k, v in names.items()],
    }
    for number, (path, boxes) in enumerate(examples):
        coco["images"].append({"id": number, "file_name": path.name, "width": 100, "height": 200})
        for kind, x, y, right, bottom in (boxes * [1, 100, 200, 100, 200]).tolist():
            coco["annotations"].append(
                {
                    "image_id": number,
                    "category_id": int(kind) + 7,
                    "bbox": [x, y, right - x, bottom - y],
                }
            )
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    assert (
        degman(
            "eval",
            "detector",
            tmp_path / "coco.json",
            "--images",
            dataset / "images/val",
            "--detector",
            yolo11n,
            "--out",
            tmp_path,
        )
        == 0
    )
    assert row((tmp_path / "detector.md").read_text(), "clean", "plain") == row(
        report, "clean", "plain"
    )


def test_gram_matrices_cluster_where_raw_features_do_not(dataset, yolo11n, tmp_path, capsys):
    assert (
        degman("eval", "prior", dataset / "images/val", "--detector", yolo11n, "--out", tmp_path)
        == 0
    )
    raw, gram = map(int, re.findall(r"(\d+)% of views", capsys.readouterr().out))
    assert gram > raw + 10
