// What kernels use of CUDA C that HIP lacks, and AMD's side of cuda/intrinsics.cu.

constexpr int WARP = 64;

// `Count` values that an instruction takes as one operand.
template <class T, int Count>
using Vector = T __attribute__((ext_vector_type(Count)));

// The bits of two 32-bit words, as an operand of a matrix instruction.
template <class T>
__device__ T operand(unsigned low, unsigned high) {
  return __builtin_bit_cast(T, Vector<unsigned, 2>{low, high});
}

// The compiler is given the clock's rate, which differs between models.
__device__ long long now_ns() {
  if (1000000 % WALL_CLOCK_KHZ) return wall_clock64() * (1e6 / WALL_CLOCK_KHZ);
  return wall_clock64() * (1000000 / WALL_CLOCK_KHZ);
}

// Made of the numbers of its die, its shader engine and its place in that, so some are left out.
__device__ unsigned sm_id() { return __smid(); }

__device__ unsigned fma_halves(unsigned a, unsigned b, unsigned c) {
  using Halves = Vector<_Float16, 2>;
  return __builtin_bit_cast(
      unsigned,
      __builtin_elementwise_fma(__builtin_bit_cast(Halves, a), __builtin_bit_cast(Halves, b),
                                __builtin_bit_cast(Halves, c)));
}

using __nv_bfloat16 = __bf16;

#ifdef __gfx942__
// E4M3 as this GPU has it (FNUZ): with a bias of 8, and no negative zero.
struct __nv_fp8_e4m3 {
  unsigned char bits;
  __device__ explicit __nv_fp8_e4m3(double value)
      : bits(__builtin_amdgcn_cvt_pk_fp8_f32(float(value), 0, 0, false)) {}
  __device__ explicit operator float() const { return __builtin_amdgcn_cvt_f32_fp8(bits, 0); }
};
#endif

// All threads of a wavefront move in step, so these need no mask. They are macros, since later
// versions of HIP have functions of these names that insist on a mask of 64 bits.
#define __shfl_sync(mask, value, lane) __shfl(value, lane)
#define __shfl_down_sync(mask, value, distance) __shfl_down(value, distance)
#define __shfl_xor_sync(mask, value, lanes) __shfl_xor(value, lanes)
#define __any_sync(mask, condition) __any(condition)
#define __syncwarp() __builtin_amdgcn_wave_barrier()

// A load that goes round the multiprocessor's own cache.
#define __ldcg(at) __hip_atomic_load(at, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)

// HIP's own goes through memory. The instruction has a byte for each selector, not four bits.
__device__ unsigned permute_bytes(unsigned low, unsigned high, unsigned selectors) {
  const unsigned pairs = (selectors | selectors << 8) & 0x00770077;
  return __builtin_amdgcn_perm(high, low, (pairs | pairs << 4) & 0x07070707);
}
#define __byte_perm(low, high, selectors) permute_bytes(low, high, (selectors) & 0xFFFF)

__device__ void sleep_ns(long long ns) {
  // Each sleep is about 1,000 cycles.
  for (const long long end = now_ns() + ns; now_ns() + 1000 < end;) __builtin_amdgcn_s_sleep(16);
}
#define __nanosleep sleep_ns

// HIP's own reserves shared memory, so a block could not have all of it. This borrows a word of
// the block's dynamic shared memory.
__device__ bool any_in_block(bool condition) {
  extern __shared__ unsigned borrowed[];
  if (threadIdx.x == 0) *borrowed = 0;
  __syncthreads();
  if (condition) *borrowed = 1;
  __syncthreads();
  const bool any = *borrowed;
  __syncthreads();
  return any;
}
#define __syncthreads_or any_in_block
