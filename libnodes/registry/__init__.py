"""Libraries, their expansions and environments, the defaults, and the choice among them."""

from . import programs  # noqa: F401 (it installs hooks)
