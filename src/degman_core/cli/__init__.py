"""The `degman` command. A command's module is imported only when it runs."""

import importlib.metadata
import logging
import os
import re
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, CycloptsPanel
from pydantic import ValidationError

from degman_core.errors import DegmanError
from degman_core.signals import exit_on_signals
from degman_core.storage import as_text

_COMMANDS = {
    "demo": (
        "demo:demo",
        "Run on a generated clip in which fog, blur, noise and dirt come and go.",
    ),
    "run": ("run:run", "Detect, score and gate a recording."),
    "scan": ("scan:scan", "Find which cameras of a fleet need cleaning or repair."),
    "calibrate": ("calibrate:calibrate", "Fit the monitor to one healthy camera."),
    "convert": ("convert:convert", "Turn any source into an MCAP bag."),
    "build": ("build:build", "Build and check engines, and write a bundle and ONNX files."),
    "bench": ("bench:bench", "Time frame-to-result beside Ultralytics."),
    "train": ("train:app", "Train a monitor or an enhancer."),
    "eval": ("evaluate:app", "Measure the monitor or the enhancer."),
}
_NOT_IN_THE_SMALL_INSTALL = ("torch", "torchvision", "ultralytics", "polars", "PIL", "onnx")


def _explain(error: CycloptsError) -> object:
    """Without pydantic's types and links."""
    if not isinstance(cause := error.__cause__, ValidationError):
        return CycloptsPanel(error)
    problems = ((*problem["loc"][:1], problem["msg"]) for problem in cause.errors())
    return CycloptsPanel("\n".join(": ".join(map(str, problem)) for problem in problems))


app = App(
    "degman",
    "Object detection that knows when its camera is degraded.",
    version=lambda: importlib.metadata.version("degman_ros"),
    result_action="return_value",
    error_formatter=_explain,
)
for _name, (_place, _help) in _COMMANDS.items():
    app.command(f"{__name__}.{_place}", name=_name, help=_help)


def main(arguments: Sequence[str] | None = None) -> int:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("degman_core").setLevel(logging.INFO)
    try:
        with exit_on_signals():
            app([*map(_expand_home, sys.argv[1:] if arguments is None else arguments)])
    except (DegmanError, OSError) as error:
        return _fail(str(error))
    except ImportError as error:
        missing = error.name or getattr(error.__cause__, "name", None)
        if missing not in _NOT_IN_THE_SMALL_INSTALL:
            raise
        return _fail(f"this needs {missing}, which comes with the full install: pip install .")
    return 0


def _fail(message: str) -> int:
    print(f"degman: {as_text(message)}", file=sys.stderr)
    return 1


def _expand_home(word: str) -> str:
    """A shell leaves ~ as it is in quotes, and after the = of an option."""
    return re.sub(
        r"^(--[\w-]+=)?(~[^/]*)",
        lambda found: (found[1] or "") + os.path.expanduser(found[2]),  # noqa: PTH111
        word,
    )
