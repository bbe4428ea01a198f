/* Matrix products on the tensor cores.
 *
 * Their rounding differs between generations, so no CPU can say what is right, and the SMs only
 * vote. Every block gives the same bits to the same registers and hashes all that comes back, so
 * nothing depends on which element of a matrix a register holds. Masks keep each element between
 * 0.5 and 2 in size, and the sums start afresh in each step, so none overflows. */
#ifndef GPUWARD_TENSOR_H
#define GPUWARD_TENSOR_H

#include "kernel.h"

enum { TILES = 4, PRODUCTS = 8 }; /* A step adds 8 products to each of 4 tiles. */

#ifdef __NVPTX__
/* MMA_a_b_c, by how many registers each thread gives to the matrices A, B and C. */
#define MMA_4_2_4(instruction, a, b, c)                                                            \
    __asm__ volatile(instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                     : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])                              \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
#define MMA_2_1_4(instruction, a, b, c)                                                            \
    __asm__ volatile(instruction " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"            \
                     : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])                              \
                     : "r"(a[0]), "r"(a[1]), "r"(b[0]))
#define MMA_1_1_2(instruction, a, b, c, register_kind)                                             \
    __asm__ volatile(instruction " {%0, %1}, {%2}, {%3}, {%0, %1};"                                \
                     : "+" register_kind(c[0]), "+" register_kind(c[1])                            \
                     : register_kind(a[0]), register_kind(b[0]))
#define MMA(A, B, C, ...) MMA_##A##_##B##_##C(__VA_ARGS__)
#else
/* A warp's threads multiply together, which the CPU cannot do one thread at a time. The simulator
 * only needs something that depends on every operand. */
#define MMA(A, B, C, instruction, a, b, c, ...)                                                    \
    for (int at = 0; at < C; at++) c[at] = c[at] * 3 + a[at % A] * b[at % B]
#endif

#define TENSOR_KERNEL(name, word, draw_word, fold_word, keep, half, A, B, C, instruction, ...)     \
    KERNEL name(ballot *ballots, u64 seed, u32 steps) {                                            \
        u32 state = first_state(seed), hash = 0;                                                   \
        word a[TILES][A], b[2][B];                                                                 \
        UNROLLED for (int at = 0; at < TILES * A; at++)                                            \
            a[at / A][at % A] = (draw_word(&state) & (keep)) | (half);                             \
        ROLLED for (u32 step = 0; step < steps; step++) {                                          \
            word c[TILES][C];                                                                      \
            UNROLLED for (int at = 0; at < TILES * C; at++) c[at / C][at % C] = 0;                 \
            UNROLLED for (int at = 0; at < 2 * B; at++)                                            \
                b[at / B][at % B] = (draw_word(&state) & (keep)) | (half);                         \
            UNROLLED for (int turn = 0; turn < PRODUCTS; turn++) {                                 \
                UNROLLED for (int tile = 0; tile < TILES; tile++) {                                \
                    word *left = a[tile], *right = b[turn % 2];                                    \
                    MMA(A, B, C, instruction, left, right, c[tile], ##__VA_ARGS__);                \
                }                                                                                  \
            }                                                                                      \
            UNROLLED for (int at = 0; at < TILES * C; at++) hash = fold_word(hash, c[at / C][at % C]); \
        }                                                                                          \
        vote(ballots, hash);                                                                       \
    }

#endif
