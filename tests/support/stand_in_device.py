"""A stand-in for a GPU: tensors that claim to be on the ``meta`` device but hold real values on the CPU.

Mixing one with a CPU tensor fails as it would on CUDA, and kernel launches and host syncs are counted. As on CUDA,
dividing by a Python number multiplies by its reciprocal. An upload is a host sync unless it comes from pinned memory
and is non-blocking. Calls that are known to be slow there are noted.
"""

from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from torchdetmetrics.ops import devices

DEVICE = torch.device("meta")
_WAITS = {"_local_scalar_dense", "nonzero", "masked_select", "bincount", "equal", "nms"}
_WAITS |= {"_unique2", "unique_consecutive", "unique_dim"}
_NO_KERNEL = {"empty", "empty_like", "new_empty", "empty_strided", "_unsafe_view", "_local_scalar_dense"}


class Shadow(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        self = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        self.held = values
        return self

    def as_subclass(self, kind):
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise AssertionError("Shadow tensors work inside FakeAccelerator() only.")


class _HostMemory(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is torch.Tensor.tolist and isinstance(args[0], Shadow):
            return args[0].cpu().tolist()
        if func is torch.Tensor.pin_memory:
            copy = args[0].clone()
            copy.stands_in_for_pinned = True
            return copy
        return func(*args, **kwargs or {})


class FakeAccelerator(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops, self.host_syncs, self.slow, self._host_memory = [], [], [], _HostMemory()
        self._pinning = mock.patch.object(devices, "_PINNED_FOR", ("cuda", DEVICE.type))

    def __enter__(self):
        self._pinning.start()
        self._host_memory.__enter__()
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        self._host_memory.__exit__(*error)
        self._pinning.stop()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.overloadpacket.__name__
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd"):
            TorchDispatchMode.__enter__(self)  # in inference mode composite ops arrive whole
            try:
                return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
            finally:
                TorchDispatchMode.__exit__(self, None, None, None)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        shadows = {id(tensor.held): tensor for tensor in tensors if isinstance(tensor, Shadow)}
        there = bool(shadows) if kwargs.get("device") is None else kwargs["device"] == DEVICE
        if not shadows and not there:
            return func(*args, **kwargs)
        on_host = [tensor for tensor in tensors if not isinstance(tensor, Shadow) and tensor.ndim]
        assert not on_host or name == "_to_copy", f"{func} mixes devices"

        masked = name in ("index", "index_put_") and any(i is not None and i.dtype == torch.bool for i in args[1])
        unsized = name == "repeat_interleave" and kwargs.get("output_size") is None
        uploads = name == "_to_copy" and not shadows
        staged = uploads and kwargs.get("non_blocking") and hasattr(args[0], "stands_in_for_pinned")
        if name in _WAITS or masked or unsized or not there or (uploads and not staged):
            self.host_syncs.append(name)
        if not func.is_view and name not in _NO_KERNEL:
            self.ops.append(name)
        outer_scan = name in ("cumsum", "cumsum_") and args[0].stride(args[1]) > 1 and args[0].shape[args[1]] > 64
        if name == "prod" or (outer_scan and args[0].ndim > 1):  # compiled at its first use; one thread per column
            self.slow.append(name)
        if name in ("div", "div_") and isinstance(args[1], (int, float)) and args[0].is_floating_point():
            func, args = getattr(torch.ops.aten, name.replace("div", "mul")).Tensor, (args[0], 1 / args[1])
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")
        args, kwargs = tree_map(lambda leaf: leaf.held if isinstance(leaf, Shadow) else leaf, (args, kwargs))
        result = func(*args, **kwargs)

        def wrapped(leaf):
            if not isinstance(leaf, torch.Tensor) or not there:
                return leaf
            if id(leaf) in shadows:
                return shadows[id(leaf)]
            with torch.inference_mode(leaf.is_inference()):
                return Shadow(leaf)

        return tree_map(wrapped, result)
