"""The agent's side of Kubernetes: it reads the Node and its pods, and writes health's results.

    API server --> mirror --> surroundings --ClusterScan--> health loop
    health loop --NodeState--> node_sync --> reconciler --> the Node, its rules and its Lease
    health loop <--errands--> card_sync --> card_store --> the Leases with cards' records
    health loop --events--> node_events, pod_events --> Kubernetes Events
    daemon's repair <--> repair --> the repair Leases, evictions and the Node's record
    kubelet --> workloads.tracker --Tenancy--> health loop

A taint is the urgent write. `read_ahead` makes its reads while its fault is being saved, and
`taint_first` holds Events and cards' records back until it is written.

The daemon uses `service.Cluster`, which wires these together. For a repair it also uses
`repair.interface` and `workloads.pods`. The command-line tool uses:

- `api`, `api_types` and `names`, to call the API server and to read its objects;
- `fleet`, `budget_limits` and `writer`, for the fleet's switch, its slots and each Node's writer;
- `repair.record`, `.operands`, `.replacement` and `.interface`, for what a repair has left;
- `card_leases`, for the cards' records;
- `taints`, `taint_keys` and `node_view`, for what an agent has written to a Node;
- `capacity`, `dra`, `gpu_operator`, `gpu_stack` and `survey`, for how a node offers its devices;
- `requests.objects` and `watch`, to send a request to an agent and to await its answer;
- `read_only` and `workloads.pods`, for the pods on a node.
"""
