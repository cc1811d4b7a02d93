"""A loaded program, and calls of it."""

import dataclasses
import json
import os
import re
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xlac_runtime import _native
from xlac_runtime._array import Array, bytes_of, dtype_of


@dataclasses.dataclass(frozen=True)
class Input:
    """An argument of a model. `element` is StableHLO's name for its type, and each size is within the two shapes."""

    name: str
    element: str
    min_shape: tuple[int, ...]
    max_shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self.element)


class Model:
    """A `.pjx` on a device of its target. Any number of threads may call it, and it runs without the GIL."""

    def __init__(self, path: str | os.PathLike[str], device: int = 0) -> None:
        wheels = [folder for folder in sys.path if folder and os.path.isdir(os.path.join(folder, "nvidia"))]
        self._program = _native.Program(path, device, wheels)
        signatures = [known["signature"] for known in json.loads(self._program.describe())["specialisations"]]
        self.inputs = tuple(
            Input(
                versions[0]["name"] or f"arr_{position}",
                versions[0]["type"],
                tuple(map(min, zip(*(one.get("min_shape", one["shape"]) for one in versions), strict=True))),
                tuple(map(max, zip(*(one["shape"] for one in versions), strict=True))),
            )
            for position, versions in enumerate(zip(*(known["parameters"] for known in signatures), strict=True))
        )
        self.outputs = _output_names([output["name"] for output in signatures[0]["outputs"]])
        self._positions = {known.name: position for position, known in enumerate(self.inputs)}
        self._aliases: dict[int, int] = {alias["parameter"]: alias["output"] for alias in signatures[0]["aliases"]}

    def __call__(self, /, *arguments: Any, **named: Any) -> dict[str, np.ndarray]:
        """Runs the model, and copies its outputs to the host."""
        return {name: output.numpy() for name, output in self.run(*arguments, **named).items()}

    def run(self, /, *arguments: Any, **named: Any) -> dict[str, Array]:
        """Runs the model, and leaves its outputs on the device. An `Array` that is donated is used up."""
        return dict(zip(self.outputs, self._execute(self._bind(arguments, named, {})), strict=True))

    def session(self, /, **initial: Any) -> "Session":
        """A new sequence of calls. Its state is zero unless `initial` gives it."""
        return Session(self, initial)

    def _execute(self, arguments: Sequence[Array]) -> list[Array]:
        return [Array(output) for output in self._program.execute([argument._native for argument in arguments])]

    def _position(self, name: str) -> int:
        return self._positions[name] if name in self._positions else self._program.parameter_position(name)

    def _bind(self, arguments: Sequence[Any], named: Mapping[str, Any], state: Mapping[int, Array]) -> list[Array]:
        free = [position for position in range(len(self.inputs)) if position not in state]
        if len(arguments) > len(free):
            raise TypeError(f"the model takes {len(free)} arguments, but was given {len(arguments)}")
        given = {**state, **dict(zip(free, arguments, strict=False))}
        for name, value in named.items():
            if (position := self._position(name)) in given:
                raise TypeError(f"the argument {self.inputs[position].name!r} is given twice")
            given[position] = value
        if missing := [known.name for position, known in enumerate(self.inputs) if position not in given]:
            raise TypeError(f"the model also needs {', '.join(map(repr, missing))}")
        return [self._to_device(given[position], known) for position, known in enumerate(self.inputs)]

    def _to_device(self, value: Any, wanted: Input) -> Array:
        if isinstance(value, Array):
            return value
        device, stream = self._program.device()
        if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__") and value.__dlpack_device__() == device:
            try:
                return Array(self._program.adopt(value.__dlpack__(stream=stream)))
            except BufferError as error:
                if stream is not None:
                    raise BufferError(f"cannot share the argument {wanted.name!r}: {error}") from None
        array = np.asarray(value, order="C")
        if array.dtype != wanted.dtype:
            array = _converted(array, wanted, has_type=hasattr(value, "dtype"))
        return Array(self._program.upload(wanted.element, array.shape, bytes_of(array)))


class Session:
    """Calls of one model that share state, such as a key-value cache, which stays on the device.

    The state is the donated arguments. After each call, the outputs that took their memory replace them.
    """

    def __init__(self, model: Model, initial: Mapping[str, Any]) -> None:
        if not model._aliases:
            raise ValueError("the model has no state: export it with `donate`")
        self._model, self._lock = model, threading.Lock()
        values = {model._position(name): value for name, value in initial.items()}
        if others := [model.inputs[position].name for position in values if position not in model._aliases]:
            raise ValueError(f"{others[0]!r} is not donated, and so is no part of the state")
        self._state = {}
        for position in model._aliases:
            known = model.inputs[position]
            value = values[position] if position in values else np.zeros(known.min_shape, known.dtype)
            self._state[position] = model._to_device(value, known)

    @property
    def state(self) -> dict[str, Array]:
        """By the arguments' names. The next call uses these arrays up."""
        return {self._model.inputs[position].name: array for position, array in self._state.items()}

    def __call__(self, /, *arguments: Any, **named: Any) -> dict[str, np.ndarray]:
        """Takes the other arguments, and gives the other outputs."""
        model = self._model
        with self._lock:
            outputs = dict(enumerate(model._execute(model._bind(arguments, named, self._state))))
            self._state = {position: outputs.pop(output) for position, output in model._aliases.items()}
        return {model.outputs[position]: output.numpy() for position, output in outputs.items()}


def _converted(array: np.ndarray, wanted: Input, has_type: bool) -> np.ndarray:
    """Integers are converted if their values fit, and Python's floats are rounded. Any other mismatch is an error."""
    if array.dtype.kind in "biu" and wanted.dtype.kind in "biu":
        converted = array.astype(wanted.dtype)
        if np.array_equal(converted, array):
            return converted
    elif not has_type and (array.size == 0 or (array.dtype.kind in "iuf" and wanted.dtype.kind not in "biu")):
        return array.astype(wanted.dtype)
    raise TypeError(f"the argument {wanted.name!r} must be {wanted.dtype}, but is {array.dtype}")


def _output_names(names: Sequence[str | None]) -> tuple[str, ...]:
    """JAX's `result['cache'][0]` becomes `cache.0`. An output with no name of its own is `arr_N`, as in `xlac run`."""
    short = [re.sub(r"^result\b\.?", "", ".".join(re.findall(r"[^][.'\"]+", name or ""))) for name in names]
    return tuple(
        name if name and not name.isdigit() and short.count(name) == 1 else f"arr_{position}"
        for position, name in enumerate(short)
    )
