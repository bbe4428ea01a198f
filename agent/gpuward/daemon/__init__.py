"""The running agent: it connects the other packages, and owns the clock, disk and processes.

Start with `agent`, which builds and runs everything, and `health_loop`, through which all news
passes. `load_tests` runs load tests, and `repair`, behind `repair_gate`, carries out repairs.
The tool uses only these:

- `agent.Agent` and `settings_file.follow`, to run one;
- `admin.protocol` and `admin.device_names`, to send a running one a command;
- `store.database` and `recorder.unpack`, to read what a stopped one has left.
"""
