"""Work beyond plain indexing. Each function gives indexkit's call, and its peers' by name.

`put` moves an array to the device under test; on the CPU it leaves it a NumPy array.
"""

import numpy as np

import indexkit as ik

from . import datasets


def _tensors(put, *arrays):
    torch = optional("torch")
    return [torch.as_tensor(put(array)) for array in arrays]


def optional(name):
    """A peer's module, or the error that makes asv skip a benchmark."""
    try:
        return __import__(name)
    except ImportError:
        raise NotImplementedError(f"needs {name}") from None


def embedding(put):
    """Forward and dense backward pass."""
    table, ids, grad = _tensors(put, *datasets.embedding())
    torch = optional("torch")
    table.requires_grad_()

    def through(look_up):
        return lambda: torch.autograd.grad(look_up(), table, grad)[0]

    return through(lambda: ik.getitem(table, ids)), {
        "torch embedding": through(lambda: torch.nn.functional.embedding(ids, table)),
        "torch index_select": through(lambda: table.index_select(0, ids)),
    }


def take_along_axis(put):
    x, columns, _ = map(put, datasets.along_axis())
    peers = {"torch gather": lambda: tensors[0].gather(1, tensors[1])}
    if isinstance(x, np.ndarray):
        peers["NumPy"] = lambda: np.take_along_axis(x, columns, 1)
    tensors = _tensors(lambda array: array, x, columns)
    return lambda: ik.take_along_axis(x, columns, 1), peers


def scatter_add(put):
    x, columns, values = _tensors(put, *datasets.along_axis())
    own = x.clone()
    return lambda: ik.aten.scatter_add_(own, 1, columns, values), {
        "torch scatter_add_": lambda: x.scatter_add_(1, columns, values)
    }


def coalesce(put):
    table, ids, grad = _tensors(put, *datasets.embedding())
    torch = optional("torch")

    def with_torch():
        sparse = torch.sparse_coo_tensor(ids[None], grad, table.shape, check_invariants=False)
        return sparse.coalesce().values()

    return lambda: ik.coalesce(ids, grad, len(table))[1], {"torch coalesce": with_torch}


def _graph_peers(features, targets, sources, weights):
    """Torch's ways that take the edges as they come."""
    torch = optional("torch")

    def messages(features, targets, sources, weights):
        terms = features.index_select(0, sources) * weights[:, None]
        return features.new_zeros(features.shape).index_add_(0, targets, terms)

    arrays, compiled = (features, targets, sources, weights), torch.compile(messages)
    return {
        "torch index_add_": lambda: messages(*arrays),
        "compiled torch": lambda: compiled(*arrays),
    }


def _as_bags(nodes, targets, sources, weights):
    torch = optional("torch")
    ends, order = targets.sort(stable=True)
    starts = torch.searchsorted(ends, torch.arange(nodes, device=ends.device))
    return sources[order], starts, weights[order]


def _bag_sums(features, rows, starts, weights):
    bag = optional("torch").nn.functional.embedding_bag
    return bag(rows, features, starts, mode="sum", per_sample_weights=weights)


def graph_sum(put):
    """A weighted sum over each node's incoming edges."""
    features, *edges = _tensors(put, *datasets.graph())
    nodes, (targets, sources, weights) = len(features), edges
    return lambda: ik.segment_reduce(features, targets, nodes, gather=sources, weights=weights), {
        **_graph_peers(features, *edges),
        "sort and F.embedding_bag": lambda: _bag_sums(features, *_as_bags(nodes, *edges)),
    }


def graph_sum_prepared(put):
    """The peers' weights are sorted beforehand too. Ours stay in the order of the edges."""
    arrays = datasets.graph()
    features, *edges = _tensors(put, *arrays)
    nodes, (targets, sources, weights) = len(features), edges
    into, out_of = ik.prepare((nodes,), targets), ik.prepare((nodes,), sources)
    sparse, bags = optional("scipy.sparse").sparse, _as_bags(nodes, *edges)
    matrix = sparse.csr_array((arrays[3], (arrays[1], arrays[2])), (nodes, nodes))
    return lambda: ik.segment_reduce(features, into, nodes, gather=out_of, weights=weights), {
        **_graph_peers(features, *edges),
        "F.embedding_bag": lambda: _bag_sums(features, *bags),
        "SciPy CSR": lambda: matrix @ arrays[0],
    }


def add_rows_prepared(put):
    _, x, (rows,), values = datasets.TWENTY["add_rows"](1)
    own, x, rows, values = map(put, (x.copy(), x, rows, values))
    prepared = ik.prepare(x.shape, rows)
    return lambda: ik.accumulate(own, prepared, values), {
        "indexkit unprepared": lambda: ik.accumulate(x, rows, values)
    }


def add_rows_in_njit(put):
    from numba import njit

    _, x, (rows,), values = datasets.TWENTY["add_rows"](1)
    if put(rows) is not rows:
        raise NotImplementedError("runs on the CPU only")

    @njit
    def checked(x, rows, values):
        return ik.accumulate(x, rows, values)

    @njit
    def unchecked(x, rows, values):
        for k, row in enumerate(rows):
            for column in range(x.shape[1]):
                x[row, column] += values[k, column]
        return x

    own = x.copy()
    return lambda: checked(own, rows, values), {"@njit loop": lambda: unchecked(x, rows, values)}


WORKLOADS = {
    make.__name__: make
    for make in (
        embedding,
        take_along_axis,
        scatter_add,
        coalesce,
        graph_sum,
        graph_sum_prepared,
        add_rows_prepared,
        add_rows_in_njit,
    )
}


def small_calls():
    """Calls on 100 elements. The first is the unit that the others are measured in."""
    x, cube, value = datasets.data(1000), datasets.data(20, 8, 20), datasets.data(100)
    i, mask = datasets.uniform(1000, 100), datasets.mask(0.5, 100)
    rows, columns = datasets.points((20, 20), 12)
    return {
        "np.add.at": lambda: np.add.at(x, i, value),
        "gather": lambda: ik.getitem(x, i),
        "accumulate": lambda: ik.accumulate(x, i, value),
        "separated": lambda: ik.getitem(cube, (rows, datasets.ALL, columns)),
        "mask": lambda: ik.getitem(value, mask),
    }
