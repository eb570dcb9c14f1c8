"""Generates vision_msgs, which PyPI lacks, from its wire format into the running virtualenv."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from degman_core.messages.bags import VISION_MSGS

PACKAGE = """<package format="3">
<name>vision_msgs</name><version>4.1.0</version><description>For tests.</description>
<maintainer email="maintainers@degman.invalid">degman</maintainer><license>AGPL-3.0-only</license>
<member_of_group>rosidl_interface_packages</member_of_group>
<export><build_type>ament_cmake</build_type></export></package>"""
CMAKE = """cmake_minimum_required(VERSION 3.20)
project(vision_msgs)
foreach(package ament_cmake rosidl_default_generators std_msgs geometry_msgs)
  find_package(${package} REQUIRED)
endforeach()
file(GLOB messages RELATIVE ${CMAKE_SOURCE_DIR} msg/*.msg)
rosidl_generate_interfaces(vision_msgs ${messages} DEPENDENCIES std_msgs geometry_msgs)
ament_package()"""

prefix = Path(sys.prefix)
# The wheels name a Python library on the machine that built them.
for export in prefix.glob("share/*/cmake/*generator_pyExport.cmake"):
    export.write_text(re.sub(r'"/opt/python/[^"]*"', '""', export.read_text()))

with tempfile.TemporaryDirectory() as folder:
    source, build = Path(folder), Path(folder) / "build"
    (source / "msg").mkdir()
    (source / "package.xml").write_text(PACKAGE)
    (source / "CMakeLists.txt").write_text(CMAKE)
    for name, fields in VISION_MSGS.items():
        (source / f"msg/{name}.msg").write_text(fields + "\n")
    paths = {"AMENT_PREFIX_PATH": sys.prefix, "CMAKE_PREFIX_PATH": sys.prefix}
    paths["PATH"] = f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"
    options = [f"-DCMAKE_INSTALL_PREFIX={prefix}", f"-DPython3_EXECUTABLE={sys.executable}"]
    for step in (
        ["-S", source, "-B", build, *options],
        ["--build", build, "-j2", "--target", "install"],
    ):
        subprocess.run(
            ["cmake", *step], env=os.environ | paths, check=True, stdout=subprocess.DEVNULL
        )
