"""A trained model as one ONNX graph, from physical inputs to physical outputs."""
