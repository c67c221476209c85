"""The cache on disk of binaries, their parts and records about them. All of a user's processes share it.

An entry is one file, `<key>-<digest of its contents>.<suffix>`. It is created by a rename, so a build that is killed
leaves none, and the digest reveals any damage.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import MissingLibraryError

FOLDER_VARIABLE = "LIBNODES_CACHE_DIR"
SIZE_VARIABLE = "LIBNODES_CACHE_SIZE"
_DEFAULT_SIZE = "1G"

# Only files with such names are ever removed, since the user may have chosen a folder that holds others.
_OURS = re.compile(r"([0-9a-f]{32})(-[0-9a-f]{16}\.(?:so|o|gch|json|cubin)|\.log|\.lock|\.build-\w+)")
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

# The libraries that this process's programs open by path. They must stay for as long as the process lives.
_in_use: set[Path] = set()


class CompilerError(Exception):
    """A compiler has failed. The message is all that it printed."""


@dataclass(frozen=True)
class Entry:
    path: Path
    size: int
    used: float


@dataclass(frozen=True)
class Source:
    """One file of C++ or CUDA, and the folders of all our headers that it includes. `title` names it in messages."""

    title: str
    suffix: str
    text: str
    folders: Sequence[Path]


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def stamp(paths: Iterable[str | Path]) -> str:
    """A digest of the sizes and modification times of some files. It does not read them."""

    def status(path: str | Path) -> object:
        with contextlib.suppress(OSError):
            return (found := os.stat(path)).st_size, found.st_mtime_ns
        return None

    return digest([(str(path), status(path)) for path in paths])


def tool_digest(*programs: str | None) -> str | None:
    """A digest that identifies compilers without running them, or None if one is missing."""
    files = [Path(program).resolve() for program in programs if program]
    return digest([(str(f), f.stat().st_size, f.stat().st_mtime) for f in files]) if all(programs) else None


def folder() -> Path:
    import platformdirs

    return Path(os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_dir("libnodes")).expanduser().absolute()


def limit() -> int:
    """The most bytes that the cache may hold."""
    text = os.environ.get(SIZE_VARIABLE) or _DEFAULT_SIZE
    found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([kmgt]?)(?:i?b)?\s*", text.lower())
    if not found:
        raise ValueError(f"{SIZE_VARIABLE} must be a size such as 500M or 2G, not {text!r}")
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))


def entries() -> list[Entry]:
    """All entries, the least recently used first."""
    found = []
    for path in _files():
        with contextlib.suppress(OSError):  # Another process may remove it.
            if path.name[32] == "-":  # After the key, a lock, a log or a build's folder has a dot.
                status = path.stat()
                found.append(Entry(path, status.st_size, status.st_mtime))
    return sorted(found, key=lambda entry: entry.used)


def fetch(
    contents: str, compiler: str | None, build: Callable[[Path], Path], title: str | None, suffix: str = ".so"
) -> Path:
    """Find or build the entry for two digests: that of its sources, and that of the compiler.

    `build` makes the file in the empty folder that it is given, while a terminal shows `title`. On a machine without a
    compiler, an entry from any compiler is accepted.
    """
    if found := look_up(contents + (compiler or ""), suffix):
        return found
    key, cap = contents + (compiler or digest()), limit()
    with _progress(title), locked(folder() / f"{key}.lock"):
        if found := look_up(key, suffix):
            return found
        _remove_leftovers(key)
        with _scratch(key, folder()) as scratch:
            built = _build_in(scratch, build)
            entry = built.replace(folder() / f"{key}-{file_digest(built)}{suffix}")
    _evict(cap, keep=entry)
    return entry


def recall(key: str) -> Any:
    """The record that `remember` stored under a key, or None."""
    with contextlib.suppress(OSError):
        return (found := look_up(key, ".json")) and json.loads(found.read_bytes())
    return None


def remember(key: str, value: object) -> None:
    """Store a record under a key of two digests. It only saves time, so a cache that cannot be written is no error."""
    with contextlib.suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
        _remove_leftovers(key)
        with _scratch(key, folder()) as scratch:
            (record := scratch / "record").write_text(json.dumps(value), "utf-8")
            record.replace(folder() / f"{key}-{file_digest(record)}.json")


def opened_by_path() -> list[Path]:
    """The libraries that any program of this process may open."""
    return sorted(path for path in _in_use if path.parent == folder())


def in_use(entry: Path) -> Path:
    """Note that a program of this process opens an entry by its path, so that it is not evicted."""
    _in_use.add(entry)
    return entry


def retain(name: str) -> bool:
    """Whether a library is still in the cache and undamaged. If so, this process will not evict it."""
    if is_there := look_up(*os.path.splitext(name)) is not None:
        _in_use.add(folder() / name)
    return is_there


def run_compiler(command: Sequence[str], variables: Mapping[str, str] | None = None) -> None:
    environment = {**os.environ, **(variables or {})}
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment)
    if result.returncode:
        raise CompilerError(result.stdout.decode(errors="replace"))


def compiled(
    source: Source,
    compiler: str | None,
    flags: Sequence[str],
    missing: str,
    target: object = None,
    variables: Mapping[str, str] | None = None,
    link: Callable[[str, list[str], Path], Path] | None = None,
) -> Path:
    """Find or build the shared library of a source.

    `missing` is the error message if there is no compiler. `target` is anything else that the binary depends on, such
    as the CPU. `link` replaces the single compiler command: it takes the compiler, its flags and an empty folder.
    """

    def in_one_command(compiler: str, options: list[str], scratch: Path) -> Path:
        file, library = scratch / f"source.{source.suffix}", scratch / "library.so"
        file.write_text(source.text, "utf-8")
        run_compiler([compiler, *options, str(file), "-o", str(library)], variables)
        return library

    def build(scratch: Path) -> Path:
        if compiler is None:
            raise MissingLibraryError(missing)
        includes = [word for path in source.folders for word in ("-I", str(path))]
        try:
            return (link or in_one_command)(compiler, [*flags, *includes], scratch)
        except CompilerError as error:
            raise report_failure(scratch, source.title, str(error)) from None

    headers = [file_digest(header) for path in source.folders for header in sorted(path.glob("*.*h"))]
    return in_use(fetch(digest(flags, source.text, headers, target), tool_digest(compiler), build, source.title))


def report_failure(scratch: Path, what: str, output: str) -> Exception:
    """An error that gives the compiler's first complaint, and where to read the rest."""
    for number in _FULL:
        if os.strerror(number) in output:
            return OSError(number, os.strerror(number))
    log = folder() / scratch.with_suffix(".log").name
    log.write_text(output, "utf-8", errors="replace")
    cause = re.search(r"(?:error|fatal)\s*:\s*(.*)", output, re.IGNORECASE)
    return RuntimeError(f"{what} could not be compiled: {cause[1] if cause else 'see the log'} (the log is {log})")


def clear() -> None:
    """Remove all entries, except those that some process is building."""
    from filelock import FileLock, Timeout

    for key in {path.name[:32] for path in _files()}:
        with contextlib.suppress(Timeout), FileLock(folder() / f"{key}.lock", timeout=0):
            _remove_leftovers(key)
            (folder() / f"{key}.lock").unlink(missing_ok=True)


@contextlib.contextmanager
def _scratch(key: str, parent: Path | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=f"{key}.build-", dir=parent, ignore_cleanup_errors=True) as name:
        yield Path(name)


def _build_in(scratch: Path, build: Callable[[Path], Path]) -> Path:
    """Build in `scratch`, or elsewhere if its path has special characters, which DaCe passes unquoted to a shell."""
    if re.fullmatch(r"[\w /.+-]*", str(scratch)):
        return build(scratch)
    with _scratch(scratch.stem, None) as plain:
        return Path(shutil.move(build(plain), scratch))


def _files(prefix: str = "") -> list[Path]:
    """Our files whose names start with `prefix`. A cache may hold many thousands, so this avoids a slow glob."""
    with contextlib.suppress(OSError):
        names = os.listdir(root := folder())
        return [root / name for name in names if name.startswith(prefix) and _OURS.fullmatch(name)]
    return []


def look_up(prefix: str, suffix: str = ".so") -> Path | None:
    """An undamaged entry whose name starts with `prefix`, or None. It is marked as recently used."""
    for path in _files(prefix):
        # A precompiled header is not verified, since reading it would take longer than using it.
        if path.suffix == suffix and (suffix == ".gch" or is_undamaged(path)):
            with contextlib.suppress(OSError):  # A cache that cannot be written is still of use.
                os.utime(path)
            return path
    return None


def is_undamaged(entry: Path) -> bool:
    with contextlib.suppress(OSError):
        return entry.stem.endswith(file_digest(entry))
    return False


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock file in the cache while writing to it."""
    from filelock import FileLock

    lock = FileLock(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise _unwritable(error) from error
    try:
        yield
    except OSError as error:
        if error.errno in _FULL:
            raise _unwritable(error) from error
        raise
    finally:
        lock.release()


def _unwritable(error: OSError) -> OSError:
    advice = "free space there and in the temporary folder, or " * (error.errno in _FULL) + f"set {FOLDER_VARIABLE}"
    return OSError(error.errno, f"cannot write to the cache in {folder()} ({error.strerror}); {advice}")


def _progress(title: str | None) -> contextlib.AbstractContextManager[object]:
    if not (title and sys.stderr and sys.stderr.isatty()):
        return contextlib.nullcontext()
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    progress = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    progress.add_task(f"libnodes: compiling {title}", total=None)
    return progress


def _remove_leftovers(key: str) -> None:
    """Remove a key's damaged entries, logs and folders of killed builds. No build of that key may be in progress."""
    for path in _files(key):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        elif path.suffix != ".lock":
            path.unlink(missing_ok=True)


def _evict(cap: int, keep: Path) -> None:
    """Remove the least recently used entries until at most `cap` bytes remain, except `keep` and those in use."""
    found = entries()
    total = sum(entry.size for entry in found)
    for entry in found:
        if total > cap and entry.path != keep and entry.path not in _in_use:
            total -= entry.size
            for path in (entry.path, folder() / f"{entry.path.name[:32]}.lock"):
                path.unlink(missing_ok=True)
