"""Weight files: safetensors that describe themselves. Reading one needs no torch."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from degman_core.errors import DegmanError
from degman_core.storage import atomic_write, digest

FORMAT_VERSION = 2
SHIPPED = Path(__file__).parent.parent / "weights"
SHARED_MONITOR = SHIPPED / "monitor-yolo11n.safetensors"
AUXILIARY_MONITOR = SHIPPED / "monitor-auxiliary.safetensors"
SHIPPED_ENHANCER = SHIPPED / "enhancer-yolo11n.safetensors"


@dataclass(frozen=True)
class WeightFile:
    """`kind` is "monitor" or "enhancer"; `about` holds the architecture and how it was trained."""

    kind: str
    about: dict[str, Any]
    tensors: dict[str, NDArray[Any]]

    @classmethod
    def load(cls, path: Path, kind: str) -> "WeightFile":
        try:
            with safe_open(path.expanduser(), "numpy") as file:
                about = json.loads((file.metadata() or {})["degman"])
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            version, found = about.pop("format_version"), about.pop("kind")
        except OSError as error:
            raise DegmanError(f"cannot read the {kind} weights {path}: {error}") from error
        except (SafetensorError, KeyError, ValueError) as error:
            raise DegmanError(f"{path} is damaged or is not a degman weight file") from error
        if version > FORMAT_VERSION:
            raise DegmanError(f"{path} has format version {version}; upgrade degman to read it")
        if found != kind:
            raise DegmanError(f"{path} holds {found} weights, not {kind} weights")
        if version == 1 and "caution" in tensors:
            tensors["logit_penalty"] = tensors.pop("caution")
        return cls(kind, about, tensors)

    def save(self, path: Path) -> None:
        about = {"format_version": FORMAT_VERSION, "kind": self.kind, **self.about}
        with atomic_write(path) as scratch:
            save_file(self.tensors, scratch, {"degman": json.dumps(about)})
            scratch.chmod(0o644)

    @cached_property
    def identity(self) -> str:
        """Equal for files with equal tensors, whatever they are called."""
        return digest(*(self.tensors[name].tobytes() for name in sorted(self.tensors)))
