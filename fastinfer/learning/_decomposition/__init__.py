"""The numerics of PCA (`spectrum`, `truncated_svd`) and of LDA (`fisher`), and their base class."""
