// Every bit of every result goes into a signature, and no operand can overflow or become NaN.

// In the order of UNITS and TENSOR_TYPES in gpu.py. Those that a GPU lacks come last.
enum Unit {
  FP64, FP32, FP16, INTEGER, SPECIAL, SHARED,
  TENSOR_FP16, TENSOR_INT8, TENSOR_BF16,
#ifdef __gfx90a__
  TENSOR_FP64, TENSOR_TF32, TENSOR_FP8
#else
  TENSOR_TF32, TENSOR_FP64, TENSOR_FP8
#endif
};

constexpr int THREADS = 512, STEPS = 2048, SHARED_PASSES = 32;

// What one SM gives for one unit in one round.
struct Ballot {
  u64 signature, elapsed_ns, sm;
};

// The SplitMix64 hash, which maps no two numbers to one.
__device__ u64 mix(u64 z) {
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
  return z ^ (z >> 31);
}

// One thread's operands and signature. Operands are put together from bits, so that a fault in one
// floating-point unit does not show in the others.
template <int UNIT>
struct Worker {
  unsigned state, signature = 0;

  // Each step can be undone, so no later one can hide a wrong result.
  __device__ void sign(unsigned bits) { signature = __funnelshift_l(signature, signature, 7) + bits; }
  __device__ void sign(float value) { sign(__float_as_uint(value)); }
  __device__ void sign(double value) {
    sign(unsigned(__double2loint(value)));
    sign(unsigned(__double2hiint(value)));
  }

  __device__ unsigned bits() {
    state = state * 747796405u + 2891336453u;
    return state ^ (state >> 15);
  }

  // 32 bits of the unit's own type. Floating-point values are 1/8 to 2, with either sign.
  __device__ unsigned packed() {
    if (UNIT == FP16 || UNIT == TENSOR_FP16) return (bits() & 0x8FFF8FFF) | 0x30003000;
    if (UNIT == TENSOR_BF16) return (bits() & 0x81FF81FF) | 0x3E003E00;
    if (UNIT == TENSOR_TF32) return (bits() & 0x81FFE000) | 0x3E000000;
    if (UNIT == TENSOR_FP8) return (bits() & 0x9F9F9F9F) | 0x20202020;
    return bits();
  }
  __device__ void draw(unsigned& value) { value = packed(); }
  __device__ void draw(float& value) { value = __uint_as_float((bits() & 0x81FFFFFF) | 0x3E000000); }
  __device__ void draw(double& value) {
    const unsigned low = bits();
    value = __hiloint2double((bits() & 0x803FFFFF) | 0x3FC00000, low);
  }
};

__device__ double multiply_add(double a, double b, double c) { return fma(a, b, c); }
__device__ float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
__device__ unsigned multiply_add(unsigned a, unsigned b, unsigned c) { return fma_halves(a, b, c); }

template <class T, int UNIT>
__device__ void floats(Worker<UNIT>& worker) {
  T a, b[8], c[8];
  for (int i = 0; i < 8; i++) worker.draw(b[i]), worker.draw(c[i]);
#pragma unroll 1
  for (int step = 0; step < STEPS; step++) {
    worker.draw(a);
    for (int i = 0; i < 8; i++) worker.sign(multiply_add(a, b[i], c[i]));
  }
}

__device__ void integers(Worker<INTEGER>& worker) {
#pragma unroll 1
  for (int step = 0; step < STEPS; step++) {
    const unsigned a = worker.bits(), b = worker.bits();
    const unsigned results[] = {
        a * b,     __umulhi(a, b),           a - b,
        min(a, b), __funnelshift_r(a, b, b), __byte_perm(a, b, a & 0x7777),
        __brev(a), unsigned(__popc(b))};
    for (unsigned result : results) worker.sign(result);
  }
}

__device__ void special_functions(Worker<SPECIAL>& worker) {
#pragma unroll 1
  for (int step = 0; step < STEPS / 2; step++) {
    float x;
    worker.draw(x);
    const float results[] = {__sinf(x),         __cosf(x),        __expf(x),
                             __log2f(fabsf(x)), rsqrtf(fabsf(x)), __fdividef(1, x)};
    for (float result : results) worker.sign(result);
  }
}

// Every word holds a random value and then its complement. Another thread reads it back.
__device__ void shared_memory(Worker<SHARED>& worker, unsigned count) {
  extern __shared__ unsigned words[];
#pragma unroll 1
  for (int pass = 0; pass < SHARED_PASSES; pass++) {
    for (unsigned at = threadIdx.x; at < count; at += THREADS) words[at] = worker.bits();
    __syncthreads();
    for (unsigned at = threadIdx.x; at < count; at += THREADS) {
      const unsigned found = words[count - 1 - at];
      worker.sign(found);
      words[count - 1 - at] = ~found;
    }
    __syncthreads();
    for (unsigned at = threadIdx.x; at < count; at += THREADS) worker.sign(words[at]);
  }
}

#ifdef __HIP__
#define MFMA(shape_and_types, a, b) c = __builtin_amdgcn_mfma_##shape_and_types(a, b, c, 0, 0, 0)
#define MFMA_OF_PAIRS(shape_and_types, ...) \
  MFMA(shape_and_types, (operand<__VA_ARGS__>(a[0], a[1])), (operand<__VA_ARGS__>(b[0], b[1])))

// d += a b, on a wavefront's matrix cores. They take only a part of a.
template <int UNIT, class In, class Sum>
__device__ void multiply_tiles(Sum (&d)[4], const In (&a)[4], const In (&b)[2]) {
  Vector<Sum, 4> c = {d[0], d[1], d[2], d[3]};
  if constexpr (UNIT == TENSOR_FP16) MFMA_OF_PAIRS(f32_16x16x16f16, Vector<_Float16, 4>);
  if constexpr (UNIT == TENSOR_BF16) MFMA_OF_PAIRS(f32_16x16x16bf16_1k, Vector<short, 4>);
  if constexpr (UNIT == TENSOR_FP64) MFMA(f64_16x16x4f64, a[0], b[0]);
#ifdef __gfx90a__
  if constexpr (UNIT == TENSOR_INT8) MFMA(i32_16x16x16i8, a[0], b[0]);
#else
  if constexpr (UNIT == TENSOR_INT8) MFMA_OF_PAIRS(i32_16x16x32_i8, long);
  if constexpr (UNIT == TENSOR_TF32) MFMA_OF_PAIRS(f32_16x16x8_xf32, Vector<float, 2>);
  if constexpr (UNIT == TENSOR_FP8) MFMA_OF_PAIRS(f32_16x16x32_fp8_fp8, long);
#endif
  for (int i = 0; i < 4; i++) d[i] = c[i];
}
#else
#define MMA(shape_and_types, kind)                                                              \
  asm volatile("mma.sync.aligned." shape_and_types                                              \
               " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                         \
               : kind(d[0]), kind(d[1]), kind(d[2]), kind(d[3])                                 \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// d += a b, on a warp's tensor cores.
template <int UNIT, class In, class Sum>
__device__ void multiply_tiles(Sum (&d)[4], const In (&a)[4], const In (&b)[2]) {
  if constexpr (UNIT == TENSOR_FP64) {
    for (int i = 0; i < 2; i++)
      asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
                   : "+d"(d[2 * i]), "+d"(d[2 * i + 1])
                   : "d"(a[i]), "d"(b[i]));
  }
  if constexpr (UNIT == TENSOR_BF16) MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  if constexpr (UNIT == TENSOR_TF32) MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  if constexpr (UNIT == TENSOR_FP8) MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
#if __CUDA_ARCH__ >= 800
  if constexpr (UNIT == TENSOR_FP16) MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  if constexpr (UNIT == TENSOR_INT8) MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
#else
  if constexpr (UNIT == TENSOR_FP16) {
    Sum halves[4];
    for (int i = 0; i < 4; i++) halves[i] = 0;
    asm volatile(
        "mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 {%0,%1,%2,%3,%4,%5,%6,%7}, {%8,%9}, "
        "{%10,%11}, {%0,%1,%2,%3,%4,%5,%6,%7};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(halves[0]), "+f"(halves[1]),
          "+f"(halves[2]), "+f"(halves[3])
        : "r"(a[0]), "r"(a[1]), "r"(b[0]), "r"(b[1]));
    // This instruction has eight results, and the bits of all must count.
    for (int i = 0; i < 4; i++)
      d[i] = __uint_as_float(__float_as_uint(d[i]) + __float_as_uint(halves[i]));
  }
  if constexpr (UNIT == TENSOR_INT8) {
    for (int i = 0; i < 2; i++)
      asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
                   : "+r"(d[2 * i]), "+r"(d[2 * i + 1])
                   : "r"(a[i]), "r"(b[i]));
  }
#endif
}
#endif

// Each product is added to small values, since a long sum would round its low bits away.
template <class In, class Sum, int UNIT>
__device__ void tensors(Worker<UNIT>& worker) {
  In a[4], b[4][2];
  Sum c[4];
  for (int i = 0; i < 4; i++) worker.draw(b[i][0]), worker.draw(b[i][1]), worker.draw(c[i]);
#pragma unroll 1
  for (int step = 0; step < STEPS / 2; step++) {
    for (In& each : a) worker.draw(each);
    for (int i = 0; i < 4; i++) {
      Sum d[4] = {c[0], c[1], c[2], c[3]};
      multiply_tiles<UNIT>(d, a, b[i]);
      for (Sum result : d) worker.sign(result);
    }
  }
}

// Fills in the ballots of this unit and of those before it.
template <int UNIT>
__device__ void take_round(Ballot* ballots, u64 seed, unsigned shared_words) {
  if constexpr (UNIT > 0) take_round<UNIT - 1>(ballots, seed, shared_words);
  Worker<UNIT> worker{unsigned(mix(mix(seed) + UNIT * THREADS + threadIdx.x))};
  const long long start = now_ns();
  __syncthreads();
  if constexpr (UNIT == FP64) floats<double>(worker);
  else if constexpr (UNIT == FP32) floats<float>(worker);
  else if constexpr (UNIT == FP16) floats<unsigned>(worker);
  else if constexpr (UNIT == INTEGER) integers(worker);
  else if constexpr (UNIT == SPECIAL) special_functions(worker);
  else if constexpr (UNIT == SHARED) shared_memory(worker, shared_words);
  else if constexpr (UNIT == TENSOR_INT8) tensors<unsigned, unsigned>(worker);
  else if constexpr (UNIT == TENSOR_FP64) tensors<double, double>(worker);
  else tensors<unsigned, float>(worker);
  u64 sum = mix(u64(threadIdx.x) << 32 | worker.signature);
  for (int distance = WARP / 2; distance; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  if (threadIdx.x % WARP == 0) atomicAdd(&ballots[UNIT].signature, sum);
  __syncthreads();
  if (threadIdx.x == 0) {
    ballots[UNIT].elapsed_ns = now_ns() - start;
    ballots[UNIT].sm = sm_id();
  }
}

// A block takes all of an SM's shared memory, so each gets an SM of its own. If other work holds
// some SMs, the blocks that are left over find theirs `taken`, and leave their ballots at 0.
template <int UNITS>
__global__ void __launch_bounds__(THREADS)
    take_rounds(Ballot* ballots, unsigned* taken, u64 seed, unsigned rounds, unsigned takes,
                unsigned shared_words) {
  if (__syncthreads_or(threadIdx.x == 0 && atomicExch(&taken[sm_id()], 1))) return;
  Ballot* own = ballots + u64(blockIdx.x) * rounds * takes * UNITS;
#pragma unroll 1
  for (unsigned turn = 0; turn < rounds * takes; turn++)
    take_round<UNITS - 1>(own + turn * UNITS, seed + turn / takes, shared_words);
}
