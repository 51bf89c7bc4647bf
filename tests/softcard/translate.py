# ruff: noqa: E501
"""PTX to C, by the PTX ISA's rules: `translate.py kernel.ptx kernel.so`. The unknown is refused.

Each entry becomes a function that runs one thread up to its next rendezvous, and can resume there.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

TYPE = re.compile(r"[usb](8|16|32|64)|f(16|32|64)|pred")
SPACES = {"global": "GLOBAL", "shared": "SHARED"}
ORDERS = {"volatile", "relaxed", "acquire", "release", "acq_rel", "cta", "gpu", "sys"}
INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "rem": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
}
COMPARE = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
COMPARE |= {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
ROUND = {"rzi": "trunc", "rni": "rint", "rmi": "floor", "rpi": "ceil"}


class Unknown(Exception):
    pass


def bits(kind):
    return 8 if kind == "pred" else int(kind[1:])


def ctype(kind):
    return "u8" if kind == "pred" else kind.replace("b", "u")


def split(text):
    return [part.strip() for part in re.findall(r"\s*(?:\{[^}]*\}|[^,]+)", text) if part.strip()]


class Entry:
    """The `op_` methods give C for one instruction, and take from `self.flags` what they honour."""

    def __init__(self, number, name, params, tuning, body, line, arrays):
        self.number, self.name, self.arrays, self.local_bytes = number, name, list(arrays), 0
        self.params, self.stops, self.code, self.scopes = {}, [], [], [{}]
        # A register's C type, and the stretches of straight code that it must outlive.
        self.types, self.stretches, self.stretch = {}, {}, 0
        end = 0
        for text in split(params):
            found = re.fullmatch(r"\.param (?:\.align (\d+) )?\.(\w+) ([\w$]+)(?:\[(\d+)\])?", text)
            if not found:
                raise Unknown(text)
            size = bits(found[2]) // 8
            end += -end % int(found[1] or size)
            self.params[found[3]] = end, size * int(found[4] or 1)
            end += self.params[found[3]][1]
        if re.sub(r"\.(maxntid|minnctapersm|maxnreg)[\s\d,]+", "", tuning).strip():
            raise Unknown(tuning)
        self.max_threads = (
            "*".join(split("".join(re.findall(r"\.maxntid([\s\d,]+)", tuning)))) or 1024
        )
        for found in re.finditer(r"\s*([{}]|[\w$]+:|\.loc\b.*|[^;\s][^;]*;)", body):
            self.line = line + found[0].count("\n")
            line, text = self.line, " ".join(found[1].split())
            try:
                self.statement(text)
            except (Unknown, KeyError, TypeError, ValueError) as error:
                raise Unknown(f"line {line}: {text} ({error!r})") from None

    def statement(self, text):
        if text == "{":
            self.scopes.append({})
        elif text == "}":
            self.scopes.pop()
        elif text.endswith(":"):
            self.stretch += 1
            self.code.append(f"L{text};")
        elif found := re.fullmatch(r"\.reg ?\.(\w+) (.*);", text):
            for name in split(found[2]):
                self.scopes[-1][name.partition("<")[0]] = f"u{bits(found[1])}", len(self.code)
        elif found := re.fullmatch(r"\.local \.align \d+ \.b8 __local_depot\d+\[(\d+)\];", text):
            self.local_bytes = int(found[1])
        elif text.startswith(".shared"):
            self.arrays.append(shared_array(text))
        elif not text.startswith((".loc ", ".pragma")):
            guard, opcode, rest = re.fullmatch(r"(?:@(\S+) )?([\w.:]+) ?(.*);", text).groups()
            self.op, *words = opcode.split(".")
            self.flags = {word for word in words if not TYPE.fullmatch(word)}
            kinds, self.guard = [word for word in words if TYPE.fullmatch(word)], guard
            condition = f"if ({self.get(guard, 'pred')}) " if guard else ""
            code = getattr(self, f"op_{self.op}", self.arithmetic)(*kinds, *split(rest))
            if self.flags:
                raise Unknown(self.flags)
            self.code.append(f"{condition}{{ {code} }}")

    def take(self, *flags):
        found = self.flags.intersection(flags)
        self.flags -= found
        return min(found, default=None)

    def register(self, name, written=False):
        for scope in reversed(self.scopes):
            if found := scope.get(name) or scope.get(name.rstrip("0123456789")):
                c_name = f"{name.replace('%', '_')}_{found[1]}"
                self.types[c_name] = found[0]
                fresh = set() if written and not self.guard else {-1}
                self.stretches.setdefault(c_name, fresh).add(self.stretch)
                return c_name
        raise Unknown(name)

    def get(self, text, kind):
        names = [name for name, _ in self.arrays]
        if text[0] == "!":
            return "!" + self.get(text[1:], kind)
        if text[0] == "{":
            parts = split(text[1:-1])
            width = bits(kind) // len(parts)
            value = "|".join(
                f"(u64){self.get(p, f'u{width}')} << {k * width}" for k, p in enumerate(parts)
            )
        elif re.fullmatch(r"0[fF]\w{8}|0[dD]\w{16}", text):
            if len(text[2:]) * 4 != bits(kind):
                raise Unknown(text)
            value = f"0x{text[2:]}ull"
        elif re.fullmatch(r"-?(\d+|0[xX][\da-fA-F]+)U?", text) and kind[0] != "f":
            value = text.rstrip("U") + "ull" + " != 0" * (kind == "pred")
        elif found := re.fullmatch(r"%(n?tid|n?ctaid)\.([xyz])", text):
            value = f"t->{found[1]}[{'xyz'.index(found[2])}]"
        elif text.startswith("__local_depot"):
            value = "0"
        elif text == "%laneid":
            value = "t->number % 32"
        elif text in names:
            value = f"{names.index(text) + 1} << SHARED_SHIFT"
        else:
            value = self.register(text)
        return f"to_{kind}({value})" if kind[0] == "f" else f"(({ctype(kind)})({value}))"

    def put(self, text, kind, value):
        """A register wider than `kind` gets the value extended by that type's sign."""
        if text == "_":
            return ""
        value = f"of_{kind}({value})" if kind[0] == "f" else f"({ctype(kind)})({value})"
        return f"{self.register(text, written=True)} = {value};"

    def stop(self, state):
        self.stretch += 1
        self.stops.append(len(self.code))
        label = len(self.code)
        return f"t->line = {self.line}; r->resume = {label}; return {state}; S{label}:;"

    def arithmetic(self, kind, d, *sources):
        op, n, signed = self.op, bits(kind), kind[0] == "s"
        if kind[0] == "f":
            return self.float_arithmetic(kind, d, *sources)
        a, b, c, *_ = [self.get(source, kind) for source in sources] + [None] * 2
        if op in ("mul", "mad"):
            half = self.take("lo", "hi", "wide")
            wide = f"{kind[0]}{2 * n}"
            value = {"lo": f"(u64){a} * {b}", "wide": f"({wide}){a} * {b}"}
            value = (value | {"hi": f"(({wide}){a} * {b} >> {n})"})[half]
            kind = wide if half == "wide" else kind
            value += f" + {self.get(sources[2], kind)}" if op == "mad" else ""
        elif op in ("div", "rem"):  # neither a zero nor an overflow traps
            value = f"{b} ? ({'s128' if signed else 'u64'}){a} {INFIX[op]} {b} : -1"
        elif op in INFIX:
            value = f"{a} {INFIX[op]} {b}"
        elif op in ("shl", "shr"):
            by = self.get(sources[1], "u32")
            beyond = f"{a} >> {n - 1}" if signed and op == "shr" else 0
            value = f"{by} >= {n} ? {beyond} : {a} {'<<' if op == 'shl' else '>>'} {by}"
        elif op == "shf":
            by = {"wrap": f"({c} & 31)", "clamp": f"({c} > 32 ? 32 : {c})"}[
                self.take("wrap", "clamp")
            ]
            shift = {"l": f"<< {by} >> 32", "r": f">> {by}"}[self.take("l", "r")]
            value = f"((u64){b} << 32 | {a}) {shift}"
        elif op in ("bfe", "bfi"):
            field = ", ".join(self.get(source, "u32") for source in sources[-2:])
            value = (
                f"bfi({a}, {b}, {field})" if op == "bfi" else f"bfe({a}, {field}, {n}, {signed:d})"
            )
        else:
            value = {
                "not": f"!{a}" if kind == "pred" else f"~{a}",
                "neg": f"-{a}",
                "abs": f"{a} < 0 ? -{a} : {a}",
                "min": f"{a} < {b} ? {a} : {b}",
                "max": f"{a} > {b} ? {a} : {b}",
                "popc": f"__builtin_popcountll({a})",
                "clz": f"{a} ? __builtin_clzll({a}) - {64 - n} : {n}",
                "prmt": f"prmt({a}, {b}, {c})",
            }[op]
        return self.put(d, kind, value)

    def float_arithmetic(self, kind, d, *sources):
        self.take("rn")
        if self.op in ("neg", "abs"):
            raw, sign = f"u{bits(kind)}", f"(1ull << {bits(kind) - 1})"
            return self.put(
                d, raw, self.get(sources[0], raw) + {"neg": " ^ ", "abs": " & ~"}[self.op] + sign
            )
        values = [self.get(source, kind) for source in sources]
        if self.op in ("fma", "sqrt"):
            suffix = {"f32": "f", "f64": ""}[kind]
            return self.put(d, kind, f"__builtin_{self.op}{suffix}({', '.join(values)})")
        return self.put(d, kind, f" {INFIX[self.op]} ".join(values))

    def op_mov(self, kind, d, a):
        kind = kind.replace("f", "b")
        value = self.get(a, kind)
        if d[0] != "{":
            return self.put(d, kind, value)
        parts = split(d[1:-1])
        width = bits(kind) // len(parts)
        return f"u64 v = {value};" + "".join(
            self.put(p, f"u{width}", f"v >> {k * width}") for k, p in enumerate(parts)
        )

    def op_selp(self, kind, d, a, b, c):
        kind = kind.replace("f", "b")
        return self.put(
            d, kind, f"{self.get(c, 'pred')} ? {self.get(a, kind)} : {self.get(b, kind)}"
        )

    def op_setp(self, kind, d, a, b):
        a, b, test = self.get(a, kind), self.get(b, kind), self.flags.pop()
        if kind[0] != "f":
            return self.put(d, "pred", f"{a} {COMPARE[test]} {b}")
        nan = f"({a} != {a} || {b} != {b})"
        value = {"nan": nan, "num": f"!{nan}"}.get(test)
        value = value or f"{nan} ? {test[2:] == 'u':d} : {a} {COMPARE[test.removesuffix('u')]} {b}"
        return self.put(d, "pred", value)

    def op_cvt(self, target, source, d, a):
        value = self.get(a, source)
        if source[0] == "f" and (rounding := self.take(*ROUND)):
            value = f"__builtin_{ROUND[rounding]}({value})"
        if target[0] == "f":
            self.take("rn")
            value = f"(f64){value}" if target == "f16" else value  # exact below float16's overflow
        elif source[0] == "f":
            n = bits(target)
            low, high = (-(2 ** (n - 1)), 2 ** (n - 1)) if target[0] == "s" else (0, 2**n)
            nan = 2 ** (n - 1) if source == "f64" or n == 64 else 0
            clamped = f"v != v ? {nan}ull : v <= {low}.0 ? {low}ull : v >= {high}.0 ? {high - 1}ull : ({target})v"
            return f"f64 v = {value};" + self.put(d, target, clamped)
        return self.put(d, target, value)

    def op_cvta(self, kind, d, a):
        sign = "-" if self.take("to") else "+"
        window = {"global": 0, "shared": "SHARED_WINDOW"}[self.take(*SPACES)]
        return self.put(d, kind, f"{self.get(a, kind)} {sign} {window}")

    def access(self, how, kind, address):
        """C that points `p` at the operand. Seeded runs let other threads in before an ordered one."""
        lanes = int((self.take("v2", "v4") or "v1")[1])
        base, offset = re.fullmatch(r"\[ ?([^+ \]]+) ?(?:\+ ?(-?\w+))? ?\]", address).groups("0")
        if self.take("param"):
            return f"{ctype(kind)} *p = (void *)(t->params + {self.params[base][0]} + {offset});"
        if self.take("local"):
            at, size = f"({self.get(base, 'u64')} + {offset})", lanes * bits(kind) // 8
            check = f"if ({at} > {self.local_bytes - size} || {at} % {size}) softcard_trap(t, {self.line});"
            return f"{check} {ctype(kind)} *p = (void *)(r->local + {at});"
        pause = self.stop("PAUSED") if self.take(*ORDERS) or self.op == "atom" else ""
        space = SPACES.get(self.take(*SPACES), "GENERIC")
        where = f"{self.get(base, 'u64')} + {offset}, {lanes * bits(kind) // 8}, {self.line}"
        return f"{pause} {ctype(kind)} *p = softcard_access(t, {space}, {how}, {where});"

    def op_ld(self, kind, d, address):
        self.take("nc")
        kind = kind.replace("f", "b")
        code = self.access("READ", kind, address)
        return code + "".join(
            self.put(part, kind, f"p[{k}]") for k, part in enumerate(split(d.strip("{}")))
        )

    def op_st(self, kind, address, a):
        kind, modifiers = kind.replace("f", "b"), self.flags.copy()
        parts = list(enumerate(split(a.strip("{}"))))

        def stores(some):
            return "".join(f"p[{k}] = {self.get(part, kind)};" for k, part in some)

        if len(parts) == 1 or "global" not in modifiers:
            return self.access("WRITE", kind, address) + stores(parts)
        # A vector is scalar stores in any order. Odd and even threads take opposite ones.
        code, first, second = "", parts[: len(parts) // 2], parts[len(parts) // 2 :]
        for odd, even in (first, second), (second, first):
            self.flags = modifiers.copy()
            code += self.stop("PAUSED") if code else ""
            code += f"{{ {self.access('WRITE', kind, address)} if (t->number & 1) {{ {stores(odd)} }} else {{ {stores(even)} }} }}"
        return code

    def op_red(self, kind, address, b):
        return self.op_atom(kind, "_", address, b)

    def op_atom(self, kind, d, address, b, c=None):
        raw = kind.replace("f", "b")
        # Float32 sums in global memory flush subnormal inputs and results to zero.
        flush = "flushed" if kind == "f32" and "shared" not in self.flags else ""
        if kind == "f16":
            self.flags.remove("noftz")
        op = self.take("add", "and", "or", "xor", "min", "max", "exch", "cas")
        code = self.access("ATOMIC", raw, address) + f"{ctype(raw)} old = *p;"
        for k, part in enumerate(split(b.strip("{}"))):
            old, new = f"p[{k}]", self.get(part, raw)
            if kind[0] == "f":
                total = f"to_{kind}({flush}({old})) + to_{kind}({flush}({new}))"
                new = {"add": f"{flush}(of_{kind}({total}))"}[op]
            elif op == "cas":
                new = f"{old} == {new} ? {self.get(c, raw)} : {old}"
            elif op in ("min", "max"):
                new = f"{old} {'<' if op == 'min' else '>'} {new} ? {old} : {new}"
            elif op != "exch":
                new = f"{old} {INFIX[op]} {new}"
            code += f"{old} = {new};"
        return code + self.put(d, raw, "old")

    def op_bra(self, label):
        self.take("uni")
        return f"goto L{label};"

    def op_ret(self):
        return "return EXITED;"

    def op_trap(self):
        return f"softcard_trap(t, {self.line});"

    def op_bar(self, operand):
        self.flags.remove("sync")
        if self.take("warp"):
            return f"t->mask = {self.get(operand, 'u32')};" + self.stop("WARP_SYNC")
        return self.stop({"0": "BARRIER"}[operand])

    def op_shfl(self, kind, d, a, b, c, mask):
        self.flags.remove("sync")
        mode = self.take("up", "down", "bfly", "idx")[0]
        a, b, c, mask = [self.get(operand, "u32") for operand in (a, b, c, mask)]
        code = f"t->value = {a}; t->mask = {mask}; t->source = shuffle_source('{mode}', t->number % 32, {b}, {c});"
        d, _, valid = d.partition("|")
        code += self.stop("SHUFFLE") + self.put(d, kind, "t->result")
        return code + self.put(valid or "_", "pred", "t->source < 32")

    def op_vote(self, kind, d, a, mask):
        self.flags.remove("sync")
        mode = self.take("ballot", "any", "all")
        code = f"t->value = {'!' * (mode == 'all')}{self.get(a, 'pred')}; t->mask = {self.get(mask, 'u32')};"
        result = {"ballot": "", "any": "!!", "all": "!"}[mode] + "t->result"
        return code + self.stop("BALLOT") + self.put(d, kind, result)

    def source(self, target):
        kept = [name for name, seen in self.stretches.items() if len(seen) > 1 and self.stops]
        rest = self.types.keys() - kept
        tables = [
            *[[p[k] for p in self.params.values()] for k in (0, 1)],
            [size for _, size in self.arrays],
        ]
        tables = ", ".join(
            "(const u32[]){" + ", ".join(map(str, [*table, 0])) + "}" for table in tables
        )
        n = self.number
        return "\n".join([
            f"struct R{n} {{ int resume; _Alignas(16) u8 local[{self.local_bytes}];",
            *[f"{self.types[name]} {name};" for name in kept], "};",
            *[f"#define {name} r->{name}" for name in kept],
            f"static int run{n}(Thread *t, void *registers) {{ struct R{n} *restrict r = registers;",
            *[f"{self.types[name]} {name};" for name in sorted(rest)],
            "if (t->line) switch (r->resume) {" + "".join(f"case {k}: goto S{k};" for k in self.stops) + "}",
            *self.code,
            "return EXITED; }",
            *[f"#undef {name}" for name in kept],
            f'static const Entry entry{n} = {{"{self.name}", run{n}, {target}, sizeof(struct R{n}),',
            f"{self.max_threads}, {len(self.params)}, {len(self.arrays)}, {tables}}};",
        ])  # fmt: skip


def shared_array(text):
    found = re.fullmatch(r"\.shared (?:\.align \d+ )?\.(\w+) ([\w$]+)(?:\[(\d+)\])?;", text)
    if not found:
        raise Unknown(text)
    return found[2], bits(found[1]) // 8 * int(found[3] or 1)


def translate(ptx):
    ptx = re.sub(r"//.*", "", ptx)
    target = re.search(r"^\.target sm_(\d+)", ptx, re.M)[1]
    arrays = [
        shared_array(text) for text in re.findall(r"^(?:\.visible )?(\.shared .*;)", ptx, re.M)
    ]
    starts = list(re.finditer(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)([^{]*)\{", ptx))
    parts = ['#include "softcard.h"']
    for number, start in enumerate(starts):
        depth = 1
        for brace in re.compile("[{}]").finditer(ptx, start.end()):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                break
        body, line = ptx[start.end() : brace.start()], ptx.count("\n", 0, start.end()) + 1
        parts.append(Entry(number, *start.groups(), body, line, arrays).source(target))
    listed = "".join(f"&entry{number}, " for number in range(len(starts)))
    return "\n".join([*parts, f"const Entry *const entries[] = {{{listed}0}};\n"])


if __name__ == "__main__":
    path, library = sys.argv[1:]
    try:
        source = translate(Path(path).read_text())
    except Unknown as error:
        sys.exit(f"softcard: cannot translate {path}: {error}")
    partial = f"{library}.{os.getpid()}"
    options = "-Og -shared -fPIC -fwrapv -fno-strict-aliasing -ffp-contract=off -pipe -w -x c - -x none -lm"
    folders = ["-I", Path(__file__).parent, "-L", os.environ["SOFTCARD_DRIVER"], "-l:libcuda.so.1"]
    subprocess.run(
        ["gcc", *options.split(), *folders, "-o", partial], input=source.encode(), check=True
    )
    os.replace(partial, library)
