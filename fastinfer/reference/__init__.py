"""The obvious NumPy version of every kernel, a module per area, for tests and benchmarks."""
