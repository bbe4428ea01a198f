"""The number formats that are tested, each with its kernel."""

from typing import NamedTuple

THREADS = 128  # In a block: a warp for each quarter of an SM.
MEMORY_MODULE = 60
# A step of a kernel, as ext/kernels/chain.h and tensor.h have it, is 32 multiply-adds in each
# thread or 32 matrix products in each warp.
_CHAIN = 32 * 2 * THREADS
_PRODUCT = 32 * 2 * THREADS // 32


class Format(NamedTuple):
    """One number format on one kind of unit."""

    name: str
    module: int  # Its kernel is in sm_N.ptx, and needs that compute capability.
    operations: int  # In one step of one block.
    # FP8's PTX is much newer than the first GPUs that have it, and their drivers are still in use.
    needs_new_driver: bool = False

    @property
    def kernel(self) -> str:
        return self.name.replace("-", "_")

    @property
    def is_exact(self) -> bool:
        """Whether a standard defines each bit of its results, so that the CPU can check them."""
        return not self.name.startswith("tensor-")


FORMATS = (
    Format("int32", 60, _CHAIN),
    Format("fp32", 60, _CHAIN),
    Format("fp64", 60, _CHAIN),
    Format("fp16", 60, _CHAIN * 2),
    Format("bf16", 80, _CHAIN * 2),
    Format("tensor-fp16", 75, _PRODUCT * 16 * 8 * 8),
    Format("tensor-int8", 75, _PRODUCT * 8 * 8 * 16),
    Format("tensor-bf16", 80, _PRODUCT * 16 * 8 * 16),
    Format("tensor-tf32", 80, _PRODUCT * 16 * 8 * 8),
    Format("tensor-fp64", 80, _PRODUCT * 8 * 8 * 4),
    Format("tensor-fp8", 89, _PRODUCT * 16 * 8 * 32, needs_new_driver=True),
)
