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


class _Version(BaseModel):
    """All that every format has in common."""

    format_version: int


class _Index(_Version):
    detector: str
    imgsz: int
    # A digest of each file.
    files: dict[str, str]
    # Of the above.
    checksum: str = ""

    def sealed(self) -> "_Index":
        checksum = digest(self.model_dump_json(exclude={"checksum"}))
        return self.model_copy(update={"checksum": checksum})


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
    listed = _Index(format_version=FORMAT_VERSION, detector=name, imgsz=spec.size, files=digests)
    (folder / _INDEX).write_text(listed.sealed().model_dump_json(indent=1), "utf-8")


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
    """`state` is for the cache of calls: a changed folder is checked again."""
    try:
        text = (folder / _INDEX).read_bytes()
        if (version := _Version.model_validate_json(text).format_version) != FORMAT_VERSION:
            raise DegmanError(
                f"the bundle {folder} has format version {version}, and this degman reads "
                f"{FORMAT_VERSION}; use the same degman as built it, or build it again"
            )
        index = _Index.model_validate_json(text)
        if index != index.sealed():
            raise _damaged(folder, f"{_INDEX} has changed")
        for name, expected in index.files.items():
            if digest((folder / name).read_bytes()) != expected:
                raise _damaged(folder, f"{name} has changed")
    except FileNotFoundError as error:
        raise _damaged(folder, f"{error.filename} is missing") from error
    except OSError as error:
        raise DegmanError(f"cannot read the bundle {folder}: {error}") from error
    except ValidationError as error:
        raise _damaged(folder, f"{_INDEX} does not parse") from error
    return index


def _damaged(folder: Path, problem: str) -> DegmanError:
    return DegmanError(f"the bundle {folder} is damaged: {problem}. Copy or build it again")
