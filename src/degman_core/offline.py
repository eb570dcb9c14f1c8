"""Keeps degman's libraries from sending telemetry or installing packages."""

import os
import sys


def silence_libraries() -> None:
    """Must run before Ultralytics, OpenVINO or NNCF is first imported."""
    # Offline mode ends Ultralytics' analytics and DNS probe. Asked-for weights still download.
    os.environ.setdefault("YOLO_OFFLINE", "true")
    os.environ.setdefault("YOLO_AUTOINSTALL", "false")
    # `import openvino` alone sends an event. It uses a stub when this import fails.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
