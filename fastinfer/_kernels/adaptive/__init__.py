"""Adaptive filters: `rules` holds the mathematics, and the other modules run it fast."""
