// The integral volume, as wrapping 32-bit sums of HU + 1024, with a zero plane before each axis.
// Two passes over it: sums along x and within bands of rows, then across bands and along z.
#define BAND 16
#define FULL 0xffffffffu

// One warp walks a band of rows along x, 32 columns at a time, with all the band's loads in flight.
extern "C" __global__ void sum_bands(
    const short* __restrict__ volume,  // [nz, ny, nx]
    int nz, int ny, int nx, int width, int bands,
    unsigned* __restrict__ integral)   // [nz + 1, ny + 1, width]
{
    const int lane = threadIdx.x & 31, warp = blockIdx.x * (blockDim.x >> 5) + (threadIdx.x >> 5);
    const int z = warp / bands, y0 = warp % bands * BAND;
    if (z >= nz) return;
    const int rows = min(BAND, ny - y0);
    const short* in = volume + ((long long)z * ny + y0) * nx;
    unsigned* out = integral + ((long long)(z + 1) * (ny + 1) + y0 + 1) * width;
    unsigned carry[BAND] = {};
    for (int x0 = 0; x0 < width; x0 += 32) {
        const int x = x0 + lane;
        unsigned value[BAND], above = 0;
#pragma unroll
        for (int r = 0; r < BAND; ++r)
            value[r] = r < rows && x >= 1 && x <= nx ? min(max(in[r * nx + x - 1] + 1024, 0), 4095) : 0;
#pragma unroll
        for (int r = 0; r < BAND; ++r) {
            unsigned v = value[r];
#pragma unroll
            for (int d = 1; d < 32; d <<= 1) {
                const unsigned left = __shfl_up_sync(FULL, v, d);
                if (lane >= d) v += left;
            }
            v += carry[r];
            carry[r] = __shfl_sync(FULL, v, 31);
            above += v;
            if (r < rows && x < width) out[r * width + x] = above;
        }
    }
}

// What the bands above add to each band of a slice.
extern "C" __global__ void carry_bands(
    const unsigned* __restrict__ integral,  // [nz + 1, ny + 1, width]
    int nz, int ny, int width, int bands,
    unsigned* __restrict__ carries)         // [nz, bands, width]
{
    const int i = blockIdx.x * blockDim.x + threadIdx.x, z = i / width, x = i % width;
    if (z >= nz) return;
    unsigned total = 0;
    for (int band = 0; band < bands; ++band) {
        if (band) total += integral[((long long)(z + 1) * (ny + 1) + band * BAND) * width + x];
        carries[((long long)z * bands + band) * width + x] = total;
    }
}

// One thread sums four columns along z in 16-byte accesses, and writes the zero planes.
extern "C" __global__ void sum_slices(
    const unsigned* __restrict__ carries,  // [nz, bands, width]
    int nz, int ny, int width, int bands,
    unsigned* __restrict__ integral)       // [nz + 1, ny + 1, width], width a multiple of 4
{
    const int quads = width / 4, i = blockIdx.x * blockDim.x + threadIdx.x, y = i / quads;
    if (y > ny) return;
    const long long slice = (long long)(ny + 1) * quads;
    uint4* out = (uint4*)integral + i;
    const uint4* carry = (const uint4*)carries + max(y - 1, 0) / BAND * quads + i % quads;
    uint4 total = {0, 0, 0, 0};
    out[0] = total;
#pragma unroll 4
    for (long long z = 0; z < nz; ++z) {
        if (y) {
            const uint4 a = out[(z + 1) * slice], b = carry[z * bands * quads];
            total.x += a.x + b.x, total.y += a.y + b.y, total.z += a.z + b.z, total.w += a.w + b.w;
        }
        out[(z + 1) * slice] = total;
    }
}
