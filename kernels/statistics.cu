// Integer statistics of pieces (within a slice) and objects, from their runs.
// Tables are [column, row], start as zeros, and have the columns of gpucad/backends/tables.py.
typedef unsigned long long u64;
enum { COUNT, PEAK, HU, X, Y, XX, XY, YY, Z, XZ, YZ, ZZ };

// The largest key is the highest value and, among equals, the first voxel in scan order.
__device__ u64 peak_key(int value, int index) { return (u64)(value + 32768) << 32 | (unsigned)(0x7fffffff - index); }

extern "C" __global__ void measure_pieces(
    const short* __restrict__ volume,  // [nz, ny, nx]
    const int* __restrict__ start,     // [runs]
    const int* __restrict__ stop,      // [runs]
    const int* __restrict__ piece,     // [runs]
    int runs, int pieces, int ny, int nx,
    u64* table)                        // [8, pieces]
{
    const int run = blockIdx.x * blockDim.x + threadIdx.x;
    if (run >= runs) return;
    const int first = start[run], end = stop[run];
    long long hu = 0;
    u64 peak = 0;
    for (int i = first; i < end; ++i) {
        hu += volume[i];
        peak = max(peak, peak_key(volume[i], i));
    }
    const u64 n = end - first, x = first % nx, y = first / nx % ny, stride = pieces;
    const u64 sum_x = n * x + n * (n - 1) / 2;
    u64* out = table + piece[run];
    atomicAdd(out + COUNT * stride, n);
    atomicMax(out + PEAK * stride, peak);
    atomicAdd(out + HU * stride, (u64)hu);
    atomicAdd(out + X * stride, sum_x);
    atomicAdd(out + Y * stride, n * y);
    atomicAdd(out + XX * stride, n * x * (x + n - 1) + n * (n - 1) * (2 * n - 1) / 6);
    atomicAdd(out + XY * stride, sum_x * y);
    atomicAdd(out + YY * stride, n * y * y);
}

// Folding pieces, not runs, into objects keeps a skeleton's worth of atomics off one address.
extern "C" __global__ void measure_objects(
    const u64* __restrict__ piece_table,   // [8, pieces]
    const int* __restrict__ piece_object,  // [pieces]
    int pieces, int objects, int slice_voxels,
    u64* table)                            // [12, objects]
{
    const int piece = blockIdx.x * blockDim.x + threadIdx.x;
    if (piece >= pieces) return;
    const u64 stride = objects;
    u64 in[Z];
    u64* out = table + piece_object[piece];
#pragma unroll
    for (int column = 0; column < Z; ++column) {
        in[column] = piece_table[(u64)column * pieces + piece];
        if (column == PEAK) atomicMax(out + column * stride, in[column]);
        else atomicAdd(out + column * stride, in[column]);
    }
    const u64 z = (0x7fffffff - (int)(unsigned)in[PEAK]) / slice_voxels;
    atomicAdd(out + Z * stride, in[COUNT] * z);
    atomicAdd(out + XZ * stride, in[X] * z);
    atomicAdd(out + YZ * stride, in[Y] * z);
    atomicAdd(out + ZZ * stride, in[COUNT] * z * z);
}
