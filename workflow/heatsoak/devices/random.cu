#ifndef __HIP__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#endif

// Of each line of `pitch` elements, the first `width` get random values and the others 0.
template <typename T>
__global__ void fill_random(T* values, u64 count, u64 seed, u64 width, u64 pitch) {
  for (u64 at = thread(); at < count; at += threads())
    values[at] = T(at % pitch < width ? uniform(seed, at) : 0.0);
}
