// Weighted sums of box means around points, from the integral volume: one thread for each point and feature.

// A box is cut to the volume. One that lies wholly outside becomes the outermost layer of voxels.
__device__ void clip(int centre, const int* extent, int size, int& low, int& high)
{
    low = min(max(centre + extent[0], 0), size - 1);
    high = min(max(centre + extent[1], 1), size);
}

extern "C" __global__ void box_features(
    const unsigned* __restrict__ integral,  // [nz + 1, ny + 1, width]
    const long long* __restrict__ index,    // [points], flat
    const int* __restrict__ extents,        // [boxes, 3, 2]: from and up to, along z, y and x
    const double* __restrict__ weights,     // [boxes]
    const int* __restrict__ first_box,      // [features + 1]
    int points, int features, int nz, int ny, int nx, int width,
    double* __restrict__ out)               // [points, features]
{
    const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= (long long)points * features) return;
    const int flat = (int)index[i / features], feature = i % features;
    const int point[3] = {flat / nx / ny, flat / nx % ny, flat % nx};
    double total = 0;
    for (int box = first_box[feature]; box < first_box[feature + 1]; ++box) {
        int z[2], y[2], x[2];
        clip(point[0], extents + 6 * box, nz, z[0], z[1]);
        clip(point[1], extents + 6 * box + 2, ny, y[0], y[1]);
        clip(point[2], extents + 6 * box + 4, nx, x[0], x[1]);
        unsigned sum = 0;
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
            const unsigned* row = integral + ((long long)z[corner >> 1] * (ny + 1) + y[corner & 1]) * width;
            const unsigned along = row[x[1]] - row[x[0]];
            sum += corner == 0 || corner == 3 ? along : 0u - along;
        }
        total += weights[box] * ((double)sum / ((z[1] - z[0]) * (y[1] - y[0]) * (x[1] - x[0])) - 1024.0);
    }
    out[i] = total;
}
