/* The kernels that every GPU since Pascal runs: memory, and arithmetic off the tensor cores. */
#include "chain.h"

/* `key` is the seed plus the first word's place in all the memory under test, so no two words are
 * alike, and a write that lands on another address shows. `invert` is no bits or all of them. */
KERNEL fill(u64 *words, u64 count, u64 key, u64 invert) {
    u64 stride = (u64)BLOCKS * THREADS;
    for (u64 index = (u64)BLOCK * THREADS + THREAD; index < count; index += stride)
        words[index] = scramble(key + index) ^ invert;
}

KERNEL check(const u64 *words, u64 count, u64 key, u64 invert, report *out) {
    u64 stride = (u64)BLOCKS * THREADS, wrong = 0, where = 0, what = 0;
    for (u64 index = (u64)BLOCK * THREADS + THREAD; index < count; index += stride) {
        u64 found = words[index];
        if (found != (scramble(key + index) ^ invert) && wrong++ == 0) where = index, what = found;
    }
    if (wrong && ADD(&out->wrong, wrong) == 0) out->index = where, out->found = what;
    if (THREAD == 0) (void)ADD(&out->blocks, 1ull);
}

/* The shift brings high bits down, and keeps a compiler from merging a chain into one step. */
INLINE u32 multiply_add_int32(u32 x, u32 a, u32 b) { return (x ^ x >> 13) * (a | 1) + b; }

INLINE u32 multiply_add_fp32(u32 x, u32 a, u32 b) {
    typedef union { u32 bits; float value; } number;
    float result = __builtin_fmaf((number){x}.value, (number){a}.value, (number){b}.value);
    return (number){.value = result}.bits;
}

INLINE u64 multiply_add_fp64(u64 x, u64 a, u64 b) {
    typedef union { u64 bits; double value; } number;
    double result = __builtin_fma((number){x}.value, (number){a}.value, (number){b}.value);
    return (number){.value = result}.bits;
}

INLINE u32 multiply_add_fp16(u32 x, u32 a, u32 b) {
#ifdef __NVPTX__
    __asm__("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(a), "r"(b));
    return x;
#else
    return multiply_add_halves(x, a, b, 10, 15);
#endif
}

CHAIN_KERNEL(int32, u32, draw, fold, multiply_add_int32, ~0u, 0u, 0u)
CHAIN_KERNEL(fp32, u32, draw, fold, multiply_add_fp32, 0x807FFFFFu, 0x3F800000u, 0x43800000u)
CHAIN_KERNEL(fp64, u64, draw_wide, fold_wide, multiply_add_fp64, 0x800FFFFFFFFFFFFFull,
             0x3FF0000000000000ull, 0x4070000000000000ull)
CHAIN_KERNEL(fp16, u32, draw, fold, multiply_add_fp16, 0x83FF83FFu, 0x3C003C00u, 0x5C005C00u)
