from gpuward.sources.libraries import resolve_under
from gpuward.sources.nvidia.library import locate


def place(root, name, link_to=None):
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(link_to) if link_to else path.touch()
    return path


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
    assert [library.path for library in locate("auto", tmp_path)][:2] == paths
