"""What the kernel says of the host, apart from any vendor's library.

`watcher` is the source. In each round it reads `rdma`, `pcie_paths`, `edac` and `fabric_manager`,
through `files`. `pci`, `processes` and `boot` answer other parts' questions.
"""
