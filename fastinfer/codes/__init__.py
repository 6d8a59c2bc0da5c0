"""Binary error-correcting codes, with encoders and soft decoders that work on many frames at once.

Decoders take log-likelihood ratios ln P(1) / P(0), as `fastinfer.detection.llr` gives them. Pass a
code to `fastinfer.montecarlo.simulate` for its frame and bit error rates.
"""

from fastinfer import _stored
from fastinfer.codes._convolutional import ConvolutionalCode
from fastinfer.codes._ldpc import LDPCCode
from fastinfer.codes._nr import nr_ldpc

__all__ = ["ConvolutionalCode", "LDPCCode", "nr_ldpc"]

_stored.publish(__name__)
