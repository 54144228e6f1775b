"""What INT8 costs on held-out data, beside ONNX Runtime's own quantiser."""
