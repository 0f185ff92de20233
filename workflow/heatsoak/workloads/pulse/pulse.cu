using i64 = long long;

// A row of a slice, as wave.py lays it out. Times are on the GPU's clock.
struct Stretch {
  i64 end, level;
  u64 entered, rounds, wrong;
};

constexpr int FULL = 16;

// What one thread holds of the random fp16 values that its warp multiplies in a round.
struct Tile {
  uint4 part[4];
};

// 128 flop for each thread, on the tensor cores, by the widest instruction that every later GPU has too.
__device__ void multiply_add(float (&c)[8], int half, uint4 a, unsigned b0, unsigned b1) {
#ifdef __HIP__
  using Halves = Vector<_Float16, 4>;
  float* d = c + 4 * half;
  const Vector<float, 4> sum = __builtin_amdgcn_mfma_f32_16x16x16f16(
      half ? operand<Halves>(a.z, a.w) : operand<Halves>(a.x, a.y), operand<Halves>(b0, b1),
      Vector<float, 4>{d[0], d[1], d[2], d[3]}, 0, 0, 0);
  for (int i = 0; i < 4; i++) d[i] = sum[i];
#elif __CUDA_ARCH__ >= 800
  float* d = c + 4 * half;
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#else
  for (int k = 0; k < 2; k++)
    asm volatile(
        "mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 {%0,%1,%2,%3,%4,%5,%6,%7}, {%8,%9}, "
        "{%10,%11}, {%0,%1,%2,%3,%4,%5,%6,%7};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]), "+f"(c[4]), "+f"(c[5]), "+f"(c[6]),
          "+f"(c[7])
        : "r"(k ? a.z : a.x), "r"(k ? a.w : a.y), "r"(b0), "r"(b1));
#endif
}

__device__ Tile load(const uint4* data, unsigned tile) {
  Tile loaded;
  for (int i = 0; i < 4; i++) loaded.part[i] = data[(tile * 4ull + i) * WARP + threadIdx.x % WARP];
  return loaded;
}

// One round: 8 products `repeats` times over. Gives a checksum of every bit of the results.
__device__ unsigned multiply(const Tile& tile, int repeats) {
  float c[4][8] = {};
  for (int repeat = 0; repeat < repeats; repeat++)
    for (int i = 0; i < 4; i++) {
      const uint4 b = tile.part[2 + i / 2];
      multiply_add(c[i], 0, tile.part[i % 2], b.x, b.y);
      multiply_add(c[i], 1, tile.part[1 - i % 2], b.z, b.w);
    }
  unsigned sum = 0;
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 8; j++) sum += __float_as_uint(c[i][j]);
  for (int distance = WARP / 2; distance; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  return sum;
}

// One warp for each tile.
__global__ void checksum(const uint4* data, unsigned* sums, int repeats) {
  const unsigned tile = thread() / WARP;
  sums[tile] = multiply(load(data, tile), repeats);
}

// Plays a slice, with one block on each multiprocessor. A round takes about a microsecond, and
// each warp looks at the clock between rounds. The first thread shows the clock to the host.
__global__ void __launch_bounds__(768)
    play(Stretch* stretches, int count, const uint4* __restrict__ data,
         const unsigned* __restrict__ sums, unsigned tiles, int repeats, volatile i64* clock,
         const volatile int* halt) {
  const unsigned own = thread(), warps = threads() / WARP;
  unsigned at = own / WARP % tiles, turns = 0;
  if (!own) *clock = now_ns();
  Tile next = load(data, at);
  for (Stretch* stretch = stretches; stretch < stretches + count; stretch++) {
    const i64 end = stretch->end;
    const bool working = blockIdx.x * FULL < stretch->level * gridDim.x;
    const i64 entered = __shfl_sync(~0u, now_ns(), 0);
    u64 rounds = 0, wrong = 0;
    for (i64 now = entered; now < end; now = __shfl_sync(~0u, now_ns(), 0)) {
      if (!own) *clock = now;
      __syncwarp();
      if (++turns % 64 == 0 && __any_sync(~0u, *halt)) return;
      if (working) {
        const Tile tile = next;
        const unsigned expected = sums[at];
        at = (at + warps) % tiles;
        next = load(data, at);  // arrives while the tensor cores work
        wrong += multiply(tile, repeats) != expected;
        rounds++;
      } else {
        __nanosleep(min((end - now) / 4, 20000ll));  // which may last twice as long
      }
    }
    if (own % WARP == 0) {
      atomicMax(&stretch->entered, entered);
      if (rounds) atomicAdd(&stretch->rounds, rounds);
      if (wrong) atomicAdd(&stretch->wrong, wrong);
    }
  }
}
