// Thresholding and connected components on runs: stretches of foreground along x.
// The volume is read once, in 16-byte loads. All later work is on one bit a voxel or one record a run.

// Bits of the 32 voxels from `base` on that lie at x = 0.
__device__ unsigned row_starts(long long base, int nx)
{
    unsigned bits = 0;
    for (int p = (nx - (int)((unsigned)base % (unsigned)nx)) % nx; p < 32; p += nx) bits |= 1u << p;
    return bits;
}

__device__ unsigned two_bits(int pair, int threshold)
{
    return (unsigned)((short)pair >= threshold) | (unsigned)((pair >> 16) >= threshold) << 1;
}

// One thread marks where runs begin and end in 32 voxels.
extern "C" __global__ void mark_runs(
    const short* __restrict__ volume,  // [voxels], 16-byte aligned
    int voxels, int nx, int threshold,
    unsigned* __restrict__ begins,     // [words]
    unsigned* __restrict__ ends,       // [words], the last voxel of each run
    int* __restrict__ counts)          // [words], runs that begin in the word
{
    const int word = blockIdx.x * blockDim.x + threadIdx.x;
    const long long base = 32ll * word;
    if (base >= voxels) return;
    unsigned on = 0;
    if (base + 32 <= voxels) {
        const int4* wide = (const int4*)(volume + base);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int4 v = wide[i];
            on |= (two_bits(v.x, threshold) | two_bits(v.y, threshold) << 2 | two_bits(v.z, threshold) << 4
                   | two_bits(v.w, threshold) << 6) << 8 * i;
        }
    } else {
        for (int i = 0; base + i < voxels; ++i) on |= (unsigned)(volume[base + i] >= threshold) << i;
    }
    unsigned first = 0, last = 0;
    if (on) {
        const unsigned before = base > 0 && volume[base - 1] >= threshold;
        const unsigned after = base + 32 < voxels && volume[base + 32] >= threshold;
        first = on & (~(on << 1 | before) | row_starts(base, nx));
        last = on & (~(on >> 1 | after << 31) | row_starts(base + 1, nx));
    }
    begins[word] = first;
    ends[word] = last;
    counts[word] = __popc(first);
}

// Runs that begin at or before voxel `i`.
__device__ int runs_through(const unsigned* begins, const int* totals, int i)
{
    return totals[i >> 5] - __popc(begins[i >> 5] & (0xfffffffeu << (i & 31)));
}

// Lists the runs in scan order, each as its own tree in both forests.
extern "C" __global__ void list_runs(
    const unsigned* __restrict__ begins,  // [words]
    const unsigned* __restrict__ ends,    // [words]
    const int* __restrict__ totals,       // [words], inclusive sum of counts
    int words, int runs,
    int* __restrict__ start,              // [runs]
    int* __restrict__ stop,               // [runs], one past the last voxel
    int* __restrict__ parent)             // [2, runs]: in-slice pieces, then objects
{
    const int word = blockIdx.x * blockDim.x + threadIdx.x;
    if (word >= words) return;
    for (unsigned bits = begins[word]; bits; bits &= bits - 1) {
        const int run = totals[word] - __popc(bits);
        start[run] = 32 * word + __ffs(bits) - 1;
        parent[run] = parent[runs + run] = run;
    }
    for (unsigned bits = ends[word]; bits; bits &= bits - 1) {
        const int last = 32 * word + __ffs(bits) - 1;
        stop[runs_through(begins, totals, last) - 1] = last + 1;
    }
}

// Parents only ever fall, so shortening the path with atomicMin cannot undo another thread's union.
__device__ int find_root(int* parent, int i)
{
    const int leaf = i;
    int steps = 0;
    for (int p; (p = ((volatile int*)parent)[i]) != i; ++steps) i = p;
    if (steps > 1) atomicMin(&parent[leaf], i);
    return i;
}

__device__ void unite(int* parent, int a, int b)
{
    for (;;) {
        a = find_root(parent, a);
        b = find_root(parent, b);
        if (a == b) return;
        const int low = min(a, b), high = max(a, b);
        a = atomicMin(&parent[high], low);
        if (a == high) return;
        b = low;  // Another thread linked `high` first: join what it chose as well.
    }
}

// Joins each run to those it touches in one earlier row, chosen by blockIdx.y:
// 0 is the row above in the same slice, 1 to 3 the three rows of the slice before.
extern "C" __global__ void link_runs(
    const unsigned* __restrict__ begins,  // [words]
    const int* __restrict__ totals,       // [words]
    const int* __restrict__ start,        // [runs]
    const int* __restrict__ stop,         // [runs]
    int runs, int ny, int nx,
    int* parent)                          // [2, runs]
{
    const int run = blockIdx.x * blockDim.x + threadIdx.x;
    if (run >= runs) return;
    const bool in_slice = blockIdx.y == 0;
    const int row = start[run] / nx, x = start[run] - row * nx;
    const int z = row / ny - !in_slice, y = row % ny + (in_slice ? -1 : (int)blockIdx.y - 2);
    if (z < 0 || y < 0 || y >= ny) return;
    const int origin = (z * ny + y) * nx;
    const int low = origin + max(x - 1, 0), high = origin + min(stop[run] - row * nx, nx - 1);
    int other = runs_through(begins, totals, low) - 1;
    if (other < 0 || stop[other] <= low) ++other;
    for (; start[other] <= high; ++other) {  // Ends at `run` at the latest.
        if (in_slice) unite(parent, run, other);
        unite(parent + runs, run, other);
    }
}

// blockIdx.y chooses the forest.
extern "C" __global__ void find_roots(
    int* parent,                // [2, runs]
    int runs,
    int* __restrict__ root,     // [2, runs]
    int* __restrict__ is_root)  // [2, runs]
{
    const int run = blockIdx.x * blockDim.x + threadIdx.x;
    if (run >= runs) return;
    const int forest = blockIdx.y * runs, found = find_root(parent + forest, run);
    root[forest + run] = found;
    is_root[forest + run] = found == run;
}

// A root is the first run of its tree, so counting roots numbers pieces and objects in scan order.
extern "C" __global__ void number_runs(
    const int* __restrict__ root,    // [2, runs]
    const int* __restrict__ rank,    // [2, runs], inclusive sum of is_root through both forests
    int runs,
    int* __restrict__ piece,         // [runs]
    int* __restrict__ piece_object)  // [pieces]
{
    const int run = blockIdx.x * blockDim.x + threadIdx.x;
    if (run >= runs) return;
    piece[run] = rank[root[run]] - 1;
    if (root[run] == run) piece_object[rank[run] - 1] = rank[runs + root[runs + run]] - rank[runs - 1] - 1;
}

// The same union-find on any graph. blockIdx.y chooses which of each node's links to follow.
extern "C" __global__ void link_nodes(
    const int* __restrict__ links,  // [rows, nodes]
    int nodes,
    int* parent)                    // [nodes], each starting as itself
{
    const int node = blockIdx.x * blockDim.x + threadIdx.x;
    if (node < nodes) unite(parent, node, links[(long long)blockIdx.y * nodes + node]);
}
