"""Under Inductor, our writes and copies mix with torch's own mutations as they do eagerly."""

import random

import pytest

import indexkit as ik

torch = pytest.importorskip("torch")

from indexkit import aten  # noqa: E402

pytestmark = pytest.mark.slow

# More than a vector holds, so that a copy onto itself goes wrong on any CPU.
LENGTH = 40
SHIFT = "{a}[1:] = {a}[:-1].clone()"
# In a step, `a` and `b` stand for tensors that exist, and `new` for the next one.
OUR_WRITES = [
    "ik.setitem({a}, i, v)",
    "ik.accumulate({a}, i, {b}[:2])",
    "ik.accumulate({a}[1:], i, v, 'max')",
    "aten.index_add_({a}, 0, i, v)",
    "aten.masked_fill_({a}, {b} > 2, -1.0)",
    "ik.getitem({b}, order, out={a})",
]
OUR_COPIES = [
    "{new} = aten.scatter_add({a}, 0, i, v)",
    "{new} = aten.index_copy({a}, 0, i, {b}[-2:])",
    "{new} = ik.at({a})[i].set(v)",
    "{new} = ik.setitem({a}.clone(), i, v)",
    "{new} = ik.getitem({a}, order)",
]
TORCHS_STEPS = [
    "{a}.zero_()",
    "{a}.add_({b})",
    "{a}.copy_({b} * 2)",
    SHIFT,
    "{new} = {a} + {b}",
    "{new} = {a}.clone()",
]


def random_steps(rng):
    names, steps, unwritten = ["x", "y"], [], {"x", "y"}
    kinds = [OUR_WRITES + OUR_COPIES, TORCHS_STEPS]
    kinds += rng.choices([OUR_WRITES, OUR_COPIES, TORCHS_STEPS], k=rng.randint(0, 3))
    rng.shuffle(kinds)
    for kind in kinds:
        a, b = rng.choices(names, [3] + [1] * (len(names) - 1), k=2)
        # Inductor gets the shift of an unwritten input wrong with no call of ours.
        allowed = [step for step in kind if not (step == SHIFT and a in unwritten)]
        step, new = rng.choice(allowed), f"t{len(names)}"
        steps.append(step.format(a=a, b=b, new=new))
        if "{new}" in step:
            names.append(new)
        else:
            unwritten.discard(a)
    return "; ".join([*steps, f"return [{', '.join(names[2:])}]"])


def check(programs):
    """They share one graph, since each compilation takes seconds, but no tensor that is written."""
    names = {"ik": ik, "aten": aten}
    for k, program in enumerate(programs):
        exec(f"def f{k}(x, y, i, v, order): {program}", names)
    functions = [names[f"f{k}"] for k in range(len(programs))]

    def run_all(pairs, *others):
        return [function(*pair, *others) for function, pair in zip(functions, pairs, strict=True)]

    def outcomes(run):
        places = torch.arange(LENGTH)
        pairs = [(places + 0.0, places + 50.0) for _ in programs]
        i, v, order = torch.tensor([1, 2]), torch.tensor([10.0, 11]), places * 6 % LENGTH
        results = zip(programs, pairs, run(pairs, i, v, order), strict=True)
        return {text: [t.tolist() for t in (*pair, *made)] for text, pair, made in results}

    torch.compiler.reset()
    compiled, eager = outcomes(torch.compile(run_all, fullgraph=True)), outcomes(run_all)
    assert [text for text in programs if compiled[text] != eager[text]] == []


def test_a_copy_survives_a_later_reset_and_a_write_a_later_shift():
    reset = "t = aten.scatter_add(x, 0, i, v); x.zero_(); return [t]"
    shift = "ik.setitem(x, i, v); x[1:] = x[:-1].clone(); return []"
    check([reset, shift])


def test_a_shift_next_to_an_operator_that_inductor_has_met_before():
    check(["t = ik.getitem(x, order); ik.setitem(y, i, v); return [t]"])
    after_a_read = "t = ik.getitem(x, order); t[1:] = t[:-1].clone(); return [t]"
    after_a_copy = "t = aten.scatter_add(x, 0, i, v); t[1:] = t[:-1].clone(); return [t]"
    before_a_write = "x[1:] = x[:-1].clone(); aten.index_add_(x, 0, i, v); return []"
    check([after_a_read, after_a_copy, before_a_write])


@pytest.mark.parametrize("seed", range(2))
def test_random_sequences(seed):
    rng = random.Random(seed)
    check([random_steps(rng) for _ in range(20)])
