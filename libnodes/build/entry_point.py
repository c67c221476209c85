"""Adds jit's entry point to the C++ that DaCe generates, and edits that C++ to run on the caller's stream."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import dace

from ..sdfg import needs
from ..sdfg.operand import GPU_STORAGE
from .toolchain import gpu_backend

PREAMBLE, GPU_PREAMBLE = (
    "".join(f'#include "{Path(__file__).with_name(name)}"\n' for name in names)
    for names in (("call.h", "gpu_call.h", "host.h", "division.h"), ("kernels.h", "division.h"))
)
#: `libnodes_call` returns this, without running, on a stream that is being captured. Use `libnodes_capture` there.
CAPTURED = b"Captured"
#: `libnodes_open` returns this instead of a state if memory runs out.
NO_MEMORY = 1

_FIRST_DEVICE = "const int __dace_device = 0;"
# Matches a call of a function that host.h has a vector version of, unless the call may be inside a string.
_VECTORISABLE_CALL = re.compile(r'(?<![\w:.])(?:dace::math::)?(cos|erf|exp|expm1|log|log1p|sin|tanh)\((?!.*")')


@dataclass(frozen=True)
class Slot:
    """One argument of the entry point. It is a NumPy array, or the address of memory on the GPU."""

    name: str
    is_address: bool = False


@dataclass(frozen=True)
class _GpuCode:
    """The C++ that the entry point needs for a GPU, by the place where it goes."""

    before_open: str = ""
    after_open: str = ""
    before_run: str = ""
    after_run: str = ""
    before_close: str = ""
    functions: str = ""


_USE_FIRST_DEVICE = "const libnodes::call::OnFirstDevice on_first_device;"
_ON_FIRST_DEVICE = _GpuCode(before_open=_USE_FIRST_DEVICE, before_run=_USE_FIRST_DEVICE, before_close=_USE_FIRST_DEVICE)


def entry_point(sdfg: dace.SDFG, frame: str, slots: Sequence[Slot | None], on_stream: bool) -> str:
    """The frame's code with `libnodes_open`, `libnodes_call` and `libnodes_close` added. A slot of None is skipped."""
    position = {slot.name: index for index, slot in enumerate(slots) if slot}
    state = f"static_cast<{sdfg.name}_state_t*>(state)"

    def arguments(function: str) -> list[str]:
        """The C++ arguments for one of DaCe's exported functions, cast from the slots to its parameters' types."""
        declared = re.search(rf"DACE_EXPORTED [^\n(]*\b{function}_{sdfg.name}\((.*)\)", frame)
        assert declared is not None
        found = []
        for parameter in filter(None, declared[1].replace("__restrict__", "").split(",")):
            ctype, name = re.fullmatch(r"\s*(.*?)\s*(\w+)\s*", parameter).groups()  # type: ignore[union-attr]
            if name != "__state" and name not in position:
                raise TypeError(f"the program needs a value for {name}; pass it as a keyword")
            data = f"data[{position.get(name)}]"
            value = f"({ctype}){data}" if "*" in ctype else f"*({ctype}*){data}"
            found.append(state if name == "__state" else value)
        return found

    frame = re.sub(r"\bdace::aligned_(new|delete)_array\b", r"libnodes::pages::\1_array", frame)
    frame = _VECTORISABLE_CALL.sub(r"libnodes::call::vector_\1(", frame)
    header = object.__basicsize__
    data = "".join(
        f"call->slots()[{index}], "
        if slot is None or slot.is_address
        else f"libnodes::call::array_at<{header}>(call->slots()[{index}]).data, "
        for index, slot in enumerate(slots)
    )
    has_gpu, api = "__dace_init_cuda" in frame, gpu_backend()
    start = f"__dace_init_{sdfg.name}({', '.join(arguments('__dace_init'))})"
    caller = "libnodes::caller = call->caller;" * needs.is_needed(sdfg, needs.CALLS_PYTHON)
    gpu_failure = f"libnodes::call::gpu_failure({api}Error_t(__dace_gpu_last_error({state})))" if has_gpu else "nullptr"
    gpu_functions = f"""
DACE_EXPORTED void __dace_gpu_set_all_streams({sdfg.name}_state_t*, gpuStream_t);
DACE_EXPORTED int __dace_gpu_last_error({sdfg.name}_state_t*);"""
    parts = _on_a_stream(state) if has_gpu and on_stream else _ON_FIRST_DEVICE if has_gpu else _GpuCode()
    return f"""{_asynchronous(frame, api) if on_stream else frame}
{gpu_functions if has_gpu else ""}
DACE_EXPORTED void* libnodes_open(const void* frame) try {{
    [[maybe_unused]] const auto* const call = static_cast<const libnodes::call::Frame*>(frame);
    [[maybe_unused]] void* const data[] = {{{data}nullptr}};
    {parts.before_open}
    libnodes::Leftovers leftovers;  // While it lives, a failed GPU allocation throws.
    void* const state = {start};
    {parts.after_open}
    return state;
}} catch (const std::bad_alloc&) {{
    return reinterpret_cast<void*>({NO_MEMORY});
}}

static const char* libnodes_run(const libnodes::call::Frame* call, [[maybe_unused]] bool is_captured) {{
    if (libnodes::call::any_differs<{header}>(call->expected, call->slots())) return "";
    void* const data[] = {{{data}nullptr}};
    if (libnodes::call::is_irregular(call->spans, data)) return "";
    void* const state = call->state;
    {parts.before_run}{caller}
    __program_{sdfg.name}({", ".join(arguments("__program"))});
    {parts.after_run}
    const char* on_gpu = {gpu_failure};
    const char* ours = libnodes_take_failure(state);
    return ours ? ours : on_gpu;
}}

DACE_EXPORTED const char* libnodes_call(const void* frame) {{
    return libnodes_run(static_cast<const libnodes::call::Frame*>(frame), false);
}}
{parts.functions}
DACE_EXPORTED void libnodes_close(void* state) {{
    {parts.before_close}
    __dace_exit_{sdfg.name}({state});
}}
"""


def on_current_device(code: str) -> str:
    """Edit DaCe's GPU file so that it initialises on the current device instead of switching to device 0."""
    if code.count(_FIRST_DEVICE) != 1:
        raise RuntimeError("libnodes cannot find where DaCe's generated code chooses a GPU; it needs dace==2.0.0b2")
    return code.replace(_FIRST_DEVICE, f"int __dace_device = 0;\n(void){gpu_backend()}GetDevice(&__dace_device);")


def enqueue_from_one_thread(sdfg: dace.SDFG) -> None:
    """Make the parallel host maps that touch the GPU sequential.

    OpenMP's threads have neither the caller's device nor its capture mode, and would share one stream anyway.
    """
    for entry, state in sdfg.all_nodes_recursive():
        if isinstance(entry, dace.nodes.MapEntry) and entry.schedule is dace.ScheduleType.CPU_Multicore:
            inside = state.scope_subgraph(entry).all_nodes_recursive()
            arrays = [x.desc(parent.sdfg) for x, parent in inside if isinstance(x, dace.nodes.AccessNode)]
            edges = (*state.out_edges(entry), *state.in_edges(state.exit_node(entry)))
            arrays += [state.sdfg.arrays[edge.data.data] for edge in edges if not edge.data.is_empty()]
            if any(array.storage in GPU_STORAGE for array in arrays):
                entry.map.schedule = dace.ScheduleType.Sequential


def _on_a_stream(state: str) -> _GpuCode:
    """The GPU code for a program that runs on the caller's stream. `state` is the C++ for the program's state."""
    own_stream = f"{state}->gpu_context->internal_streams[0]"
    return _GpuCode(
        before_open="[[maybe_unused]] const libnodes::call::Relaxed relaxed;",
        # Persistent arrays are allocated on the state's own stream, and used on the caller's.
        after_open=f"if (state) (void)gpuStreamSynchronize({own_stream});",
        before_run=f"""const auto stream = static_cast<gpuStream_t>(call->stream);
    if (stream && !is_captured && libnodes::gpu::is_captured(stream)) return "{CAPTURED.decode()}";
    __dace_gpu_set_all_streams({state}, stream);
    const libnodes::call::Borrowing borrowing;""",
        after_run="if (!is_captured) borrowing.wait_if_scarce(stream);",
        # Persistent arrays are freed on a stream too. The last caller's may be gone, so use the state's own.
        before_close=f"(void)gpuDeviceSynchronize();\n    __dace_gpu_set_all_streams({state}, {own_stream});",
        functions="""
DACE_EXPORTED const char* libnodes_capture(const void* frame, void* is_released) {
    const auto* const call = static_cast<const libnodes::call::Frame*>(frame);
    const auto run = [&] { return libnodes_run(call, true); };
    return libnodes::call::Captured::run(static_cast<gpuStream_t>(call->stream), is_released, run);
}
""",
    )


def _asynchronous(frame: str, api: str) -> str:
    """Edit DaCe's code so that it does not wait for the GPU after each state and allocation.

    Allocations, releases and fills become stream-ordered. On one stream, only a copy to the host then needs a wait.
    """
    stream = "__state->gpu_context->streams[0]"
    frame = re.sub(
        rf"\b{api}Malloc\(\(void\*\*\)&(\w+), (.*)\)\);",
        rf"libnodes::call::allocate((void**)&\1, \2, {stream}));",
        frame,
    )
    frame = re.sub(rf"\b{api}Free\((\w+)\)\);", rf"{api}FreeAsync(\1, {stream}));", frame)
    frame = re.sub(rf"\b{api}Memset\((.*)\)\);", rf"{api}MemsetAsync(\1, {stream}));", frame)
    frame = re.sub(rf"\b{api}Memcpy(?:2D)?Async\((.*), {api}MemcpyHostToDevice,", r"libnodes::call::upload(\1,", frame)
    # With pinned host memory the waits must stay, since the GPU reads and writes it while the host goes on.
    if f"{api}MallocHost" in frame:
        return frame
    frame = re.sub(rf"DACE_GPU_CHECK\({api}(Stream|Device)Synchronize\(.*\)\);", "", frame)
    wait = f"DACE_GPU_CHECK({api}StreamSynchronize({stream}));"
    return re.sub(rf"{api}Memcpy(DeviceToHost|Default)\b[^;]*;", rf"\g<0> {wait}", frame)
