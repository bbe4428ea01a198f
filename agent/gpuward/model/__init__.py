"""The types that the packages share. Nothing here does I/O, and every module is public.

What is watched: `vendors`, `devices`, `components`, `rdma`, `drivers`, `cards` and `workloads`.
What is seen: `readings`, `host`, `signals`, `load_test`, `return_codes` and `moments`.
What is exported: `metrics`, described by `metric_types`.
What people ask for: `rules` and `interventions`.
What is concluded: `faults`, `validation`, `quarantine`, `repair`, `card_records`, `events`,
`problems` and `status`.
`tolerant` reads what another release stored, and `secrets` keeps credentials out of logs.
`descriptions` puts a status into words.
`workstation` puts `--node` into the commands that a sentence names.
"""
