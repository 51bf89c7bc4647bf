"""Which calls are small. Costs are rough nanoseconds of NumPy's time, measured on one core.

A call that stays with NumPy is never slower than NumPy, so every limit errs on the high side.
"""

import os

enabled = os.environ.get("INDEXKIT_ALWAYS_KERNELS", "").strip() in ("", "0")

# What NumPy or a guard raises for a call that the general path must take. Not every `Exception`,
# which would swallow one from a signal handler, such as a timeout's.
REFUSALS = IndexError, ValueError, TypeError, ArithmeticError, NotImplementedError, Warning

# Some three times what Python spends on launching a kernel, which the kernel has to win back.
BUDGET = 60_000
BYTES_PER_NS = 32
# For each entry, in NumPy's loops for one integer array (`take`, or a 1-d array) and in its
# general one.
ENTRY, GENERAL_ENTRY = 1, 6
# For each element of `ufunc.at`, in its loop for a 1-d array and in its general one.
UPDATE, GENERAL_UPDATE = 2, 12
# A mask is skipped this many bytes at a time, but each change of its value is a missed branch.
MASK_BYTES_PER_NS, MASK_CHANGE = 4, 8
# Enough to tell a sparse, a mixed and a dense mask apart.
MASK_SAMPLES = 64
# Up to this many entries, over an array of this many bytes, even the samples would show.
SHORT_MASK, SHORT_MASK_BYTES = 1 << 14, 1 << 20
# A call that is declined reads its lists again. With this credit for each item, that adds a
# fifth at most to NumPy's time.
LIST_ITEM_CREDIT = 100
# Slice assignment waits for memory in any tool, so only threads can beat NumPy's.
SLICE_BYTES = 8 << 20
# So few columns, this tall, are copied fastest one by one. While cached, no kernel is faster.
FEW_COLUMNS, TALL, COLUMN_ELEMENTS = 8, 512, 1 << 17

# Beyond this many axes, `ufunc.at` overruns its own tables.
MAX_AXES = 32

# Elements in a fill or a copy that is one step of a call.
PLAIN_LAUNCH = 1 << 17

# Elements that torch's indexing operators still take in order, on one thread.
TORCH_SERIAL = 2048

MAX_ENTRIES = BUDGET // GENERAL_ENTRY
# So few elements are within the budget in any form, and need no closer look.
SURELY_SMALL = BUDGET // GENERAL_UPDATE
