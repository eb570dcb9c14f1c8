"""Object detection that knows when its camera is degraded."""

from degman_core.offline import silence_libraries

silence_libraries()

from degman_core.camera.gate import Gate  # noqa: E402
from degman_core.errors import DegmanError  # noqa: E402
from degman_core.perception.calibration import Calibration  # noqa: E402
from degman_core.perception.pipeline import Pipeline  # noqa: E402
from degman_core.results import Detections, Fault, Level, Result, State  # noqa: E402

__all__ = [
    "Calibration",
    "DegmanError",
    "Detections",
    "Fault",
    "Gate",
    "Level",
    "Pipeline",
    "Result",
    "State",
]
