"""Every patch of DaCe, with a module or a package for each part of DaCe. Importing this installs them."""

from . import frame, gpu_code, host_code, library_nodes, parser, programs, symbolic, transformations  # noqa: F401
