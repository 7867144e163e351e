"""`python -m rowcall split`, which moves an ONNX model's tables into a repository."""
