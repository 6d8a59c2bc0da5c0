"""What Numba and LLVM compile for. Settings and emulation can make that less than the host has."""

import llvmlite.binding as llvm
import numba
from numba.core.codegen import get_host_cpu_features

_ARCHITECTURE = llvm.get_process_triple().partition("-")[0]
IS_X86 = _ARCHITECTURE == "x86_64"
IS_ARM = _ARCHITECTURE in ("aarch64", "arm64")

CPU = numba.config.CPU_NAME or llvm.get_host_cpu_name()
FEATURES: str = numba.config.CPU_FEATURES
if FEATURES is None:
    FEATURES = get_host_cpu_features()  # without AVX where NUMBA_ENABLE_AVX=0


def has(feature: str) -> bool:
    """Tell whether kernels may use a feature, named as LLVM does."""
    return f"+{feature}" in FEATURES.split(",")


HAS_AVX512 = has("avx512f")
REGISTER_BITS = 512 if HAS_AVX512 else 256 if has("avx2") else 128
