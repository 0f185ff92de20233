"""What single calls of CUDA or HIP, and of the C library cost."""
