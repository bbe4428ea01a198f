/* Runs the kernels on the CPU. Called directly, `fill` and `check` do all their work as one thread. */
#include "kernel.h"

position here = {.threads = 1, .blocks = 1};

/* The hash on which every block of a launch of this kernel must agree. */
u32 expected_hash(void (*kernel)(ballot *, u64, u32), u64 seed, u32 steps, u32 threads) {
    position before = here;
    ballot result = {0};
    here = (position){.threads = threads, .blocks = 1};
    for (; here.thread < threads; here.thread++) kernel(&result, seed, steps);
    here = before;
    return result.hash;
}
