"""Maps that may fail. An iteration sets a flag, and a tasklet after the map raises."""

from __future__ import annotations

import dace
from dace.sdfg.nodes import AccessNode

from libnodes.extend import Place, cpp, cpp_literal, needs

from .maps import STORAGE, Maps, Storage


class Fallible(Maps):
    def flag(self, after: dace.nodes.Node | None) -> tuple[AccessNode, AccessNode]:
        """Add a failure flag. Return its access node after clearing, and an access node for its writers.

        The flag is cleared after the node `after`, which must lie in the library node's scope.
        """
        state, storage = self.state, STORAGE[self.site.place]
        flag, _ = self.site.sdfg.add_transient("__ln_failed", (1,), dace.int32, storage, find_new_name=True)
        cleared, failed = state.add_access(flag), state.add_access(flag)
        entry, exit_, _ = self.outer_map("clear", "", "")
        clear = self.tasklet("clear", "__y = 0")
        state.add_nedge(entry, clear, dace.Memlet())
        self.write([clear, exit_, cleared], "__y", dace.Memlet(f"{flag}[0]"))
        if after is not None:
            state.add_nedge(after, entry, dace.Memlet())
        return cleared, failed

    def check(self, failed: AccessNode, raising: str, message: str) -> dace.nodes.Tasklet:
        """Add the tasklet that tests the flag. On the host it runs the statement `raising`; in a kernel it traps."""
        site = self.site
        if site.place is Place.KERNEL:
            raising = f'printf("%s", {cpp_literal(f"{site.where}: {message}")}); __trap();'
        elif site.place is Place.GPU:
            name, _ = site.sdfg.add_transient("__ln_failed", (1,), dace.int32, Storage.CPU_Heap, find_new_name=True)
            on_gpu, failed = failed, self.state.add_access(name)
            self.state.add_nedge(on_gpu, failed, dace.Memlet(f"{on_gpu.data}[0]"))
        check = cpp.tasklet("check_matrices", f"if (__failed) {{ {raising} }}", (), [needs.RAISES], side_effects=True)
        self.state.add_node(check)
        self.read([failed, check], "__failed", dace.Memlet(f"{failed.data}[0]"))
        return check
