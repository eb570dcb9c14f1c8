"""Exported graphs on disk, so that a warm start needs neither torch nor Ultralytics."""

import importlib.metadata
import logging
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ValidationError
from safetensors.numpy import load_file, save_file

from degman_core.engines.spec import GraphSpec, Outputs, Parts
from degman_core.errors import DegmanError
from degman_core.storage import cache_folder, digest, replacing

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parent.parent
_REFERENCE = "reference.safetensors"


class _Manifest(BaseModel):
    spec: GraphSpec
    checksums: dict[str, str]


@dataclass(frozen=True)
class ExportedGraph:
    folder: Path
    spec: GraphSpec

    def onnx(self, enhanced: bool) -> Path:
        return self.folder / ("enhanced.onnx" if enhanced else "plain.onnx")

    def reference(self) -> Outputs:
        return load_file(self.folder / _REFERENCE)


def exported_graph(parts: Parts) -> ExportedGraph:
    """The cached export of these parts, made now if it is missing or damaged."""
    folder = cache_folder() / "graphs" / _key(parts)
    # An intact entry takes no lock, so a read-only cache works.
    if found := _intact(folder):
        return found
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            return _intact(folder) or _export(parts, folder)
    except OSError as error:
        raise DegmanError(
            f"cannot write the engine cache (set DEGMAN_CACHE to move it): {error}"
        ) from error


def _key(parts: Parts) -> str:
    code = sorted([*_PACKAGE.glob("models/*.py"), *_PACKAGE.glob("engines/*.py")])
    return digest(
        parts.detector.read_bytes() if parts.detector else "none",
        *(weights.identity if weights else "none" for weights in (*parts.monitors, parts.enhancer)),
        *(importlib.metadata.version(library) for library in ("torch", "ultralytics")),
        *(path.read_bytes() for path in code),
    )


def _intact(folder: Path) -> ExportedGraph | None:
    try:
        manifest = _Manifest.model_validate_json((folder / "manifest.json").read_bytes())
        whole = all(
            digest((folder / name).read_bytes()) == value
            for name, value in manifest.checksums.items()
        )
    except (OSError, ValidationError):
        return None
    return ExportedGraph(folder, manifest.spec) if whole else None


def _export(parts: Parts, folder: Path) -> ExportedGraph:
    logger.info("Exporting the model, once, to %s", folder)
    from degman_core.engines.export import export_onnx
    from degman_core.engines.graph import assemble
    from degman_core.engines.torch_backend import TorchEngine

    graph = assemble(parts)
    exported = ExportedGraph(folder, graph.spec)
    for enhanced in graph.spec.variants:
        with replacing(exported.onnx(enhanced)) as scratch:
            export_onnx(graph if enhanced else graph.plain(), scratch)
    with replacing(folder / _REFERENCE) as scratch:
        reference = TorchEngine(graph, "cpu").reference()
        save_file({name: value.copy() for name, value in reference.items()}, scratch)
    files = [folder / _REFERENCE, *map(exported.onnx, graph.spec.variants)]
    checksums = {path.name: digest(path.read_bytes()) for path in files}
    # The manifest comes last: an entry without one does not count.
    with replacing(folder / "manifest.json") as scratch:
        scratch.write_text(
            _Manifest(spec=graph.spec, checksums=checksums).model_dump_json(), "utf-8"
        )
    return exported
