/* What the load test's kernels share. They are one source for the GPU and for the CPU.
 *
 * No kernel uses a barrier, a shuffle or shared memory, so the CPU can run its threads in turn.
 * After a change here, run scripts/write_ptx.py. */
#ifndef GPUWARD_KERNEL_H
#define GPUWARD_KERNEL_H

typedef unsigned int u32;
typedef unsigned long long u64;

#define INLINE static inline __attribute__((always_inline))

#ifdef __NVPTX__
#define KERNEL __attribute__((nvptx_kernel)) void
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("nounroll")
#define THREAD ((u32)__nvvm_read_ptx_sreg_tid_x())
#define THREADS ((u32)__nvvm_read_ptx_sreg_ntid_x())
#define BLOCK ((u32)__nvvm_read_ptx_sreg_ctaid_x())
#define BLOCKS ((u32)__nvvm_read_ptx_sreg_nctaid_x())
#define SM ((u32)__nvvm_read_ptx_sreg_smid())
#define ADD(total, amount) __atomic_fetch_add(total, amount, __ATOMIC_RELAXED)
#else
/* Which thread the CPU is standing in for. It is defined in cpu.c. */
typedef struct {
    u32 thread, threads, block, blocks, sm;
} position;
extern position here __attribute__((visibility("hidden")));

#define KERNEL void
#define UNROLLED
#define ROLLED
#define THREAD here.thread
#define THREADS here.threads
#define BLOCK here.block
#define BLOCKS here.blocks
#define SM here.sm
#define ADD(total, amount) ((*(total) += (amount)) - (amount))
#endif

/* What `check` found. Like a ballot, it starts as zeros, and reference.py has its layout too. */
typedef struct {
    u64 wrong, blocks; /* `blocks` counts those that ran. */
    u64 index, found;  /* One of the wrong words. */
} report;

/* One block's result. Every block does the same work, so all ballots of a launch must agree. */
typedef struct {
    u32 hash, threads; /* Both are sums over the block's threads. */
    u32 sm;
} ballot;

/* SplitMix64's output function. No two inputs give the same result. */
INLINE u64 scramble(u64 value) {
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9ull;
    value = (value ^ value >> 27) * 0x94D049BB133111EBull;
    return value ^ value >> 31;
}

/* A thread's stream of operands. It is cheap, so that the unit under test does most of the work. */
INLINE u32 first_state(u64 seed) { return (u32)scramble(seed + THREAD); }

INLINE u32 draw(u32 *state) {
    *state = *state * 1664525u + 1013904223u;
    return *state ^ *state >> 15;
}

INLINE u64 draw_wide(u32 *state) {
    u64 high = draw(state);
    return high << 32 | draw(state);
}

/* Each fold can be undone, so one wrong value changes the hash for good. */
INLINE u32 fold(u32 hash, u32 value) { return (hash << 5 | hash >> 27) + value; }
INLINE u32 fold_wide(u32 hash, u64 value) { return fold(fold(hash, (u32)value), (u32)(value >> 32)); }

/* The hash is scrambled so that the same error in every thread cannot add up to nothing. */
INLINE void vote(ballot *ballots, u32 hash) {
    ballot *ours = &ballots[BLOCK];
    (void)ADD(&ours->hash, (u32)scramble(hash));
    (void)ADD(&ours->threads, 1u);
    if (THREAD == 0) ours->sm = SM;
}

#endif
