"""Compiles a model with ONNX Runtime's ModelCompiler, and makes up for what that gets wrong."""
