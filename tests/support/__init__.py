"""The helpers that several test files share."""

import pytest

# Without this, a failed assertion in a helper would not show its values.
pytest.register_assert_rewrite(f"{__name__}.dataflows", f"{__name__}.statements", f"{__name__}.traversals")
