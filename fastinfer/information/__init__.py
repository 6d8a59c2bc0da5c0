"""Entropy, divergence, log loss, and the information that a constellation carries."""

from fastinfer.information._entropy import cross_entropy, entropy, kl_divergence
from fastinfer.information._log_loss import log_loss
from fastinfer.information._mutual_information import mutual_information

__all__ = ["cross_entropy", "entropy", "kl_divergence", "log_loss", "mutual_information"]
