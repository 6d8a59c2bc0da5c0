"""Adaptive filters that keep their state from block to block."""

__all__: list[str] = []
