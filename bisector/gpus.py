"""Finds this machine's GPUs and checks their health. CUDA itself is only ever started in a subprocess."""

import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pynvml
from pydantic import BaseModel, Field

GIB = 1 << 30
DEVICE_FILES = ("/dev/kfd", "/dev/nvidiactl", "/dev/nvmap", "/dev/dxg")  # AMD, NVIDIA, Jetson, WSL
PATIENCE = 120  # seconds; importing torch from a cold disk can take a minute

TORCH_LIST = """
import json, torch
for index in range(torch.cuda.device_count()):
    card, hip = torch.cuda.get_device_properties(index), torch.version.hip
    # ROCm knows a card by the 16 characters that its UUID's bytes spell.
    uuid = bytes(card.uuid.bytes).decode() if hip else card.uuid
    driver = f"ROCm {hip}" if hip else f"CUDA {torch.version.cuda}"
    print(json.dumps([f"GPU-{uuid}", card.name, card.total_memory, driver]))
"""
TORCH_CHECK = "import torch; assert torch.ones(64, device='cuda').sum().item() == 64, 'it cannot add'"
# NVML can answer for a card on which CUDA does not start.
CUDA_CHECK = """
import ctypes, sys
try:
    cuda = ctypes.CDLL("libcuda.so.1")
except OSError:
    sys.exit()  # a card used through Vulkan alone
code = cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
sys.exit(f"CUDA error {code}" if code else 0)
"""


class Card(BaseModel):
    uuid: str = Field(description="As the driver gives it")
    model: str = Field(description="Such as NVIDIA H100")
    memory_gb: float = Field(description="Its memory")
    driver: str = Field(description="The driver's version")
    problem: str | None = Field(None, description="Why it has been taken out")

    @property
    def is_slice(self) -> bool:
        """Whether it is a MIG slice of a card."""
        return self.uuid.startswith("MIG-")

    @property
    def hardware_class(self) -> str:
        return f"{self.model} ({self.memory_gb:.0f} GB)"


def find_gpus() -> list[Card]:
    """The cards that CUDA_VISIBLE_DEVICES allows, by UUID or by their index in `nvidia-smi`."""
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES")
    if wanted in ("", "-1"):
        return []
    cards = _from_nvml()
    if not cards:
        return _from_torch()  # which obeys the variable by itself
    names = [name.strip() for name in wanted.split(",") if name.strip()] if wanted else [""]
    return [card for index, card in cards if str(index) in names or card.uuid.startswith(tuple(names))]


def driver_cuda_version() -> str | None:
    """The newest CUDA that NVIDIA's driver can run, such as 12.8."""
    with suppress(pynvml.NVMLError), _nvml():
        number = pynvml.nvmlSystemGetCudaDriverVersion()
        return f"{number // 1000}.{number % 1000 // 10}"
    return None


def nvml_indices() -> dict[str, int]:
    """The index in `nvidia-smi` of each whole card, by its UUID."""
    return {card.uuid: index for index, card in _from_nvml() if not card.is_slice}


def check_health(card: Card, *, trial: bool = True) -> str | None:
    """What is wrong with a card, if anything. The trial starts CUDA on it, so leave that out if it may be in use."""
    if card.driver.startswith(("ROCm", "CUDA")):  # found by torch
        return _trouble(card, "-c", TORCH_CHECK) if trial else None
    try:
        with _nvml():
            handle = pynvml.nvmlDeviceGetHandleByUUID(card.uuid)
            _memory(handle)  # fails once a card has fallen off the bus
            with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_InvalidArgument):  # no ECC, or a slice
                kind = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
                if errors := pynvml.nvmlDeviceGetTotalEccErrors(handle, kind, pynvml.NVML_VOLATILE_ECC):
                    return f"{errors} uncorrected memory errors since it was last reset"
    except pynvml.NVMLError as error:
        return f"NVML says: {error}"
    return _trouble(card, "-IS", "-c", CUDA_CHECK) if trial else None


@contextmanager
def _nvml() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()


def _from_nvml() -> list[tuple[int, Card]]:
    """Each card or MIG slice, with the index of its card."""
    cards = []
    with suppress(pynvml.NVMLError), _nvml():
        driver = pynvml.nvmlSystemGetDriverVersion()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # one lost card must not hide the others
                for handle in _usable_parts(pynvml.nvmlDeviceGetHandleByIndex(index)):
                    uuid, model = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
                    memory = round(_memory(handle) / GIB, 1)
                    cards.append((index, Card(uuid=uuid, model=model, memory_gb=memory, driver=driver)))
    return cards


def _usable_parts(card: object) -> list[object]:
    """A card in MIG mode can be used only through its slices."""
    sliced, slices = False, []
    with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
        sliced = pynvml.nvmlDeviceGetMigMode(card)[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    for place in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card) if sliced else 0):
        with suppress(pynvml.NVMLError_NotFound):  # a place that holds no slice
            slices.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, place))
    return slices if sliced else [card]


def _memory(handle: object) -> int:
    try:
        return int(pynvml.nvmlDeviceGetMemoryInfo(handle).total)
    except pynvml.NVMLError_NotSupported:  # it shares the machine's memory
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _from_torch() -> list[Card]:
    # Importing torch takes seconds, which a machine without a GPU driver should not pay.
    if not any(map(os.path.exists, DEVICE_FILES)) or not importlib.util.find_spec("torch"):
        return []
    try:
        done = subprocess.run([sys.executable, "-P", "-c", TORCH_LIST], capture_output=True, timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        return []
    rows = [json.loads(line) for line in done.stdout.splitlines() if line.startswith(b'["GPU-')]
    return [
        Card(uuid=uuid, model=model, memory_gb=round(memory / GIB, 1), driver=driver)
        for uuid, model, memory, driver in rows
    ]


def _trouble(card: Card, *arguments: str) -> str | None:
    command, env = [sys.executable, "-P", *arguments], os.environ | {"CUDA_VISIBLE_DEVICES": card.uuid}
    try:
        done = subprocess.run(command, env=env, capture_output=True, errors="replace", timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        return f"a trial on it hung for {PATIENCE} s"
    last_line = done.stderr.strip().rpartition("\n")[2]
    return f"a trial on it failed: {last_line or f'status {done.returncode}'}" if done.returncode else None
