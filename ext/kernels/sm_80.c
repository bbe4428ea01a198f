/* The formats that came with Ampere. */
#include "chain.h"
#include "tensor.h"

INLINE u32 multiply_add_bf16(u32 x, u32 a, u32 b) {
#ifdef __NVPTX__
    __asm__("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(a), "r"(b));
    return x;
#else
    return multiply_add_halves(x, a, b, 7, 127);
#endif
}

CHAIN_KERNEL(bf16, u32, draw, fold, multiply_add_bf16, 0x807F807Fu, 0x3F803F80u, 0x43804380u)

TENSOR_KERNEL(tensor_bf16, u32, draw, fold, 0x80FF80FFu, 0x3F003F00u, 4, 2, 4,
              "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32")
TENSOR_KERNEL(tensor_tf32, u32, draw, fold, 0x80FFE000u, 0x3F000000u, 4, 2, 4,
              "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32")
TENSOR_KERNEL(tensor_fp64, u64, draw_wide, fold_wide, 0x801FFFFFFFFFFFFFull, 0x3FE0000000000000ull,
              1, 1, 2, "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64", "l")
