"""Small graphs for tests."""

import dace

from libnodes.nodes.node import nodes_of

M, K, N = (dace.symbol(name) for name in "MKN")


def product_program(dtype=dace.float64):
    """A new program each time, since each keeps its binaries."""

    @dace.program
    def product(a: dtype[M, K], b: dtype[K, N]):
        return a @ b

    return product


def graph_of(node, inputs, output, dtype=dace.float64, name="by_hand", wcr=None):
    """`inputs` maps connectors to memlets such as "a[0:3, 1]" with the array's shape, or to a shape alone."""
    sdfg = dace.SDFG(name)
    state = sdfg.add_state()

    def memlet(connector, given):
        text, shape = given if isinstance(given[0], str) else (connector.lstrip("_"), given)
        array = text.partition("[")[0]
        if array not in sdfg.arrays:
            sdfg.add_array(array, shape, dtype)
        return dace.Memlet(text) if "[" in text else sdfg.make_array_memlet(array)

    for connector, given in inputs.items():
        read = memlet(connector, given)
        node.add_in_connector(connector, force=True)
        state.add_edge(state.add_read(read.data), None, node, connector, read)
    ((connector, given),) = output.items()
    written = memlet(connector, given)
    written.wcr = wcr
    node.add_out_connector(connector, force=True)
    state.add_edge(node, connector, state.add_write(written.data), None, written)
    return sdfg


def only_node(sdfg):
    ((node, _),) = nodes_of(sdfg)
    return node
