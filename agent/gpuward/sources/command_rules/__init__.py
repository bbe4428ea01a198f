"""The site's rules that run a command.

`source` keeps one `watcher` for each rule. That decides when to run, and reports what `execution`
makes of each run.
"""
