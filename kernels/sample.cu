// Nearest-voxel samples at some points plus some offsets, and linear maps of them.
#define FULL 0xffffffffu
#define OUTPUTS 4

struct Lattice {
    const short* volume;     // [nz, ny, nx], whose first voxel has the indices `first`
    const double* to_index;  // [3, 4]
    int first[3], size[3];

    __device__ static double dot(const double* a, const double* b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

    // The outermost voxels repeat outwards.
    __device__ short at(const double* anchor, const double* offset) const
    {
        int flat = 0;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            const double* row = to_index + 4 * axis;
            const double place = rint((dot(row, anchor) + row[3]) + dot(row, offset)) - first[axis];
            flat = flat * size[axis] + (int)fmin(fmax(place, 0.0), size[axis] - 1.0);
        }
        return volume[flat];
    }
};

// One thread for each point and offset.
extern "C" __global__ void sample(
    const short* __restrict__ volume, const double* __restrict__ to_index, int z0, int y0, int x0, int nz, int ny, int nx,
    const double* __restrict__ anchors,  // [points, 3]
    const double* __restrict__ offsets,  // [each, 3] if shared, or else [points, each, 3]
    int points, int each, int shared,
    short* __restrict__ out)             // [points, each]
{
    const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= (long long)points * each) return;
    const Lattice lattice = {volume, to_index, {z0, y0, x0}, {nz, ny, nx}};
    out[i] = lattice.at(anchors + 3 * (i / each), offsets + 3 * (shared ? i % each : i));
}

// One warp for each try of each anchor. Its lanes share out the offsets, and then add up their sums.
extern "C" __global__ void regress(
    const short* __restrict__ volume, const double* __restrict__ to_index, int z0, int y0, int x0, int nz, int ny, int nx,
    const double* __restrict__ anchors,  // [points, tries, 3]
    const double* __restrict__ offsets,  // [each, 3]
    const double* __restrict__ table,    // [values, channels], with negative values from its end
    const double* __restrict__ weights,  // [points, each, channels, OUTPUTS]
    int points, int tries, int each, int values, int channels,
    double* __restrict__ out)            // [points, tries, OUTPUTS]
{
    const int lane = threadIdx.x & 31, warp = blockIdx.x * (blockDim.x >> 5) + (threadIdx.x >> 5);
    if (warp >= points * tries) return;
    const Lattice lattice = {volume, to_index, {z0, y0, x0}, {nz, ny, nx}};
    double sums[OUTPUTS] = {};
    for (int i = lane; i < each; i += 32) {
        const int value = lattice.at(anchors + 3 * warp, offsets + 3 * i);
        const double* met = table + (value < 0 ? value + values : value) * channels;
        const double* weight = weights + ((long long)(warp / tries) * each + i) * channels * OUTPUTS;
        for (int channel = 0; channel < channels; ++channel)
#pragma unroll
            for (int k = 0; k < OUTPUTS; ++k) sums[k] += met[channel] * weight[channel * OUTPUTS + k];
    }
#pragma unroll
    for (int k = 0; k < OUTPUTS; ++k) {
#pragma unroll
        for (int d = 16; d; d >>= 1) sums[k] += __shfl_xor_sync(FULL, sums[k], d);
        if (!lane) out[warp * OUTPUTS + k] = sums[k];
    }
}
