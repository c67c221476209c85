"""Where libnodes keeps files."""

from __future__ import annotations

import os
from pathlib import Path

CACHE_VARIABLE = "LIBNODES_CACHE_DIR"


def cache_folder() -> Path:
    """The folder for what can be built again; it is made if need be."""
    import platformdirs

    folder = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("libnodes")).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"cannot make the cache folder {folder} ({error.strerror}); set {CACHE_VARIABLE}") from error
    return folder
