"""The echo canceller: `stream` cuts and scales the signals, and `kalman` learns from each block."""
