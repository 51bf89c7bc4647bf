"""Where a model goes once it works: compiled ahead of time, sharded, and under the profiler."""

import pytest

import indexkit as ik

from ..support.processes import run

torch = pytest.importorskip("torch")

from indexkit import aten, nn  # noqa: E402

from .calls import arguments, embeddings, reads, segments, statistics, writes  # noqa: E402


@pytest.mark.slow
def test_compiled_ahead_of_time(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x, v, i):
            calls = reads, writes, segments, statistics, embeddings
            # These two have an empty list for their arrays, and for a shape.
            scalar = ik.getitem_grad(v[0, 0], (), ())
            return [call(x, v, i) for call in calls], ik.at(x)[1:].add(1.0), scalar

    program = torch.export.export(Model(), arguments())
    package = torch._inductor.aoti_compile_and_package(program, package_path=f"{tmp_path}/m.pt2")
    got = torch._inductor.aoti_load_package(package)(*arguments(seed=1))
    torch.testing.assert_close(got, Model()(*arguments(seed=1)))


@pytest.mark.slow
@pytest.mark.skipif(not torch.distributed.is_available(), reason="torch has no DTensor")
def test_a_sharded_embedding(tmp_path):
    run(f"""
        import os
        import torch
        from torch.distributed.tensor import Replicate, init_device_mesh
        from torch.distributed.tensor import parallel
        from indexkit import nn

        os.environ["GLOO_SOCKET_IFNAME"] = "lo" if os.uname().sysname == "Linux" else "lo0"
        store = torch.distributed.FileStore({str(tmp_path / "store")!r}, 1)
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        mesh, ids = init_device_mesh("cpu", (1,)), torch.tensor([[7, 3, 7]])
        by_rows = parallel.RowwiseParallel(input_layouts=Replicate())
        for style in by_rows, parallel.ColwiseParallel():
            layer = nn.Embedding(10, 4)
            want = layer.weight.detach()[ids]
            got = parallel.parallelize_module(layer, mesh, style)(ids)
            got.sum().backward()
            assert torch.equal(got, want)
            assert layer.weight.grad.full_tensor()[:, 0].tolist() == [0, 0, 0, 1, 0, 0, 0, 2, 0, 0]
        torch.distributed.destroy_process_group()
    """)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("getitem", lambda x, v, i: ik.getitem(x, i)),
        ("write", lambda x, v, i: ik.accumulate(x, i, v)),
        ("index_add", lambda x, v, i: aten.index_add(x, 0, i, v)),
        ("segment_reduce", lambda x, v, i: ik.segment_reduce(v, i, len(x))),
        ("coalesce", lambda x, v, i: ik.coalesce(i, v, len(x))),
        ("embedding", lambda x, v, i: nn.embedding(i, x)),
    ],
)
def test_the_profiler_names_a_call(name, call):
    args = arguments(entries=100_000)
    with torch.profiler.profile() as profile:
        call(*args)
    assert f"indexkit::{name}" in {event.name for event in profile.events()}
