"""Speed and memory beside ONNX Runtime's CPU provider and OpenVINO. Run it with `make bench`."""
