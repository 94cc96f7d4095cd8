"""The packages of the extra, loaded on first use, and their errors as ours."""

from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

from anabranch.errors import Error, error

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_NO_DRIVER = ("cudaErrorInsufficientDriver", "cudaErrorNoDevice", "cudaErrorStubLibrary")
_NO_MEMORY = ("cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY", "CUBLAS_STATUS_ALLOC_FAILED")


@cache
def package(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as cause:
        raise missing(name) from cause


def missing(name: str) -> Error:
    advice = "pip install 'anabranch[cuda]', or 'anabranch[cuda12]' for CUDA 12"
    return error(ImportError, f"running on a GPU needs {name}: {advice}")


def failure(description: str) -> Error:
    """The error for a status, which `description` names."""
    if any(name in description for name in _NO_DRIVER):
        return error(RuntimeError, f"there is no GPU with a suitable CUDA driver ({description})")
    if any(name in description for name in _NO_MEMORY):
        return error(MemoryError, f"the GPU is out of memory ({description})")
    return error(RuntimeError, f"CUDA failed: {description}")


def ours(cause: Exception) -> Error:
    """CuPy checks each status itself. This is what it raises, as an `ab.Error`."""
    if isinstance(cause, MemoryError):
        return error(MemoryError, f"the GPU is out of memory: {cause}")
    return failure(str(cause))


def checked(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """The functions on the path of every call do this by hand, which is quicker."""

    @wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except Error:
            raise
        except (MemoryError, RuntimeError) as cause:
            raise ours(cause) from cause

    return call


def driver_function(name: str) -> Callable[..., Any]:
    """A function of cuda.bindings, which gives only what comes after its status."""
    function = getattr(package("cuda.bindings.driver"), name)

    def call(*arguments: object) -> Any:
        results = function(*arguments)
        if results[0]:
            raise failure(f"{name} gave {results[0].name}")
        return results[1:]

    return call


def call_driver(name: str, *arguments: object) -> Any:
    return driver_function(name)(*arguments)
