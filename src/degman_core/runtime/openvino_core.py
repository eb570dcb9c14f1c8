"""The process's one OpenVINO core, which is never dropped.

Each core puts in a stack for signal handlers, and on its end frees it and puts back the one that
it found. After two have ended out of turn, any signal, such as Ctrl-C, is a segmentation fault.
"""

import openvino

CORE = openvino.Core()
