"""Runs the host's compiler, and keeps in the cache what programs share: parsed headers and compiled kernels."""

from __future__ import annotations

import os
import platform
import re
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from dace.codegen.compiler import host_isa_id

from . import cache
from .toolchain import most_compilers

_LEADING_LINES = re.compile(r'(?:[ \t]*(?:#include [<"].*|#define \w+|/\*.*\*/)?\n)*')
_ROOM_FOR_HEADERS = 512 << 20  # A precompiled header takes 50 to 100 MiB, which would crowd a smaller cache.
# If more kernels are missing, they compile faster in the program's own file, where they share their templates.
_MOST_NEW_KERNELS = 8


@dataclass(frozen=True)
class HostCompiler:
    path: str
    flags: Sequence[str]
    link_flags: Sequence[str] = ()
    may_precompile: bool = True
    #: Flags that the leading includes do not need. Programs that differ only in these share a precompiled header.
    body_flags: Sequence[str] = ()
    #: Instances of templates from the leading includes. Each is compiled once, and kept in the cache.
    shared_kernels: Sequence[str] = ()

    def link(self, text: str, scratch: Path, others: Callable[[], list[Path]] = list) -> Path:
        """Compile and link a source to a shared library in an empty folder. Raises `cache.CompilerError`.

        `others` builds further object files in parallel.
        """
        with ThreadPoolExecutor(1) as pool:
            further = pool.submit(others)
            objects = [*self._objects(text, scratch), *further.result()]
        library = scratch / "library.so"
        self.run("-shared", *self._quick_linker(), *objects, *self.link_flags, "-o", library)
        return library

    def _objects(self, text: str, scratch: Path) -> list[Path]:
        """Compile the source, and in parallel the shared kernels that the cache lacks. Returns all object files."""
        headers = _Headers(self, _LEADING_LINES.match(text)[0], scratch)  # type: ignore[index]
        body, kernels = text[len(headers.text) :], self.shared_kernels
        is_optimised = any(re.fullmatch("-O[^0]*", flag) for flag in self.flags)
        if not is_optimised or sum(not headers.has_kernel(kernel) for kernel in kernels) > _MOST_NEW_KERNELS:
            kernels = []
        with ThreadPoolExecutor(most_compilers()) as pool:
            declarations = "".join(f"extern template {kernel};\n" for kernel in kernels)
            own = pool.submit(headers.compile, declarations + body, scratch)
            shared = list(pool.map(headers.kernel, kernels))
            return [own.result(), *shared]

    def run(self, *arguments: str | Path) -> None:
        cache.run_compiler([self.path, *self.flags, *map(str, arguments)])

    def _quick_linker(self) -> list[str]:
        """The flag that selects gold, which takes a third of ld's time.

        Only a gold beside the compiler is used, since another might not read that compiler's object files.
        """
        has_gold = platform.machine() == "x86_64" and shutil.which("ld.gold", path=os.path.dirname(self.path))
        return ["-fuse-ld=gold"] if has_gold and not any("-fuse-ld" in flag for flag in self.link_flags) else []


class _Headers:
    """The includes at the start of a source. They are precompiled when a second program uses them."""

    def __init__(self, compiler: HostCompiler, text: str, scratch: Path) -> None:
        self.text, self._compiler, self._tool = text, compiler, cache.tool_digest(compiler.path)
        self._file = scratch / "headers.h"
        self._file.write_text(text, "utf-8")
        key = cache.digest(text, compiler.flags, host_isa_id())
        is_known, files = self._included_files(key)
        self._key = cache.digest(key, files)
        self._precompiled = None
        if is_known and compiler.may_precompile and cache.limit() >= _ROOM_FOR_HEADERS:
            self._precompiled = cache.fetch(self._key, self._tool, self._precompile, None, ".gch")
            self._file.with_name("headers.h.gch").symlink_to(self._precompiled)

    def compile(self, body: str, folder: Path) -> Path:
        """Compile `body` after these includes, to an object file in `folder`."""
        source, result = folder / "source.cpp", folder / "source.o"
        source.write_text(body, "utf-8")
        arguments = [*self._compiler.body_flags, "-include", str(self._file), "-c", str(source), "-o", str(result)]
        try:
            self._compiler.run(*arguments)
        except cache.CompilerError:
            # The precompiled header is too large to verify at each use, so it is verified only after an error.
            if not self._precompiled or cache.is_undamaged(self._precompiled):
                raise
            for path in (self._precompiled, self._file.with_name("headers.h.gch")):
                path.unlink(missing_ok=True)
            self._compiler.run(*arguments)
        return result

    def has_kernel(self, declaration: str) -> bool:
        return cache.look_up(f"{cache.digest(self._key, declaration)}{self._tool}", ".o") is not None

    def kernel(self, declaration: str) -> Path:
        """The object file of one instance of a function template."""

        def build(folder: Path) -> Path:
            return self.compile(f"template {declaration};\n", folder)

        return cache.fetch(cache.digest(self._key, declaration), self._tool, build, None, ".o")

    def _precompile(self, folder: Path) -> Path:
        self._compiler.run("-x", "c++-header", self._file, "-o", folder / "headers.gch")
        return folder / "headers.gch"

    def _included_files(self, key: str) -> tuple[bool, str]:
        """Whether the cache has seen the included files as they are now, and a digest of their sizes and times."""
        if found := cache.recall(key + str(self._tool)):
            names, stamp = found
            if cache.stamp(names) == stamp:
                return True, stamp
        rule = self._file.with_suffix(".d")
        self._compiler.run("-x", "c++", "-M", "-MT", "headers", self._file, "-MF", rule)
        # The output is a rule for make: its target, our own file, and then the headers, with make's escapes.
        words = re.findall(r"(?:\\[ #]|[^\s\\])+", os.fsdecode(rule.read_bytes()))[2:]
        names = [re.sub(r"\\(.)|\$(\$)", r"\1\2", word) for word in words]
        cache.remember(key + str(self._tool), [names, stamp := cache.stamp(names)])
        return False, stamp
