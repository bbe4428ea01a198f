"""The running agent: it connects the other packages, and owns the clock, disk and processes.

Start with `agent`, which builds and runs everything, and `health_loop`, through which all news
passes. `settings` follows the settings file. `validation_commands`, `load_tests` and `repair` carry
out what health decides, and `admin` what an operator asks for.
The tool uses only these:

- `agent.Agent` and `settings.file`, to run one;
- `admin.protocol` and `admin.device_names`, to send a running one a command;
- `store.database` and `recorder.unpack`, to read what a stopped one has left.
"""
