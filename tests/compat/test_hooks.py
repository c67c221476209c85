"""These fail first, and by name, when DaCe moves something that libnodes relies on."""

import inspect

import pytest

from libnodes.compat import hooks

PARAMETERS = {
    "function": "name",
    "operator": "class_or_name optype otherclass",
    "method": "class_or_name method_name",
    "attribute": "class_or_name attr_name",
    "ufunc": "ufunc_method",
    "global attribute": "self node",
    "program": "self program is_tasklet",
    "statement": "self node",
    "assignment": "self node",
    "augmented assignment": "self node",
    "result name": "self output_index default",
    "parsed call": "self node create_callbacks",
    "call argument": "self arg",
    "name": "self node",
    "field": "self node",
    "subscript": "self node inference",
    "index": "self s multidim",
    "argument types": "self given_args given_kwargs",
    "call arguments": "self sdfg args kwargs",
    "has replacement": "callobj parent_object node",
    "mpi": "",
    "cache key": "self arg_types closure_types closure_constants specified_args",
    "environment": "env_name",
    "neighbours": "iterable",
    "propagation": "memlets arr params rng defined_variables undefined_variables use_dst",
    "state fusion": "self graph expr_index sdfg permissive",
    "expand": "self state_or_sdfg state_or_impl kwargs",
    "gpu transformation": "self _ sdfg",
    "fast implementations": "sdfg device blocklist find_fast_library_fn",
    "replacement in code": "codeblock repl node sdfg",
    "promotable scalars": "sdfg transients_only integers_only",
    "late size": "node desc state fsymbols",
    "printed division": "expr",
    "next states": "sdfg state",
    "frame code": "self sdfg schedule cfg_id",
    "map entry": "self sdfg cfg dfg state_id node function_stream callsite_stream",
    "map exit": "self sdfg cfg dfg state_id node function_stream callsite_stream",
    "scope allocation": "self sdfg cfg scope function_stream callsite_stream",
    "scope deallocation": "self sdfg cfg scope function_stream callsite_stream",
    "kernel arguments": "self defined_syms shared_transients",
    "map indices": "self sdfg state symbols",
    "streams": "self sdfg default_stream default_event",
    "gpu code": "self",
    "gpu release": "self sdfg cfg dfg state_id node nodedesc function_stream callsite_stream",
    "save": "self filename use_pickle hash exception compress readable include_transformation_history",
    "compile": "self output_file validate return_program_handle",
    "program folder": "sdfg code_objects out_path config folder_mode",
    "build": "program_folder program_name output_stream folder_mode",
    "load": "library_path sdfg stub_library_path",
    "open library": "self",
    "code generator": "self sdfg",
    "argument conversion": "self args kwargs",
    "one argument": "arg argtype name allow_views symbols callback_retval_references argument_to_pyobject",
    "call": "self callargs initargs do_gpu_check",
    "backward pass": "self",
    "cleared gradient": "self forward_state forward_node memlet",
}


@pytest.mark.parametrize("point", hooks.POINTS)
def test_the_hook_is_installed_on_the_function_that_it_was_written_for(point):
    patched = getattr(*hooks.locate(point))
    assert patched.__code__.co_filename == hooks.__file__
    assert list(inspect.signature(patched).parameters) == PARAMETERS[point].split()


def test_a_point_that_has_moved_is_named(monkeypatch):
    monkeypatch.setitem(hooks.POINTS, "moved", "dace.sdfg.sdfg:SDFG.gone")
    with pytest.raises(ImportError, match=r"SDFG\.gone"):
        hooks.locate("moved")
