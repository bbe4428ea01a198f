"""`gpuward compat npd`: turns node-problem-detector's (NPD's) monitor files into `health.rules`.

`monitors` reads the files. `logs` and `plugins` make a `drafts.Draft` of each of NPD's rules, with
the help of `patterns`. `conversion` merges and names the drafts, and `rendering` writes the result.
"""
