"""The decisions about load tests. `sources/load_test` measures, and `daemon/load_tests` acts.

`access` says whether a device may be put under load now. `judging` turns what a round of tests has
measured into results: `speeds` knows which figures can be compared, and `pairs` which end of a bad
copy is to blame. `recording` then raises and clears the faults, and writes the cards' records.
`health/validation/load_tests.py` says when validation wants a test.

None of it is imported until a test is wanted.
"""
