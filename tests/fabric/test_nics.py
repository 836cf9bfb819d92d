"""Which NIC each GPU goes through, on sysfs trees of the usual servers."""

import pytest

from trainrate.errors import Unsupported
from trainrate_services.workloads.fabric.nics import (
    check_interfaces,
    interface_towards,
    nearest_gpus,
    nearest_nics,
    rdma_device,
)
from trainrate_services.workloads.fabric.pair import steady_rate


class Server:
    def __init__(self, root):
        self.root, self.gpus = root, []

    def _device(self, address, socket, switch):
        path = self.root / f"sys/devices/pci{switch}/port/switch/{address}"
        path.mkdir(parents=True)
        (path / "numa_node").write_text(f"{socket}\n")
        return path

    def _link(self, name, target):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).symlink_to(target)

    def gpu(self, socket, switch):
        self.gpus.append(address := f"0000:{len(self.gpus):02x}:00.0")
        self._link(f"sys/bus/pci/devices/{address}", self._device(address, socket, switch))

    def nic(self, name, socket, switch, layer="InfiniBand", state="4: ACTIVE", interface=""):
        device = self._device(name, socket, switch)
        port = device / f"infiniband/{name}/ports/1"
        port.mkdir(parents=True)
        (port / "link_layer").write_text(f"{layer}\n")
        (port / "state").write_text(f"{state}\n")
        (port.parents[1] / "device").symlink_to(device)
        self._link(f"sys/class/infiniband/{name}", port.parents[1])
        if interface:
            self._link(f"sys/class/net/{interface}/device", device)


def hgx(root, down=None):
    """A NIC on each GPU's PCIe switch, numbered against the GPUs, and one for storage."""
    server = Server(root)
    for index in range(4):
        server.gpu(index // 2, index)
        state = "1: DOWN" if index == down else "4: ACTIVE"
        server.nic(f"mlx5_{3 - index}", index // 2, index, state=state, interface=f"ib{index}")
    server.nic("mlx5_4", 0, 9)
    server.nic("mlx5_5", 0, 0, layer="Ethernet")
    return server


def test_each_gpu_takes_the_infiniband_nic_on_its_own_switch(tmp_path):
    assert nearest_nics(hgx(tmp_path).gpus, tmp_path) == {n: f"mlx5_{3 - n}" for n in range(4)}


def test_a_gpu_whose_nic_is_down_borrows_no_other(tmp_path):
    assert nearest_nics(hgx(tmp_path, down=1).gpus, tmp_path).keys() == {0, 2, 3}


def test_a_lone_roce_nic_goes_to_a_gpu_on_its_socket(tmp_path):
    server = Server(tmp_path)
    for index in range(4):
        server.gpu(index // 2, index)
    assert nearest_nics(server.gpus, tmp_path) == {}
    server.nic("mlx5_0", 1, 9, layer="Ethernet")
    assert nearest_nics(server.gpus, tmp_path) == {2: "mlx5_0"}


def test_named_nics_get_a_gpu_each_under_either_of_their_names(tmp_path):
    gpus = hgx(tmp_path).gpus
    assert nearest_gpus(gpus, ["mlx5_4", "ib0", "mlx5_0"], tmp_path) == {
        "ib0": 0,
        "mlx5_4": 1,
        "mlx5_0": 3,
    }
    assert (rdma_device("ib0", tmp_path), rdma_device("lo", tmp_path)) == ("mlx5_3", "")


def test_an_rdma_device_is_an_interface_only_for_nccl(tmp_path):
    hgx(tmp_path)
    check_interfaces(["lo", "mlx5_0"], "gpu-1", rdma=True, root=tmp_path)
    with pytest.raises(Unsupported, match=r"gpu-1 has no interface 'mlx5_0' that gloo.*lo"):
        check_interfaces(["mlx5_0"], "gpu-1", rdma=False, root=tmp_path)
    with pytest.raises(Unsupported, match=r"no interface 'mlx5_9'.*mlx5_5"):
        check_interfaces(["mlx5_9"], "gpu-1", rdma=True, root=tmp_path)


def test_the_default_interface_follows_the_route():
    assert interface_towards("127.0.0.1") == "lo"


def test_a_saturating_pair_counts_only_the_common_interval():
    """A slow start, 4 transfers a second, and a fast end once the other pairs have stopped."""
    ends = [1.9, *(1.9 + n / 4 for n in range(1, 31)), 9.5, 9.6, 9.7, 10]
    assert steady_rate([(0, end) for end in ends], 10) == pytest.approx(4)
