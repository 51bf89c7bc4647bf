"""The LLVM IR of a segment stage."""
