"""Ultralytics as its own users set it up: the checkpoint, or one of its exports."""

import json
import shutil
import tempfile
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import cv2
import torch
from ultralytics import YOLO

from degman_core.export.int8_frames import calibration_pictures
from degman_core.runtime import cache
from degman_core.storage import digest, fingerprint

_LIBRARIES = ("ultralytics", "openvino", "tensorrt", "tensorrt-cu12", "tensorrt-cu13")


def load_model(detector: Path, export: dict[str, Any] | None, int8_data: str) -> Any:
    if export is None:
        return YOLO(detector)
    data = Path(int8_data).expanduser() if export.get("quantize") == 8 else None
    folder = cache.entry_folder(
        "rivals",
        digest(detector.read_bytes()),
        export,
        data and fingerprint(data),
        *(library.version for name in _LIBRARIES for library in metadata.distributions(name=name)),
        export["device"] != "cpu" and torch.cuda.get_device_name(export["device"]),
    )
    # Ultralytics tells its formats by these endings.
    if export["format"] == "openvino":
        folder = folder.with_name(f"{folder.name}_openvino_model")
    folder = cache.ensure(folder, partial(_export, detector, export, data))
    return YOLO(next(folder.glob("*.engine"), folder), task="detect")


def _export(detector: Path, options: dict[str, Any], data: Path | None, folder: Path) -> None:
    # On copies: Ultralytics writes beside the weights, and rewrites images that it dislikes.
    with tempfile.TemporaryDirectory() as scratch:
        model = YOLO(shutil.copyfile(detector, Path(scratch, "model.pt")))
        if data is not None:
            options = options | {"data": _dataset(data, Path(scratch), model.names, options)}
        exported = Path(model.export(**options))
        for path in exported.iterdir() if exported.is_dir() else [exported]:
            shutil.copy(path, folder)


def _dataset(data: Path, folder: Path, names: dict[int, str], options: dict[str, Any]) -> str:
    (folder / "images").mkdir()
    for index, picture in enumerate(calibration_pictures(data, max(options["imgsz"]))):
        cv2.imwrite(str(folder / "images" / f"{index}.png"), picture)
    description = {
        "path": str(folder),
        "train": "images",
        "val": "images",
        "names": [*names.values()],
    }
    (folder / "data.yaml").write_text(json.dumps(description), "utf-8")
    return str(folder / "data.yaml")
