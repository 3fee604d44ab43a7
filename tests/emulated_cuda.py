"""Two CUDA devices for a machine that has none. With `--emulate-cuda`, the `cuda` tests run on them.

A tensor on such a device is a CPU tensor whose storage is marked with the device's index. A function mode
reports that device, and applies CUDA's rules: devices do not mix, NumPy cannot read one, reading a value
waits, TF32 rounds products, and pinned memory is read some time after a non-blocking upload. It cannot show
missing kernels, other races or speed.
"""

import contextlib
import threading
import warnings
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

GPUS = [torch.device("cuda", index) for index in range(2)]
MOVES = {"to", "cpu", "cuda", "as_tensor", "tensor"}
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
READS |= {"nonzero", "unique", "bincount", "masked_select"}  # the size of the result is a value
INDEXING = {"__getitem__", "__setitem__", "index_put_"}
JOINS = {"cat", "concatenate", "stack"}
IN_PLACE = {"__iadd__", "__isub__", "__imul__", "__itruediv__", "__iand__", "__ior__"}
# Where the factors are among the arguments.
PRODUCTS = dict.fromkeys(("matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "linear"), (0, 1))
PRODUCTS |= dict.fromkeys(("addmm", "addmm_", "baddbmm", "baddbmm_"), (1, 2))
UNAFFECTED = {"__set__", "_parse_to", "device", "_has_compatible_shallow_copy_type", "backward"}
UNAFFECTED |= {"__len__", "dim", "size", "numel", "is_floating_point", "untyped_storage"}


def pytest_addoption(parser):
    parser.addoption(
        "--emulate-cuda", action="store_true", help="without a GPU, run its tests on an emulation"
    )


def pytest_collection_modifyitems(config, items):
    if not (config.getoption("--emulate-cuda") or torch.cuda.is_available()):
        for item in items:
            if item.get_closest_marker("cuda"):
                item.add_marker(pytest.mark.skip(reason="needs a GPU, or --emulate-cuda"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    emulate = item.get_closest_marker("cuda") and not torch.cuda.is_available()
    with emulation() if emulate else contextlib.nullcontext():
        return (yield)


@contextlib.contextmanager
def emulation():
    """Inside the block, and in the threads that it starts, PyTorch has the two devices."""
    cuda, run = Runtime(), threading.Thread.run

    def run_emulated(thread):
        with Rules(cuda):
            run(thread)

    def locate(storage, location):
        storage.gpu = cuda.index(location)
        return storage

    with pytest.MonkeyPatch.context() as patch, Rules(cuda):
        for name, function in cuda.functions().items():
            patch.setattr(torch.cuda, name, function)
        patch.setattr(threading.Thread, "run", run_emulated)
        patch.setattr(torch.serialization, "default_restore_location", locate)
        yield


class Runtime:
    """What `torch.cuda` keeps. Each thread has its own current device, which starts as the first."""

    def __init__(self):
        self.thread, self.warns, self.pinned = threading.local(), False, []
        self.seeds = [0] * len(GPUS)

    def functions(self):
        return {
            "is_available": lambda: True,
            "device_count": lambda: len(GPUS),
            "current_device": self.index,
            "device": self.using,
            "get_device_capability": lambda device=None: (7, 0),
            "get_device_properties": lambda device=None: SimpleNamespace(total_memory=2**34),
            "get_rng_state": lambda device="cuda": torch.tensor([self.seeds[self.index(device)]]),
            "set_rng_state": lambda state, device="cuda": self.seed(state.item(), device),
            "manual_seed": self.seed,
            "manual_seed_all": lambda seed: [self.seed(seed, device) for device in GPUS],
            "set_sync_debug_mode": lambda mode: setattr(self, "warns", mode == "warn"),
            "synchronize": lambda device=None: self.wait(),
            "_lazy_init": lambda: None,
        }

    def index(self, device="cuda"):
        """That of a CUDA device, or None for any other."""
        if isinstance(device, int):
            return device
        kind, _, index = str(device).partition(":")
        return None if kind != "cuda" else int(index or getattr(self.thread, "current", 0))

    @contextlib.contextmanager
    def using(self, device):
        earlier, self.thread.current = self.index(), self.index(device)
        try:
            yield
        finally:
            self.thread.current = earlier

    def seed(self, seed, device="cuda"):
        self.seeds[self.index(device)] = seed % 2**63

    def wait(self):
        if self.warns:
            warnings.warn("called a synchronizing CUDA operation", stacklevel=4)

    def pin(self, tensor):
        self.pinned.append(tensor.untyped_storage())
        return tensor

    def is_pinned(self, tensor):
        """By its address, so that it holds for a tensor that has been through NumPy."""
        return any(0 <= tensor.data_ptr() - block.data_ptr() < block.nbytes() for block in self.pinned)

    def transfer(self, source, non_blocking):
        if not non_blocking:
            self.wait()
        elif self.is_pinned(source):
            raise RuntimeError("The device would read this pinned memory after its owner may write to it.")


class Rules(TorchFunctionMode):
    def __init__(self, cuda):
        self.cuda = cuda

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name == "__get__":
            return _attribute(function, args[0])
        if name in UNAFFECTED:
            return function(*args, **kwargs)
        if name in MOVES and args and isinstance(args[0], Tensor):
            return self.move(name, *args, **kwargs)
        if name == "is_pinned":
            return self.cuda.is_pinned(args[0])
        if name == "pin_memory":
            return self.cuda.pin(args[0].clone())
        if kwargs.get("pin_memory"):
            return self.cuda.pin(function(*args, **kwargs | {"pin_memory": False}))
        if kwargs.get("device") is not None:
            return self.create(function, name, args, kwargs)
        tensors = _tensors(args[:1] if name == "__deepcopy__" else (*args, *kwargs.values()))
        places = [_place(tensor) for tensor in tensors]
        if (gpu := next((place for place in places if place is not None), None)) is None:
            return function(*args, **kwargs)
        if name in ("numpy", "__array__"):
            if not kwargs.get("force"):
                raise TypeError(f"can't convert {GPUS[gpu]} device type tensor to numpy.")
            return self.move("cpu", args[0].detach()).numpy()
        if name == "copy_":
            if len(set(places)) > 1:
                self.cuda.transfer(args[1], kwargs.get("non_blocking") or True in args[2:])
            return function(*args, **kwargs)
        if name in INDEXING:
            self.check_indexing(*args[:3])
            return _mark(function(*args, **kwargs), places[0])
        if name in READS:
            self.cuda.wait()
        for i, place in enumerate(places):
            if place != gpu:  # only a number on the host may take part, and not as the result
                written = not i and (name in IN_PLACE or (name.endswith("_") and not name.endswith("__")))
                if place is not None or tensors[i].ndim or name in JOINS or written:
                    raise RuntimeError(f"Expected all tensors to be on the same device ({name}).")
        if name in PRODUCTS:
            args = [_factor(x) if i in PRODUCTS[name] else x for i, x in enumerate(args)]
        elif name == "_fused_adam_":
            _check_layouts(*args[:4])
        return _mark(function(*args, **kwargs), gpu)

    def move(self, name, x, *args, **kwargs):
        args, device = list(args), kwargs.pop("device", None)
        if args and isinstance(args[0], Tensor):
            device, args[0] = _place(args[0]), args[0].dtype
            device = "cpu" if device is None else device
        elif args and not isinstance(args[0], torch.dtype):
            device = args.pop(0)
        if device is None and name in ("cpu", "cuda"):
            device = name
        if str(device) == "meta" or x.is_meta:
            return x.to(device, *args, **kwargs)
        target = _place(x) if device is None else self.cuda.index(device)
        non_blocking = kwargs.get("non_blocking") or True in args[:2]
        result = x.to("cpu", *args, **kwargs | ({"copy": True} if name == "tensor" else {}))
        if target != _place(x):
            self.cuda.transfer(x, non_blocking)
            result = result.clone() if result is x else result
        return _mark(result, target)

    def create(self, function, name, args, kwargs):
        if (gpu := self.cuda.index(kwargs["device"])) is None:
            return function(*args, **kwargs)
        result = function(*args, **kwargs | {"device": "cpu"})
        if name in MOVES:
            self.cuda.wait()
            result = result.clone()
        return _mark(result, gpu)

    def check_indexing(self, x, index, value=None):
        index, place = index if isinstance(index, tuple) else (index,), _place(x)
        arrays = [torch.as_tensor(each) for each in index if getattr(each, "ndim", None) is not None]
        if any(each.ndim and _place(each) not in (None, place) for each in arrays):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor.")
        for each in arrays:  # a mask is counted, a number is read, and an index from the host is uploaded
            if (each.dtype == torch.bool or _place(each) != place) if each.ndim else _place(each) is not None:
                self.cuda.wait()
        if isinstance(value, Tensor) and value.ndim and _place(value) != place:
            if any(each.ndim for each in arrays):
                raise RuntimeError("Expected all tensors to be on the same device (index_put_).")
            self.cuda.wait()


def _place(tensor):
    """The index of its GPU, or None."""
    return getattr(tensor.untyped_storage(), "gpu", None) if tensor.layout is torch.strided else None


def _mark(result, gpu):
    if gpu is not None:
        for tensor in _tensors((result,)):
            tensor.untyped_storage().gpu = gpu
    return result


def _tensors(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += _tensors(value)
    return found


def _attribute(getter, tensor):
    name = getattr(getter.__self__, "__name__", "")
    if name in ("device", "is_cuda", "is_cpu", "grad") and (gpu := _place(tensor)) is not None:
        if name == "grad":
            return _mark(getter(tensor), gpu)
        return GPUS[gpu] if name == "device" else name == "is_cuda"
    return getter(tensor)


def _factor(x):
    """As a matrix product reads it. TF32 keeps 10 of float32's 23 bits of fraction."""
    if not x.is_floating_point():
        raise NotImplementedError(f"Products are not implemented for {x.dtype} on CUDA.")
    if x.dtype != torch.float32 or not torch.backends.cuda.matmul.allow_tf32:
        return x
    rounded = ((x.detach().view(torch.int32) + 2**12) & -(2**13)).view(torch.float32)
    return x + (rounded - x.detach())


def _check_layouts(*lists):
    for tensors in zip(*lists, strict=True):
        strides = (tuple(s for s, n in zip(x.stride(), x.shape, strict=True) if n > 1) for x in tensors)
        if len(set(strides)) > 1 or len({x.dtype for x in tensors}) > 1:
            raise RuntimeError("params, grads, exp_avgs, and exp_avg_sqs must have same dtype and layout.")
