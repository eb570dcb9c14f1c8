"""What is installed, what it depends on, and how its parts depend on each other."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from catkin_pkg.package import parse_package
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from degman_core.messages import builders

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src"
# A module may import from its own layer and from later ones.
LAYERS = [
    "degman_ros __main__ cli",
    "bench scan evaluation",
    "training report",
    "__init__",
    "watch",
    "pipeline gate calibration blindness stream",
    "parts",
    "engines",
    "models",
    "degradations assets",
    "frames",
    "config survival results storage machine offline errors",
]
ONLY_IN = {"eval": "evaluation", "tensorrt": "tensorrt_", "ray": "workers"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer(module):
    package, part, *_ = module.split(".")
    name = package if package == "degman_ros" else part
    return next(index for index, names in enumerate(LAYERS) if name in names.split())


def test_imports_run_one_way():
    for path in SOURCE.rglob("*.py"):
        module = ".".join(path.relative_to(SOURCE).with_suffix("").parts)
        upwards = [n for n in imports(path) if n.startswith("degman_") and layer(n) < layer(module)]
        assert upwards == [], module


def test_every_library_is_declared_and_the_extras_stay_in_their_corners():
    requirements = [*map(Requirement, metadata.requires("degman_ros"))]
    providers = metadata.packages_distributions() | {
        "tensorrt": ["tensorrt-cu13"],
        "pycuda": ["pycuda"],
    }
    for path in (SOURCE / "degman_core").rglob("*.py"):
        extras = [
            "",
            *(
                extra
                for extra, corner in ONLY_IN.items()
                if corner in str(path.relative_to(SOURCE))
            ),
        ]
        allowed = {
            canonicalize_name(requirement.name)
            for requirement in requirements
            if not requirement.marker
            or any(requirement.marker.evaluate({"extra": e}) for e in extras)
        }
        used = {name.partition(".")[0] for name in imports(path)} - sys.stdlib_module_names
        for name in used - {"degman_core"}:
            assert allowed & {*map(canonicalize_name, providers[name])}, f"{path} imports {name}"


def test_package_xml_is_valid_and_names_every_ros_package_in_use():
    warnings = []
    package = parse_package(str(ROOT), warnings)
    assert (warnings, package.version) == ([], metadata.version("degman_ros"))
    files = [*(SOURCE / "degman_ros").glob("*.py"), *ROOT.glob("launch/*.py")]
    used = {name.partition(".")[0] for path in files for name in imports(path)}
    for path in (*files, Path(builders.__file__)):
        used |= {*map("".join, re.findall(r'(\w+)/msg/|package="(\w+)"', path.read_text()))}
    used -= sys.stdlib_module_names
    from_pip = {"degman_core", "degman_ros", "pydantic"}
    assert used - from_pip <= {dependency.name for dependency in package.exec_depends}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, without what git ignores."""
    folder = tmp_path_factory.mktemp("repository")
    git = ["git", "--git-dir", folder / ".git", "--work-tree", ROOT]
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    subprocess.run([*git, "add", "--all"], check=True)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run([*git, *author, "commit", "--quiet", "--message", "All"], check=True)
    return folder


def test_an_install_from_git_runs_the_demo_outside_the_checkout(repository, yolo11n, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", f"git+file://{repository}"], cwd=tmp_path, check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", wheel], check=True)
    shutil.copyfile(yolo11n, tmp_path / "yolo11n.pt")
    code = (
        "import sys; sys.modules |= dict.fromkeys(['ray', 'sklearn', 'onnxruntime', 'rclpy']);"
        "import degman_core.cli as cli; assert '/site/' in cli.__file__;"
        "sys.exit(cli.main(['demo']))"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
    lines = (tmp_path / "degman-demo/frames.jsonl").read_text().splitlines()
    frames = [*map(json.loads, lines)]
    causes = [frames[index]["cause"] for index in (30, 65, 100, 135)]
    assert causes == ["fog", "blur", "noise", "blocked"]
    assert all(frames[index]["safe"] for index in (15, 50, 85, 120, 165))
    assert "bus" in {box["name"] for box in frames[0]["detections"]}
    assert (tmp_path / "degman-demo/report.html").read_text().count('id="episode-') == 4
