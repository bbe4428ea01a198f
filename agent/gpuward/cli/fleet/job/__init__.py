"""`gpuward fleet job`: was it the code or the hardware, and what holds the job back?

A *hold* is a pod's stay on a node or a device, a *run* is the holds of one execution of the job,
and a *sighting* is a fault or an Xid as one source shows it.

`inquiry` runs these steps, with whichever of the API server and Prometheus answers:

1. Find what the job's pods held, and when: `from_api` by owners and labels, `from_prometheus` by
   the names in `pod_names`. `runs` sorts the holds into runs, and picks one.
2. Collect what was seen on the run's nodes, from `records` and `from_prometheus`, and the times
   when nothing could be seen. `timelines` reads long series cheaply.
3. `judge` weighs all that, and `speeds` compares the devices. `facts` has the types that go in,
   and `answer` those that come out.

`wording` makes the answer's fields, `rendering` shows it, and `telling` puts it on the job's pods.
"""
