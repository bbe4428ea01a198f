/* Arithmetic whose every bit IEEE 754 defines, so that a GPU must agree with the CPU.
 *
 * A step runs 8 chains of 4 fused multiply-adds, x = x * a + b, rounded to nearest. Masks keep the
 * sign and the fraction of each operand, and set its exponent: 1 <= |a| < 2, and 256 <= |b|, |x| <
 * 512. So no result passes 15,872, and none is below 2^-13 unless it is 0. Even FP16 then meets no
 * infinity, NaN or subnormal, which are where processors may differ. */
#ifndef GPUWARD_CHAIN_H
#define GPUWARD_CHAIN_H

#include "kernel.h"

enum { CHAINS = 8, CHAIN_LENGTH = 4 };

/* `keep` masks the sign and the fraction. `one` and `large` are the bits of 1 and of 256. */
#define CHAIN_KERNEL(name, word, draw_word, fold_word, multiply_add, keep, one, large)             \
    KERNEL name(ballot *ballots, u64 seed, u32 steps) {                                            \
        u32 state = first_state(seed), hash = 0;                                                   \
        word x[CHAINS];                                                                            \
        UNROLLED for (int chain = 0; chain < CHAINS; chain++) x[chain] = draw_word(&state);        \
        ROLLED for (u32 step = 0; step < steps; step++) {                                          \
            word a = (draw_word(&state) & (keep)) | (one);                                         \
            word b = (draw_word(&state) & (keep)) | (large);                                       \
            UNROLLED for (int chain = 0; chain < CHAINS; chain++) {                                \
                word value = (x[chain] & (keep)) | (large);                                        \
                UNROLLED for (int link = 0; link < CHAIN_LENGTH; link++)                           \
                    value = multiply_add(value, a, b);                                             \
                hash = fold_word(hash, x[chain] = value);                                          \
            }                                                                                      \
        }                                                                                          \
        vote(ballots, hash);                                                                       \
    }

#ifndef __NVPTX__
/* The CPU's 16-bit formats, for normal numbers and 0. With operands in the ranges above a double
 * holds x * a + b exactly, so the result is rounded only once. */
typedef union {
    u64 bits;
    double value;
} wide;

INLINE double widen(u32 half, int fraction_bits, u64 bias) {
    u64 sign = (u64)(half & 0x8000) << 48, size = half & 0x7FFF;
    if (size) size = (size << (52 - fraction_bits)) + ((1023 - bias) << 52);
    return (wide){.bits = sign | size}.value;
}

INLINE u32 narrow(double value, int fraction_bits, u64 bias) {
    u64 bits = (wide){.value = value}.bits, size = bits << 1 >> 1;
    int dropped = 52 - fraction_bits;
    if (size) size -= (1023 - bias) << 52;
    size += (1ull << (dropped - 1)) - 1 + (size >> dropped & 1); /* A tie goes to the even. */
    return (u32)(bits >> 63 << 15 | size >> dropped);
}

INLINE u32 multiply_add_halves(u32 x, u32 a, u32 b, int fraction_bits, u64 bias) {
    u32 result = 0;
    for (int shift = 0; shift < 32; shift += 16) {
        double product = widen(x >> shift, fraction_bits, bias) * widen(a >> shift, fraction_bits, bias);
        result |= narrow(product + widen(b >> shift, fraction_bits, bias), fraction_bits, bias) << shift;
    }
    return result;
}
#endif

#endif
