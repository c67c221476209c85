"""Compilers, and the cache of the libraries that a backend builds for itself."""

from ..build import cache, nvrtc, toolchain
from ..build.host_compiler import HostCompiler
from ..measure.hardware import cores

__all__ = ["HostCompiler", "cache", "cores", "nvrtc", "toolchain"]
