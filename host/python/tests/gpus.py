"""The CUDA driver through ctypes, and stand-ins for the tensors of libraries that use it."""

import contextlib
import ctypes
import sys
import types
from ctypes import byref, c_size_t, c_void_p

import numpy
from buffers import capsule_pointer

_cuda, _libc = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(None)
LEGACY = 1


def call(name, *arguments):
    """Call a function of the driver, which must succeed."""
    assert getattr(_cuda, name)(*arguments) == 0, name


def _made(name, *arguments):
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle.value


def count():
    """Return how many GPUs there are."""
    return _made("cuDeviceGetCount")


def start(gpu=0):
    """Make a GPU's primary context this thread's."""
    call("cuInit", 0)
    call("cuCtxSetCurrent", c_void_p(_made("cuDevicePrimaryCtxRetain", gpu)))


def new_stream():
    """Return a stream that the default one does not wait for."""
    return _made("cuStreamCreate", 1)


class Memory:
    """Bytes on the GPU, which all have one value."""

    dtype = "uint8"

    def __init__(self, length, value=0):
        self.address, self.shape = _made("cuMemAlloc_v2", c_size_t(length)), (length,)
        self.fill(value, LEGACY)
        call("cuCtxSynchronize")

    def fill(self, value, stream):
        """Queue what stands for a kernel."""
        length = c_size_t(self.shape[0])
        call("cuMemsetD8Async", c_void_p(self.address), value, length, c_void_p(stream))

    def seen(self):
        """Return what a kernel would now read."""
        into = ctypes.create_string_buffer(self.shape[0])
        call("cuMemcpyDtoH_v2", into, c_void_p(self.address), c_size_t(len(into)))
        return into.raw

    @contextlib.contextmanager
    def filling_late(self, value, stream):
        """Queue a fill behind a gate, and give the function that opens it."""
        gate = ctypes.create_string_buffer(64)
        _libc.sem_init(gate, 0, 0)
        call("cuLaunchHostFunc", c_void_p(stream), _libc.sem_wait, gate)
        self.fill(value, stream)
        try:
            yield lambda: _libc.sem_post(gate)
        finally:
            _libc.sem_post(gate)
            call("cuStreamSynchronize", c_void_p(stream))


class CudaArray(Memory):
    """Has only the CUDA array interface."""

    stream, changes = None, types.MappingProxyType({})

    @property
    def __cuda_array_interface__(self):
        data = {"data": (self.address, False), "stream": self.stream, **self.changes}
        return {"version": 3, "shape": self.shape, "typestr": "|u1", **data}


class DlpackTensor(Memory):
    """Has only DLPack, and makes a consumer's stream wait for its own."""

    stream = None

    def __dlpack__(self, *, stream=None, **_options):
        if stream is not None and self.stream is not None:
            event = c_void_p(_made("cuEventCreate", 2))
            call("cuEventRecord", event, c_void_p(self.stream))
            call("cuStreamWaitEvent", c_void_p(stream), event, 0)
        capsule = numpy.empty(self.shape, numpy.uint8).__dlpack__(max_version=(1, 0))
        start = capsule_pointer(capsule, b"dltensor_versioned")
        c_void_p.from_address(start + 32).value = self.address
        ctypes.c_int32.from_address(start + 40).value = 2
        return capsule


class TorchTensor(DlpackTensor):
    """Like PyTorch's, it knows no stream, and is exported only while its GPU is the current one."""

    is_cuda, device, current_device = True, "cuda:0", None

    def __dlpack__(self, **options):
        if TorchTensor.current_device != self.device:
            raise BufferError("it is on another GPU")
        return super().__dlpack__(max_version=options["max_version"])

    def detach(self):
        """Return it as it is."""
        return self

    def untyped_storage(self):
        """Return what knows its length."""
        return types.SimpleNamespace(nbytes=lambda: self.shape[0])

    is_conj = is_neg = staticmethod(lambda: False)


def pretend_pytorch(monkeypatch):
    """Have a module `torch` whose current stream is `TorchTensor.stream`."""

    @contextlib.contextmanager
    def device(name):
        TorchTensor.current_device = name
        yield
        TorchTensor.current_device = None

    def current_stream(_device):
        return types.SimpleNamespace(cuda_stream=TorchTensor.stream or 0)

    cuda = types.SimpleNamespace(device=device, current_stream=current_stream)
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(Tensor=TorchTensor, cuda=cuda))
