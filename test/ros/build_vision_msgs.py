"""Generates vision_msgs and the other packages that PyPI lacks, into the running virtualenv."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from degman_core.messages.definitions import DEFINITIONS

# Inputs that the node reads where they are installed.
INPUTS = {
    "ffmpeg_image_transport_msgs": {
        "FFMPEGPacket": "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\n"
        "uint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data"
    },
    "foxglove_msgs": {
        "CompressedVideo": "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\n"
        "string format"
    },
}
PACKAGE = """<package format="3">
<name>{name}</name><version>1.0.0</version><description>For tests.</description>
<maintainer email="maintainers@degman.invalid">degman</maintainer><license>AGPL-3.0-only</license>
<member_of_group>rosidl_interface_packages</member_of_group>
<export><build_type>ament_cmake</build_type></export></package>"""
CMAKE = """cmake_minimum_required(VERSION 3.20)
project({name})
foreach(package ament_cmake rosidl_default_generators {needs})
  find_package(${{package}} REQUIRED)
endforeach()
file(GLOB messages RELATIVE ${{CMAKE_SOURCE_DIR}} msg/*.msg)
rosidl_generate_interfaces({name} ${{messages}} DEPENDENCIES {needs})
ament_package()"""

prefix = Path(sys.prefix)
# The wheels name a Python library on the machine that built them.
for export in prefix.glob("share/*/cmake/*generator_pyExport.cmake"):
    export.write_text(re.sub(r'"/opt/python/[^"]*"', '""', export.read_text()))


def generate(package, messages, source):
    needs = " ".join(sorted({*re.findall(r"(\w+)/", " ".join(messages.values()))}))
    (source / "msg").mkdir()
    (source / "package.xml").write_text(PACKAGE.format(name=package))
    (source / "CMakeLists.txt").write_text(CMAKE.format(name=package, needs=needs))
    for name, fields in messages.items():
        (source / f"msg/{name}.msg").write_text(fields + "\n")
    paths = {"AMENT_PREFIX_PATH": sys.prefix, "CMAKE_PREFIX_PATH": sys.prefix}
    paths["PATH"] = f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"
    options = [f"-DCMAKE_INSTALL_PREFIX={prefix}", f"-DPython3_EXECUTABLE={sys.executable}"]
    for step in (
        ["-S", source, "-B", source / "build", *options],
        ["--build", source / "build", "-j2", "--target", "install"],
    ):
        subprocess.run(
            ["cmake", *step], env=os.environ | paths, check=True, stdout=subprocess.DEVNULL
        )


for package, messages in (DEFINITIONS | INPUTS).items():
    with tempfile.TemporaryDirectory() as folder:
        generate(package, messages, Path(folder))
