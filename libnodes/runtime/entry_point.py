"""The C++ that jit adds to DaCe's, and changes in it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import dace

from ..toolchain import gpu_backend

PREAMBLE, GPU_PREAMBLE = (
    "".join(f'#include "{Path(__file__).with_name(name)}"\n' for name in names)
    for names in (("call.h", "host.h", "division.h"), ("kernels.h", "division.h"))
)


@dataclass(frozen=True)
class Slot:
    """One argument of the entry point. It is a NumPy array, or the address of memory on the GPU or of a function."""

    name: str
    is_address: bool = False
    is_late: bool = False  # Then it is a result, and the function allocates it.


def entry_point(sdfg: dace.SDFG, frame: str, slots: Sequence[Slot | None], on_stream: bool) -> str:
    """The frame's code with `libnodes_open`, `libnodes_call` and `libnodes_close`. A slot of None is passed over."""
    position = {slot.name: index for index, slot in enumerate(slots) if slot}
    state = f"static_cast<{sdfg.name}_state_t*>(state)"

    def arguments(function: str) -> list[str]:
        declared = re.search(rf"DACE_EXPORTED [^\n(]*\b{function}_{sdfg.name}\((.*)\)", frame)
        assert declared is not None
        found = []
        for parameter in filter(None, declared[1].replace("__restrict__", "").split(",")):
            ctype, name = re.fullmatch(r"\s*(.*?)\s*(\w+)\s*", parameter).groups()  # type: ignore[union-attr]
            if name != "__state" and name not in position:
                raise TypeError(f"the program needs a value for {name}; pass it as a keyword")
            data = f"data[{position.get(name)}]"
            found.append(state if name == "__state" else f"({ctype}){data}" if "*" in ctype else f"*({ctype}*){data}")
        return found

    frame = frame.replace("dace::aligned_new_array<", "libnodes::call::temporary<")
    frame = re.sub(r"(?<![\w:.])(?:dace::math::)?exp\((?!.*\")", "libnodes::call::exponential(", frame)
    header = object.__basicsize__
    data = "".join(
        f"call->slots()[{index}], "
        if slot is None or slot.is_address
        else f"libnodes::call::array_at<{header}>(call->slots()[{index}]).data, "
        for index, slot in enumerate(slots)
    )
    has_gpu, api = "__dace_init_cuda" in frame, gpu_backend()
    prologue = (
        f"__dace_gpu_set_all_streams({state}, static_cast<{api}Stream_t>(call->stream));"
        if has_gpu and on_stream
        else ""
    )
    prologue += "libnodes::call::current = call;" * any(slot and slot.is_late for slot in slots)
    gpu_failure = f"libnodes::call::gpu_failure({api}Error_t(__dace_gpu_last_error({state})))" if has_gpu else "nullptr"
    gpu_functions = f"""
DACE_EXPORTED void __dace_gpu_set_all_streams({sdfg.name}_state_t*, gpuStream_t);
DACE_EXPORTED int __dace_gpu_last_error({sdfg.name}_state_t*);"""
    return f"""{_asynchronous(frame, api) if on_stream else frame}
{gpu_functions if has_gpu else ""}
DACE_EXPORTED void* libnodes_open(const void* frame) {{
    [[maybe_unused]] const auto* const call = static_cast<const libnodes::call::Frame*>(frame);
    [[maybe_unused]] void* const data[] = {{{data}nullptr}};
    return __dace_init_{sdfg.name}({", ".join(arguments("__dace_init"))});
}}

DACE_EXPORTED const char* libnodes_call(const void* frame) {{
    [[maybe_unused]] const auto* const call = static_cast<const libnodes::call::Frame*>(frame);
    if (libnodes::call::is_unlike<{header}>(call->expected, call->slots())) return "";
    void* const data[] = {{{data}nullptr}};
    if (libnodes::call::is_irregular(call->spans, data)) return "";
    void* const state = call->state;
    {prologue}
    __program_{sdfg.name}({", ".join(arguments("__program"))});
    const char* on_gpu = {gpu_failure};
    const char* ours = libnodes_take_failure(state);
    return ours ? ours : on_gpu;
}}

DACE_EXPORTED void libnodes_close(void* state) {{ __dace_exit_{sdfg.name}({state}); }}
"""


def _asynchronous(frame: str, api: str) -> str:
    """DaCe waits for the GPU after each state, and in each allocation. On one stream only the host has to wait."""
    stream = "__state->gpu_context->streams[0]"
    frame = re.sub(
        rf"\b{api}Malloc\(\(void\*\*\)&(\w+), (.*)\)\);",
        rf"libnodes::call::allocate((void**)&\1, \2, {stream}));",
        frame,
    )
    frame = re.sub(rf"\b{api}Free\((\w+)\)\);", rf"{api}FreeAsync(\1, {stream}));", frame)
    if f"{api}MallocHost" in frame:  # The GPU reads and writes pinned memory while the host goes on.
        return frame
    frame = re.sub(rf"DACE_GPU_CHECK\({api}(Stream|Device)Synchronize\(.*\)\);", "", frame)
    wait = f"DACE_GPU_CHECK({api}StreamSynchronize({stream}));"
    return re.sub(rf"{api}Memcpy(DeviceToHost|Default)\b[^;]*;", rf"\g<0> {wait}", frame)
