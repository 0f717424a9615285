// The 26 neighbours of each voxel in a sorted list, by binary search: one thread for each voxel and direction.

extern "C" __global__ void find_neighbours(
    const long long* __restrict__ index,  // [count], rising flat indices
    int count, int ny, int nx,
    int* __restrict__ table)              // [26, count + 1], with `count` for a voxel outside the list
{
    const int own = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y;
    if (own > count) return;
    int found = count;
    if (own < count) {
        // Rows 0 to 12 are the cells of a 3 x 3 x 3 cube that follow its centre, and the others their opposites.
        const int cell = row < 13 ? 14 + row : 25 - row, dz = cell / 9 - 1, dy = cell / 3 % 3 - 1, dx = cell % 3 - 1;
        const int flat = (int)index[own], y = flat / nx % ny + dy, x = flat % nx + dx;
        if (y >= 0 && y < ny && x >= 0 && x < nx) {
            const long long wanted = index[own] + (dz * ny + dy) * nx + dx;
            int low = 0, high = count;
            while (low < high) {
                const int middle = low + (high - low) / 2;
                if (index[middle] < wanted) low = middle + 1;
                else high = middle;
            }
            if (low < count && index[low] == wanted) found = low;
        }
    }
    table[row * (count + 1ll) + own] = found;
}
