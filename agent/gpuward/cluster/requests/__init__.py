"""Requests from a workstation to one node's agent, which travel through the API server.

    tool                                    agent
    creates a request (a PodTemplate)  -->  sees it through its watch
                                       <--  for an order, a token (in a Lease)
    patches the token into the request -->  carries the order out
                                       <--  the answer (in one Lease or more)
    deletes the request                -->  deletes its Leases

Nothing in Kubernetes acts on a PodTemplate, so the right to create one is harmless, and agents do
not have it. The token needs the right to patch, which only operators have. It lives in one
process's memory for a few seconds and is used once. So an order runs at most once and only while
its caller waits, with nothing stored and no clocks compared.

`objects` has the format of both kinds, and `responder` is the agent's side.
"""
