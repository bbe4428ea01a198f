"""A sysfs tree that a real ROCm SMI takes for cards, and a way to run a program over it."""

import subprocess

from tests.support import tools

CARD_FILES = {
    "vbios_version": "113-TEST",
    "product_name": "K100_AI",
    "device": "0x6210",
    "gpu_busy_percent": "37",
    "mem_busy_percent": "12",
    "mem_info_vram_total": str(64 * 2**30),
    "mem_info_vram_used": str(5 * 2**30),
    "pcie_replay_count": "4",
    "xgmi_error": "0",
    "pp_dpm_sclk": "0: 600Mhz\n1: 1270Mhz *\n2: 1400Mhz",
    "pp_dpm_mclk": "0: 875Mhz *",
    "pp_dpm_pcie": "0: 2.5GT/s, x8\n1: 16.0GT/s, x16 *",
    "pcie_bw": "100 200 256",
    "ras/features": "feature mask: 0x3fff",
    "ras/umc_err_count": "ue: 0\nce: 7",
    "ras/gfx_err_count": "ue: 0\nce: 1",
    "ras/gpu_vram_bad_pages": "0x00000001 : 0x00001000 : R\n0x00000002 : 0x00001000 : R",
    "hwmon/hwmon0/name": "amdgpu",
    "hwmon/hwmon0/in0_label": "vddgfx",
    "hwmon/hwmon0/temp1_label": "edge",
    "hwmon/hwmon0/temp1_input": "48500",
    "hwmon/hwmon0/temp1_crit": "100000",
    "hwmon/hwmon0/temp2_label": "junction",
    "hwmon/hwmon0/temp2_input": "55000",
    "hwmon/hwmon0/temp3_label": "mem",
    "hwmon/hwmon0/temp3_input": "51000",
    "hwmon/hwmon0/power1_average": "123000000",
    "hwmon/hwmon0/power1_cap": "350000000",
}


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".new").write_text(f"{content}\n")
        path.with_suffix(".new").replace(path)


class MadeUpSysfs:
    def __init__(self, root, vendors):
        self.root, self.cards = root, []
        (root / "class/drm").mkdir(parents=True)
        (root / "class/kfd/kfd/proc").mkdir(parents=True)
        for index, vendor in enumerate(vendors):
            self._add_card(index, vendor)

    def _add_card(self, index, vendor):
        bus = 0x43 + index
        card = self.root / f"devices/0000:{bus:02x}:00.0"
        identity = {"vendor": vendor, "serial_number": f"TS{index}", "unique_id": f"5{bus:x}"}
        write(card, CARD_FILES | identity)
        (card / f"drm/card{index}").mkdir(parents=True)
        (card / f"drm/card{index}/device").symlink_to(f"../../../{card.name}")
        link = self.root / f"class/drm/card{index}"
        link.symlink_to(f"../../devices/{card.name}/drm/card{index}")
        properties = f"location_id {bus << 8}\ndomain 0\nhive_id 0\nsimd_arrays_per_engine 1"
        node = self.root / f"class/kfd/kfd/topology/nodes/{index}"
        properties += "\narray_count 8\ncu_per_simd_array 15"
        write(node, {"gpu_id": 1000 + index, "properties": properties})
        (node / "io_links").mkdir()
        self.cards.append(card)

    def start_process(self, pid, card, memory):
        files = {"pasid": 32770, "queues/0/gpuid": 1000 + card}
        for index in range(len(self.cards)):
            files[f"vram_{1000 + index}"] = memory if index == card else 0
            files[f"sdma_{1000 + index}"] = files[f"stats_{1000 + index}/cu_occupancy"] = 0
        write(self.root / f"class/kfd/kfd/proc/{pid}", files)

    def wrap(self, *command):
        """The library has /sys built in, so the command gets a mount namespace of its own."""
        script = 'mount --bind "$0" /sys && mount -t tmpfs none /dev/shm && exec "$@"'
        prefix = (tools.require("unshare"), "-Urm", "sh", "-c", script, str(self.root))
        if subprocess.run([*prefix, "true"], capture_output=True).returncode:
            tools.missing("a user namespace with its own mounts")
        return (*prefix, *map(str, command))
