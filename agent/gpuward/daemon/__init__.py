"""The running agent: it connects the other rooms, and owns the clock, the disk and the processes.

Start with `agent`, which builds and runs everything, and `health_loop`, through which all news
passes. The tool uses only these:

- `agent.Agent` and `settings_file.follow`, to run one;
- `admin.protocol`, to send a running one a command;
- `store.database` and `recorder.unpack`, to read what a stopped one has left.
"""
