// What kernels use on NVIDIA's GPUs besides CUDA C itself.

[[maybe_unused]] constexpr int WARP = 32;

__device__ long long now_ns() {
  long long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ unsigned sm_id() {
  unsigned id;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  return id;
}

// a b + c, on pairs of fp16 values.
__device__ unsigned fma_halves(unsigned a, unsigned b, unsigned c) {
  asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}
