"""The load test's measuring side: it works one device hard, and says what it found.

The agent uses `runner`, which finds the runtime (`runtimes`), checks `memory_limit` and supervises
a child process over `protocol`. In the child, `cuda` or `hip` opens the `device`. `memory`,
`arithmetic` (for each of `formats`) and `links` are the parts of the test, and report `findings`.

The kernels are C, in ext/kernels/. They ship twice: as the `.ptx` files here, which the driver
compiles, and as the library behind `reference`, which runs them on the CPU.

Nothing here judges. But `wrong` condemns a card, so it counts only what software cannot explain:
a GPU that disagrees with itself, or with the CPU in some words and not in others.
"""
