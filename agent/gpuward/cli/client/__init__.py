"""How commands ask an agent: by its socket, HTTP or the API server, or from what it has left.

Where none is running, `temporary_agent` starts one inside the command. `api_server` and
`api_objects` serve the fleet commands too.
"""
