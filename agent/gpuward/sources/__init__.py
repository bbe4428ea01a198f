"""Everything that reads the node. A source reports what it sees, and health evaluates that.

Other packages use:
- `source` and `registry`: what a source is, and which ones run.
- `device_source` and `devices`: the accelerators of all vendors, and their latest samples.
- `vendors`, `locators` and `libraries`: finding a vendor's library, and what its backend offers.
- `child` and `child_channel`: a child process for work that may hang or crash.
- `kernel_log.parser`, `.prefixes`, `.readers` and `.log_rules`: the kernel's log and its signals.
- `host.pci` and `host.boot`: the PCI bus, and the boot id.
- `host.files`, `.places` and `.rdma.nics`: reads that may block, the PCIe tree, and RDMA devices.
- `host.processes`: the host's processes, and the device files that each has open.
- `load_test.runner`: one device's load test, in a child process. `.runtimes` and `.memory_limit`
  say whether one can run.
- `nvidia.smi`: where nvidia-smi is, for a reset.
- `nvidia.driver_roots` and `nvidia.fabric_manager`: how NVIDIA's driver is installed.

`sampler` is the child process that loads a vendor's library, through `nvidia` or `dcu`.
"""
