"""What the CPU kernels are built from: compilation, SIMD vectors and threads."""
