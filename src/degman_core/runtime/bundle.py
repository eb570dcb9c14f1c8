"""A model's graphs and references in one folder, which runs with neither torch nor Ultralytics."""

import shutil
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from pydantic import BaseModel, ValidationError

from degman_core.errors import DegmanError, EngineError
from degman_core.models.weights import WeightFile
from degman_core.runtime.graph_cache import ExportedGraph
from degman_core.runtime.spec import ModelFiles
from degman_core.storage import digest, fingerprint

FORMAT_VERSION = 1
FOLDER, _INDEX = "bundle", "bundle.json"


class _Index(BaseModel):
    format_version: int = FORMAT_VERSION
    detector: str = ""
    imgsz: int = 0
    # A digest of each file.
    files: dict[str, str] = {}


def locate_bundle(detector: str) -> Path | None:
    """The bundle that this setting names, by its own folder or the one above."""
    path = Path(detector).expanduser()
    if not path.is_dir():
        return None
    if found := next((f for f in (path / FOLDER, path) if (f / _INDEX).is_file()), None):
        return found
    raise DegmanError(f"the detector {path} is a folder, but holds no bundle from `degman build`")


def write_bundle(
    folder: Path, files: ModelFiles, graphs: Mapping[tuple[str, bool], ExportedGraph]
) -> None:
    """`graphs` are by precision, and by whether they are a CPU's."""
    for (precision, on_cpu), graph in graphs.items():
        target = folder / _name(precision, on_cpu)
        shutil.copytree(graph.folder, target, ignore=shutil.ignore_patterns(".*"))
    spec = graph.spec
    # The graph counts the monitors that were on offer, so all of them come along.
    for index, monitor in enumerate(files.monitors):
        monitor.save(folder / f"monitor-{index}.safetensors")
    if spec.enhancer and files.enhancer:
        files.enhancer.save(folder / "enhancer.safetensors")
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    digests = {str(path.relative_to(folder)): digest(path.read_bytes()) for path in paths}
    name = files.detector.name if files.detector else "none"
    text = _Index(detector=name, imgsz=spec.size, files=digests).model_dump_json(indent=1)
    (folder / _INDEX).write_text(text, "utf-8")


def read_bundle(folder: Path) -> ModelFiles:
    index = _checked(folder, fingerprint(folder))
    monitors = sorted(name for name in index.files if name.startswith("monitor-"))
    enhancer = None
    if "enhancer.safetensors" in index.files:
        enhancer = WeightFile.load(folder / "enhancer.safetensors", "enhancer")
    loaded = tuple(WeightFile.load(folder / name, "monitor") for name in monitors)
    return ModelFiles(None, loaded, enhancer, index.imgsz, folder)


def graph_in(folder: Path, precision: str, on_cpu: bool) -> ExportedGraph:
    if not (path := folder / _name(precision, on_cpu)).is_dir():
        raise EngineError(
            f"the bundle {folder} has no {precision} graph; give `degman build` that --precision"
        )
    return ExportedGraph(path)


def _name(precision: str, on_cpu: bool) -> str:
    return f"{'cpu' if on_cpu else 'gpu'}-{precision}"


@lru_cache(4)
def _checked(folder: Path, state: str) -> _Index:
    try:
        index = _Index.model_validate_json((folder / _INDEX).read_bytes())
        if index.format_version > FORMAT_VERSION:
            raise DegmanError(
                f"the bundle {folder} has format version {index.format_version}; upgrade degman"
            )
        changed = [n for n, sum in index.files.items() if digest((folder / n).read_bytes()) != sum]
    except (OSError, ValidationError) as error:
        problem = error if isinstance(error, OSError) else f"{_INDEX} does not parse"
        raise DegmanError(f"the bundle {folder} is damaged: {problem}") from error
    if changed or not index.files:
        raise DegmanError(f"the bundle {folder} is damaged: {[*changed, _INDEX][0]} has changed")
    return index
