// Stands before every kernel's source, after the vendor's intrinsics.cu.

using u64 = unsigned long long;

__device__ u64 thread() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ u64 threads() { return u64(gridDim.x) * blockDim.x; }

// A number in (-1, 1) for each index, by the SplitMix64 hash.
__device__ double uniform(u64 seed, u64 index) {
  u64 z = seed + index * 0x9E3779B97F4A7C15ull;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
  return double((long long)(z ^ (z >> 31))) * 0x1p-63;
}
