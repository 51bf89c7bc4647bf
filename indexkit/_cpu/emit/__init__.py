"""Python that runs inside the compiler, and writes LLVM IR."""
