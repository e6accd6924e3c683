"""CompilerGym 0.2.5 on its LLVM 10. `compiler` and `definition` run in the caller, the rest in workers."""
