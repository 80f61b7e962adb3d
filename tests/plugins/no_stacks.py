"""A machine on which no stack is installed."""

import sys

sys.modules.update(dict.fromkeys(["onnxruntime", "openvino", "paddle", "mindspore"]))
