"""The LLVM IR of the stages that are compiled for each op and type."""
