"""Finds all that the TensorRT double offers in NVIDIA's real Python bindings."""

import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from runtime import nvidia_double

# `make test` installs them here: both are the package `tensorrt_bindings`.
BINDINGS = Path(sys.prefix, "tensorrt-bindings")
LOOK_UP = """
import functools, json, sys
import tensorrt_bindings as trt

found = {}
for name in sys.argv[1:]:
    member = functools.reduce(getattr, name.split("."), trt)
    found[name] = member.__doc__
print(json.dumps([trt.__version__, found]))
"""


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def hollow_libraries(extension, folder):
    """The bindings load, and can be inspected, beside empty libraries of the names they link."""
    symbols = output_of("nm", "--dynamic", "--undefined-only", extension)
    own = re.findall(
        r" U (\w*(?:nvinfer|Infer|Onnx|ONNX|Plugin|Logger)\w*)$", symbols, re.MULTILINE
    )
    source = "".join(f"void {name}(void) {{}}\n" for name in own)
    for library in re.findall(r"\[(libnv.*)\]", output_of("readelf", "--dynamic", extension)):
        output_of("gcc", "-shared", "-fPIC", "-xc", "-", "-o", folder / library, input=source)


def members(owner, prefix=""):
    names = getattr(owner, "__members__", None) or vars(owner)
    for name in names:
        member = getattr(owner, name)
        if not name.startswith("_") or (name == "__init__" and prefix[:-1] in CONSTRUCTED):
            yield prefix + name, member
            if inspect.isclass(member):
                yield from members(member, f"{prefix}{name}.")


CONSTRUCTED = {"Builder", "OnnxParser", "Runtime"}


@pytest.mark.parametrize("major", ["10", "11"])
def test_every_name_and_argument_count_is_in_the_real_bindings(major, tmp_path):
    hollow_libraries(BINDINGS / major / "tensorrt_bindings/tensorrt.so", tmp_path)
    ours = dict(members(nvidia_double.tensorrt(f"{major}.3")))
    paths = {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(BINDINGS / major)}
    version, real = json.loads(
        output_of(sys.executable, "-c", LOOK_UP, *ours, env=os.environ | paths)
    )
    assert version.startswith(major)
    assert len(real) > 35
    for name, member in ours.items():
        if inspect.isfunction(member) and "." in name:
            wanted = len(inspect.signature(member).parameters)
            overloads = re.findall(
                rf"{member.__name__}\((self.*)\) ->", re.sub("<.*?>", "", real[name])
            )
            counts = [(len(re.findall(r"\w+: ", text)), text.count(" = ")) for text in overloads]
            assert any(most - optional <= wanted <= most for most, optional in counts), real[name]
