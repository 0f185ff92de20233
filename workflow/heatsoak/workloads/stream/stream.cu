enum { COPY, SCALE, ADD, TRIAD, DOT };

// Sixteen bytes, the widest load and store. Arrays are padded with zeros to a whole number.
template <typename T>
struct alignas(16) Pack {
  static constexpr int size = 16 / sizeof(T);
  T item[size];
};

template <typename T, int KERNEL>
__global__ void sweep(Pack<T>* __restrict__ out, const Pack<T>* __restrict__ x,
                      const Pack<T>* __restrict__ y, u64 packs, T scalar) {
  const u64 at = thread();
  if (at >= packs) return;
  Pack<T> value = x[at], other;
  if (KERNEL == ADD || KERNEL == TRIAD) other = y[at];
  for (int i = 0; i < Pack<T>::size; i++) {
    if (KERNEL == SCALE) value.item[i] *= scalar;
    if (KERNEL == ADD) value.item[i] += other.item[i];
    if (KERNEL == TRIAD) value.item[i] += scalar * other.item[i];
  }
  out[at] = value;
}

// Leaves one partial sum for each 32 threads, which are a warp or half of one.
template <typename T>
__global__ void dot(double* __restrict__ sums, const Pack<T>* __restrict__ x,
                    const Pack<T>* __restrict__ y, u64 packs, T) {
  T sum = 0;
#pragma unroll 4
  for (u64 at = thread(); at < packs; at += threads()) {
    const Pack<T> left = x[at], right = y[at];
    for (int i = 0; i < Pack<T>::size; i++) sum += left.item[i] * right.item[i];
  }
  for (int distance = 16; distance; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
  if (thread() % 32 == 0) sums[thread() / 32] = sum;
}

// Adds to `total` how many elements are wrong or, for dot, the right sum. The inputs are made
// afresh, so a bit that flipped in them shows too.
template <typename T, int KERNEL>
__global__ void compare(const T* out, u64 count, u64 x_seed, u64 y_seed, T scalar, T tolerance,
                        double* total) {
  double sum = 0;
  for (u64 at = thread(); at < count; at += threads()) {
    const T x = T(uniform(x_seed, at)), y = T(uniform(y_seed, at));
    const T expected[] = {x, scalar * x, x + y, x + scalar * y, 0};
    sum += KERNEL == DOT ? double(x) * y : !(fabs(out[at] - expected[KERNEL]) <= tolerance);
  }
  if (sum != 0) atomicAdd(total, sum);
}
