"""Execution contexts: the shapes and addresses with which an engine is launched."""

import weakref
from functools import wraps

from standin.control import driver, is_faulty
from tests.standin.tensorrt.enums import IS_8, ProfilingVerbosity, refuse
from tests.standin.tensorrt.launches import Launch

_ALIGNMENT = 256


def _own_time(method):
    """Count the method's CPU time as the stand-in's. For the calls that each frame makes."""
    enter, leave = driver().standin_enter, driver().standin_leave

    @wraps(method)
    def timed(*arguments):
        enter()
        try:
            return method(*arguments)
        finally:
            leave()

    return timed


class Context:
    def __init__(self, engine):
        self._engine = engine
        self._shapes = {name: tensor.shape for name, tensor in engine._inputs.items()}
        self._output_shapes = None
        self._addresses = {}
        self._scratch = None
        # Queued launches outlast a change of addresses. A CUDA graph outlasts no change at all.
        self._set_ups = self._address_changes = 0
        self._warm = self._rebound = False
        self.nvtx_verbosity = ProfilingVerbosity.DETAILED
        self.active_optimization_profile = -1 if IS_8 and engine._limits and engine._contexts else 0

    def set_optimization_profile_async(self, profile_index, stream_handle):
        others = (each for each in self._engine._contexts if each is not self)
        taken = any(each.active_optimization_profile == profile_index for each in others)
        if profile_index != 0 or (taken and not self._engine._shares_profiles):
            self._refuse(f"Profile {profile_index} does not exist, or another context has it.")
            raise RuntimeError("Error in set optimization profile async.")
        self.active_optimization_profile = profile_index
        return True

    @_own_time
    def set_input_shape(self, name, shape):
        if self.active_optimization_profile < 0:
            return self._refuse("The context has no optimisation profile.")
        smallest, _, largest = self._engine._limits.get(name) or [self._shapes[name]] * 3
        if len(shape) != len(smallest) or not all(
            low <= size <= high for low, size, high in zip(smallest, shape, largest, strict=True)
        ):
            return self._refuse(f"The shape {tuple(shape)} of {name} is outside the profile.")
        if not self._rebound:
            driver().standin_count(b"rebinds", 1)
        self._shapes[name], self._output_shapes = tuple(shape), None
        self._warm, self._rebound = False, True
        self._set_ups += 1
        return True

    @_own_time
    def infer_shapes(self):
        if unset := [name for name, shape in self._shapes.items() if -1 in shape]:
            return unset
        try:
            self._output_shapes = self._output_shapes or self._engine._output_shapes(self._shapes)
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
            self._refuse(str(error))
            raise RuntimeError("infer_shapes error code: -1") from None
        return []

    def get_tensor_shape(self, name):
        if name in self._shapes:
            return self._shapes[name]
        if self.infer_shapes():
            return self._engine.get_tensor_shape(name)
        return self._output_shapes[name]

    @_own_time
    def set_tensor_address(self, name, memory):
        if name not in self._engine._tensors:
            return self._refuse(f"The engine has no tensor {name}.")
        if memory % _ALIGNMENT:
            return self._refuse(f"The address of {name} is not a multiple of {_ALIGNMENT}.")
        self._addresses[name] = memory
        self._address_changes += 1
        return True

    @_own_time
    def execute_async_v3(self, stream_handle):
        engine = self._engine
        if unset := self.infer_shapes() or engine._tensors.keys() - self._addresses.keys():
            return self._refuse(f"The shape or address of {sorted(unset)} is not set.")
        if self._scratch is None or self._scratch[1] < self._scratch_needed():
            return self._refuse("The context's device memory is not set, or is too small.")
        capturing = driver().standin_is_capturing(stream_handle)
        # The first launch with new shapes finishes their set-up, which synchronises.
        if capturing and (not self._warm or is_faulty("fail_capture", engine._traits)):
            driver().standin_spoil_capture(stream_handle)
            return self._refuse("The operation is not permitted while the stream is capturing.")
        self._warm, self._rebound = True, False
        launch = Launch(
            weakref.ref(self),
            engine._traits,
            self._set_ups,
            self._address_changes,
            self._shapes | self._output_shapes,
            dict(self._addresses),
            self._scratch,
        )
        status = launch.enqueue(stream_handle, capturing)
        return not status or self._refuse(f"The launch failed with CUDA error {status}.")

    def _scratch_needed(self):
        return self._engine._scratch_size(self._shapes.values())

    def _set_scratch(self, address, size):
        self._scratch = address, size
        self._set_ups += 1

    def _refuse(self, reason):
        refuse(self._engine._logger, reason)
        return False


class Context8(Context):
    # It is given no size, and so counts on having enough for the largest shapes.
    device_memory = property(
        fset=lambda self, address: self._set_scratch(address, self._engine.device_memory_size)
    )


class Context10(Context8):
    def update_device_memory_size_for_shapes(self):
        return 0 if self.infer_shapes() else self._scratch_needed()

    def set_device_memory(self, memory, size):
        self._set_scratch(memory, size)
