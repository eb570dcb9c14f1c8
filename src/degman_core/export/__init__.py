"""All that needs torch to make an engine: the graph, its rewrites, ONNX and INT8."""
