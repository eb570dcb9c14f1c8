"""What is installed, what it depends on, and how its parts depend on each other."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import pytest
from catkin_pkg.package import parse_package
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from degman_core.cli import main
from degman_core.messages import builders

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src"
# A module may import from its own layer and from later ones.
LAYERS = [
    "degman_ros __main__ cli",
    "benchmark scan evaluation",
    "training report messages",
    "__init__",
    "watch vehicle",
    "camera",
    "perception",
    "runtime export",
    "models",
    "degradations assets",
    "frames",
    "config survival results storage machine manifold offline errors signals",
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
    optional = {
        "autoware_perception_msgs",
        "tier4_perception_msgs",
        "ffmpeg_image_transport_msgs",
        "foxglove_msgs",
    }
    assert used - from_pip - optional <= {dependency.name for dependency in package.exec_depends}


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


def pip(*arguments, python=sys.executable):
    subprocess.run([python, "-m", "pip", "--quiet", *arguments], check=True)


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", "--no-deps", "--wheel-dir", folder, f"git+file://{repository}")
    return next(folder.glob("*.whl"))


def test_an_install_from_git_runs_the_demo_outside_the_checkout(wheel, yolo11n, tmp_path):
    pip("install", "--no-deps", "--target", tmp_path / "site", wheel)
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
    assert causes[:3] == ["fog", "blur", "noise"]
    assert frames[135]["fault"] == "soiled"
    assert all(frames[index]["safe"] for index in (15, 50, 85, 119, 169))
    assert "bus" in {box["name"] for box in frames[0]["detections"]}
    assert (tmp_path / "degman-demo/report.html").read_text().count('id="episode-') == 4


@pytest.fixture(scope="module")
def small(wheel, tmp_path_factory):
    """The Python of a fresh virtualenv, set up as docs/engines.md says."""
    folder = tmp_path_factory.mktemp("small")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    python = folder / "bin/python"
    pip("install", "--no-compile", "-r", ROOT / "requirements-runtime.txt", python=python)
    pip("install", "--no-deps", wheel, python=python)
    yield python
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def bundle(detector, tmp_path_factory):
    out = tmp_path_factory.mktemp("bundle")
    assert main(["build", "--no-engine", "--detector", str(detector), "--out", str(out)]) == 0
    return out


def test_the_small_install_builds_and_runs_a_bundle(
    small, bundle, loaded, kitti_folder, kitti, tmp_path, monkeypatch
):
    monkeypatch.setenv("DEGMAN_CACHE", str(tmp_path / "empty"))
    options = ["--detector", bundle, "--precision", "fp32", "--out", tmp_path, "--video", "--bag"]
    subprocess.run([small.with_name("degman"), "run", kitti_folder, *options], check=True)
    frames = [*map(json.loads, (tmp_path / "frames.jsonl").read_text().splitlines())]
    expected = loaded(kitti[0])
    assert len(frames) == len(kitti)
    assert frames[0]["s_deg"] == pytest.approx(expected.s_deg, abs=1e-3)
    assert len(frames[0]["detections"]) == len(expected.detections) > 0
    files = [path for path in small.parents[1].rglob("*") if not path.is_symlink()]
    assert not {"torch", "ultralytics"} & {
        path.name for path in files if path.parent.name == "site-packages"
    }
    assert sum(path.stat().st_size for path in files) < 600e6


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["run", "{footage}"], "degman build"),
        (["run", "{footage}", "--detector", "{detector}"], "degman build"),
        (["run", "{footage}", "--detector", "none"], "degman build"),
        (["train", "monitor", "{footage}"], "full install"),
    ],
)
def test_the_small_install_says_what_it_lacks(
    small, arguments, remedy, detector, kitti_folder, tmp_path
):
    words = [word.format(footage=kitti_folder, detector=detector) for word in arguments]
    ran = subprocess.run(
        [small.with_name("degman"), *words], cwd=tmp_path, capture_output=True, text=True
    )
    assert (ran.returncode, len(ran.stderr.splitlines())) == (1, 1), ran.stderr
    assert remedy in ran.stderr


def test_the_node_runs_in_the_small_install(small, bundle, kitti, tmp_path, monkeypatch):
    from ros.rig import Rig, wait_for

    # As a sourced ROS 2 would, this adds its packages and no others.
    site, ros = Path(sysconfig.get_path("purelib")), tmp_path / "ros"
    ros.mkdir()
    for path in site.iterdir():
        if re.fullmatch(r"(rosidl|rcl|rmw|rpy|ament)\w*|\w+_(msgs|srvs|interfaces)", path.name):
            (ros / path.name).symlink_to(path)
    monkeypatch.setenv("PYTHONPATH", str(ros))
    with Rig(tmp_path, {"detector": bundle}, [small.with_name("degman_monitor")]) as rig:
        rig.camera(kitti)
        heard = rig.heard["degman/camera/detections"]
        wait_for(lambda: heard or rig.process.poll() is not None, 120, "detections")
        assert heard[0][1].detections
        assert "torch" not in Path(f"/proc/{rig.process.pid}/maps").read_text()
