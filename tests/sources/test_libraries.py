"""Finding a vendor's library under a host's root, without loading it."""

import shutil
import subprocess

import pytest

from gpuward.sources.dcu import library as dcu_library
from gpuward.sources.libraries import NotFoundError, resolve_under
from gpuward.sources.nvidia import fabric_manager
from gpuward.sources.nvidia.library import NAME, locate
from tests.support import tools

VALIDATIONS = "run/nvidia/validations"


def place(root, name, link_to=None):
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(link_to) if link_to else path.touch()
    return path


def write(root, name, text):
    place(root, name).write_text(text)


def found_under(root):
    """Without any driver of the machine that runs the test."""
    try:
        paths = [library.path for library in locate("auto", root, root / VALIDATIONS)]
    except NotFoundError:
        return []
    return [path for path in paths if path.startswith(str(root))]


def test_absolute_links_stay_inside_the_mounted_root(tmp_path):
    real = place(tmp_path, "usr/lib/nvidia/libnvidia-ml.so.570")
    place(tmp_path, "etc/alternatives/ml", "/usr/lib/nvidia/libnvidia-ml.so.570")
    place(tmp_path, "usr/lib64/libnvidia-ml.so.1", "../../../../etc/alternatives/ml")
    place(tmp_path, "lib64", "/usr/lib64")
    assert resolve_under(tmp_path, "lib64/libnvidia-ml.so.1") == real


def test_a_loop_of_links_is_not_found(tmp_path):
    place(tmp_path, "a", "a")
    assert resolve_under(tmp_path, "a") is None


def test_the_operators_driver_comes_before_the_hosts(tmp_path):
    folders = ("run/nvidia/driver/usr/lib64", "usr/lib64")
    paths = [str(place(tmp_path, f"{folder}/libnvidia-ml.so.1")) for folder in folders]
    assert found_under(tmp_path) == paths


@pytest.mark.parametrize(
    "folder", ["usr/local/glibc/usr/lib", "usr/local/glibc/lib", "usr/local/lib"]
)
def test_talos(tmp_path, folder):
    real = place(tmp_path, f"{folder}/libnvidia-ml.so.570.1")
    place(tmp_path, f"{folder}/{NAME}", f"/{folder}/{real.name}")
    assert found_under(tmp_path) == [str(real)]


def test_nixos(tmp_path):
    real = place(tmp_path, f"nix/store/a-nvidia-x11/lib/{NAME}")
    place(tmp_path, f"nix/store/b-drivers/lib/{NAME}", f"/nix/store/a-nvidia-x11/lib/{NAME}")
    place(tmp_path, "run/opengl-driver", "/nix/store/b-drivers")
    assert found_under(tmp_path) == [str(real)]


def test_bottlerocket(tmp_path):
    usr = "x86_64-bottlerocket-linux-gnu/sys-root/usr"
    real = place(tmp_path, f"{usr}/lib/nvidia/tesla/{NAME}")
    place(tmp_path, "usr", f"/{usr}")
    assert found_under(tmp_path) == [str(real)]


@pytest.mark.parametrize("etc", ["etc", "usr/local/glibc/etc", "run/nvidia/driver/etc"])
def test_the_loaders_settings_are_followed_through_includes_links_and_loops(tmp_path, etc):
    root = tmp_path / "run/nvidia/driver" if etc.startswith("run") else tmp_path
    paths = [str(place(root, f"opt/{name}/{NAME}")) for name in ("a", "b b", "off")]
    write(tmp_path, f"{etc}/ld.so.conf", "# /opt/off\n\ninclude\t/absent/* ld.so.conf.d/*.conf\n")
    place(tmp_path, f"{etc}/ld.so.conf.d", "/factory")
    write(root, "factory/2.conf", "/opt/b b/\r\ninclude /factory/*.conf\n/no\0where")
    write(root, "factory/1.conf", "  //opt/a  # the driver\n")
    write(root, "factory/3.conf.disabled", "/opt/off")
    assert found_under(tmp_path) == paths[:2]


def test_a_folder_that_only_the_real_ldconfigs_cache_knows(tmp_path):
    library = place(tmp_path, f"opt/driver/{NAME}")
    compiler = [tools.require("cc"), "-shared", f"-Wl,-soname,{NAME}", "-xc", "/dev/null"]
    subprocess.run([*compiler, "-o", library], check=True)
    write(tmp_path, "etc/ld.so.conf", "")
    assert found_under(tmp_path) == []
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin") or tools.missing("ldconfig")
    subprocess.run([ldconfig, "-r", tmp_path, "/opt/driver"], check=True)
    assert found_under(tmp_path) == [str(library)]


def test_a_32_bit_copy_is_passed_over(tmp_path):
    place(tmp_path, f"usr/lib/{NAME}").write_bytes(b"\x7fELF\x01\x01")
    (real := place(tmp_path, f"usr/local/lib/{NAME}")).write_bytes(b"\x7fELF\x02\x01")
    assert found_under(tmp_path) == [str(real)]


@pytest.mark.parametrize(
    ("folder", "link_to"),
    [("usr/lib64", "/store/ml"), ("lib", "/var/opt/driver/store/ml"), ("lib64", "../store/ml")],
    ids=["a container's root", "an install prefix", "a relative link"],
)
def test_a_moved_driver_root_is_found_once_the_operator_names_it(tmp_path, folder, link_to):
    real = place(tmp_path, "var/opt/driver/store/ml")
    place(tmp_path, f"var/opt/driver/{folder}/{NAME}", link_to)
    place(tmp_path, "opt", "/var/opt")
    assert found_under(tmp_path) == []
    ready = "IS_HOST_DRIVER=false\nNVIDIA_DRIVER_ROOT=/opt/driver\nDRIVER_ROOT_CTR_PATH=/x\n"
    write(tmp_path, f"{VALIDATIONS}/driver-ready", ready)
    assert found_under(tmp_path) == [str(real)]
    write(tmp_path, f"var/opt/driver/{fabric_manager.SETTINGS}", "FABRIC_MODE=1")
    assert fabric_manager.is_partitioned(tmp_path, tmp_path / VALIDATIONS)


def test_a_host_driver_that_the_operator_names_comes_before_a_leftover_container(tmp_path):
    folders = ("usr/lib64", "run/nvidia/driver/usr/lib64")
    paths = [str(place(tmp_path, f"{folder}/{NAME}")) for folder in folders]
    write(tmp_path, f"{VALIDATIONS}/driver-ready", 'NVIDIA_DRIVER_ROOT="/"\n')
    assert found_under(tmp_path) == paths


@pytest.mark.parametrize(
    "value",
    ["", "/../outside", "/$(touch {0}/ran)", "/\0", "/" + "x" * 5000],
    ids=["empty", "above the root", "a command", "NUL", "too long"],
)
def test_no_driver_root_leaves_the_host_or_is_run(tmp_path, value):
    place(tmp_path, f"outside/lib/{NAME}")
    root = tmp_path / "host"
    real = place(root, f"usr/lib64/{NAME}")
    write(root, f"{VALIDATIONS}/driver-ready", f"NVIDIA_DRIVER_ROOT={value.format(tmp_path)}\n")
    assert found_under(root) == [str(real)]
    paths = [library.path for library in locate("auto", root, root / VALIDATIONS)]
    assert not any("outside" in path for path in paths)
    assert not (tmp_path / "ran").exists()


def test_hygons_libraries_are_found_through_the_loaders_settings(tmp_path):
    smi = place(tmp_path, "opt/dtk-25.04/smi/librocm_smi64.so.2")
    dmi = place(tmp_path, "opt/dtk-25.04/dmi/libhydmi.so")
    write(tmp_path, "etc/ld.so.conf", "/opt/dtk-25.04/smi\n/opt/dtk-25.04/dmi\n")
    first = dcu_library.locate("auto", "auto", tmp_path)[0]
    assert (first.path, first.dmi_path) == (str(smi), str(dmi))
