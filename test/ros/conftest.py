import os

import pytest

# Humble checks the type of every message field; Jazzy only when asked.
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"


@pytest.fixture(scope="module")
def start(tmp_path_factory, detector, loaded, monitor_alone):
    """Starts a node. The two pipelines have filled the engine cache for it."""
    from ros.rig import Rig

    def start(command=None, config=None, names=None, **parameters):
        parameters = {"detector": detector, "precision": "fp32", "recovery": 0.3} | parameters
        return Rig(tmp_path_factory.mktemp("rig"), parameters, command, config=config, names=names)

    return start
