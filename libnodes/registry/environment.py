"""Environments: what a tasklet needs in order to compile and run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from .. import dace_private
from ..errors import MissingLibraryError


@dataclass(frozen=True)
class Installation:
    """A library or tool that `Environment.find` has found.

    Args:
        path: The file or folder.
        version: Its version, as `libnodes doctor` shows it.
    """

    path: str
    version: str = "unknown"


class Environment:
    """The base class of environments, which give a tasklet its headers, libraries and set-up code.

    A subclass is registered with DaCe under its class name, unless it is declared with `abstract=True`. It sets only
    those of DaCe's fields that it needs, and overrides `find` if it depends on something installed.
    """

    cmake_minimum_version: ClassVar[Any] = None
    cmake_packages: ClassVar[Any] = []
    cmake_variables: ClassVar[Any] = {}
    cmake_includes: ClassVar[Any] = []
    cmake_libraries: ClassVar[Any] = []
    cmake_compile_flags: ClassVar[Any] = []
    cmake_link_flags: ClassVar[Any] = []
    cmake_files: ClassVar[Any] = []
    headers: ClassVar[Any] = []
    state_fields: ClassVar[Any] = []
    init_code: ClassVar[Any] = ""
    finalize_code: ClassVar[Any] = ""
    dependencies: ClassVar[Any] = []

    #: How to install it. This ends the sentence "X was not found; ...".
    advice: ClassVar[str] = "install it"
    #: The name that messages use for the library, if that is not the name of the class.
    label: ClassVar[str | None] = None
    #: A sentence for `libnodes doctor`.
    caveat: ClassVar[str | None] = None
    #: Whether the library has a pool of threads beside OpenMP's. Small maps in a loop with it then use one thread.
    has_own_threads: ClassVar[bool] = False
    #: Whether its code starts threads only through `libnodes::host::share`, so that a loop can keep one thread team.
    joins_a_team: ClassVar[bool] = False

    full_class_path: ClassVar[Callable[[], str]]  # Returns the name by which tasklets refer to the environment.

    def __init_subclass__(cls, abstract: bool = False) -> None:
        if not abstract:
            dace_private.register_environment(cls, cls.__name__)

    @classmethod
    def find(cls) -> Installation | None:
        """Look for the library, and return None if it is absent.

        The default suits an environment that needs nothing.
        """
        return Installation("built in")

    @classmethod
    def missing(cls) -> str | None:
        """The reason why the library cannot be used on this machine, with advice, or None if it can."""
        absent = [description for description, is_present in cls.devices().values() if not is_present]
        if absent:
            return absent[0]
        return cls.damage() if cls.is_installed() else cls.not_found()

    @classmethod
    def damage(cls) -> str | None:
        """What is wrong with the installation that was found and how to repair it, or None if nothing is."""
        return None

    @classmethod
    def not_found(cls) -> str:
        """The message for a library that is not installed."""
        return f"{cls.label or cls.__name__} was not found; {cls.advice}"

    @classmethod
    def devices(cls) -> dict[str, tuple[str, bool]]:
        """For `libnodes doctor`: each kind of device that it needs, with a description and whether one was found."""
        return {}

    @classmethod
    def is_installed(cls) -> bool:
        """Whether `find` finds the library."""
        return cls.find() is not None

    @classmethod
    def require(cls) -> Installation:
        """The installation that `find` finds. Raises MissingLibraryError if there is none."""
        found = cls.find()
        if found is None:
            raise MissingLibraryError(cls.not_found())
        return found
