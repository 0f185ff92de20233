"""NVIDIA's libraries: the driver, the compiler, cuBLASLt and NVML."""
