#ifndef __HIP__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#endif

constexpr int TILE = 64, DEPTH = 16;

// Counts the elements of c that are not within `tolerance` of a plain product, which uses neither
// BLAS nor tensor cores. b and c are stored by columns, and element (i, k) of a is at
// i * a_row + k * a_column. Each block of 16 x 16 threads takes a tile, each thread 4 x 4 of it.
template <typename In, typename Out, typename Sum>
__global__ void count_wrong(const In* a, u64 a_row, u64 a_column, const In* b, const Out* c,
                            u64 order, u64 pitch, double tolerance, u64* wrong) {
  __shared__ Sum left[DEPTH][TILE + 1], right[DEPTH][TILE + 1];
  const int x = threadIdx.x % 16, y = threadIdx.x / 16;
  const u64 tiles = (order + TILE - 1) / TILE;
  const u64 top = blockIdx.x % tiles * TILE, side = blockIdx.x / tiles * TILE;
  Sum sum[4][4] = {};
  for (u64 first = 0; first < order; first += DEPTH) {
    const u64 k = first + x;
    for (int line = y; line < TILE; line += 16) {
      const u64 in_a = (top + line) * a_row + k * a_column;
      left[x][line] = top + line < order && k < order ? Sum(a[in_a]) : 0;
      right[x][line] = side + line < order && k < order ? Sum(b[(side + line) * pitch + k]) : 0;
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < DEPTH; step++)
      for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) sum[i][j] += left[step][x + 16 * i] * right[step][y + 16 * j];
    __syncthreads();
  }
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 4; j++) {
      const u64 row = top + x + 16 * i, column = side + y + 16 * j;
      if (row < order && column < order &&
          !(fabs(double(Sum(c[column * pitch + row]) - sum[i][j])) <= tolerance))
        atomicAdd(wrong, 1);
    }
}
