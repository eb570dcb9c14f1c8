"""All metadata is here: Humble's setuptools cannot read it from pyproject.toml."""

import re
from glob import glob
from pathlib import Path

from setuptools import find_packages, setup

LINES = Path(__file__).resolve().with_name("requirements-runtime.txt").read_text().splitlines()
# Without the upper bounds, and with the OpenCV that Ultralytics wants: two would clash.
RUNTIME = [re.sub("-headless|,<.*", "", line) for line in LINES if not line.startswith("#")]

setup(
    name="degman_ros",
    version="0.3.0",
    description="Object detection that knows when its camera is degraded",
    license="AGPL-3.0-only",
    maintainer="The degman maintainers",
    python_requires=">=3.10",
    package_dir={"": "src"},
    packages=find_packages("src"),
    package_data={"degman_core": ["py.typed", "weights/*.safetensors", "report/page.*"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/degman_ros"]),
        ("share/degman_ros", ["package.xml"]),
        ("share/degman_ros/launch", glob("launch/*.launch.py")),
        ("share/degman_ros/config", glob("config/*")),
    ],
    install_requires=[
        *RUNTIME,
        "onnx",
        "pillow",
        "polars>=1.20",
        "torch>=2.5",
        "torchvision",
        "ultralytics>=8.4.190,<8.5",
    ],
    extras_require={
        "eval": [
            "imagecorruptions-imaug",
            "joblib",
            "matplotlib>=3.7",
            "scikit-learn",
            "scipy>=1.15",
            "tabulate",
        ],
        "ray": ["ray"],
        # For desktops. On a Jetson, TensorRT comes with JetPack: see docs/engines.md.
        "tensorrt": ["pycuda>=2025.1.2", "tensorrt-cu13>=10.13.2"],
    },
    entry_points={
        "console_scripts": [
            "degman = degman_core.cli:main",
            "degman_monitor = degman_ros.monitor_node:main",
            "degman_replay = degman_ros.replay_node:main",
        ]
    },
    zip_safe=False,
)
