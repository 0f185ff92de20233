import pynvml
import pytest

from heatsoak.devices.cuda import nvml


@pytest.mark.parametrize(
    ("processes", "mps_clients", "others"),
    [(1, 0, 0), (3, 0, 2), (1, 1, 1), (2, 1, 1), (1, 3, 3), (2, None, 1), (None, None, None)],
)
def test_the_server_of_mps_is_another_process(monkeypatch, processes, mps_clients, others):
    def listing(count):
        def answer(gpu):
            if count is None:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return [object()] * count

        return answer

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", lambda uuid: uuid)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", listing(processes))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMPSComputeRunningProcesses", listing(mps_clients))
    assert nvml.other_processes("GPU-0") == others
