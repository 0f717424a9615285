// Cross-sections by rays: one thread for each ray of each section, all in one launch.
// Each operation is rounded as in gpucad/backends/cpu_sampling.py, so the two agree to the bit.
#define WINDOW_STEPS 8

struct Ray {
    const short* volume;
    int size[3];
    float origin[3], step[3];

    // Trilinear, with the outermost voxels repeated outwards.
    __device__ float at(float radius) const
    {
        float part[3];
        int index = 0;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            const float place = fminf(fmaxf(origin[axis] + radius * step[axis], 0.0f), (float)(size[axis] - 1));
            const int cell = min((int)place, size[axis] - 2);
            part[axis] = place - (float)cell;
            index = index * size[axis] + cell;
        }
        float planes[2];
#pragma unroll
        for (int z = 0; z < 2; ++z) {
            const short* p = volume + index + z * size[1] * size[2];
            const float near = p[0] + part[2] * ((float)p[1] - p[0]);
            const float far = p[size[2]] + part[2] * ((float)p[size[2] + 1] - p[size[2]]);
            planes[z] = near + part[1] * (far - near);
        }
        return planes[0] + part[0] * (planes[1] - planes[0]);
    }
};

extern "C" __global__ void sample_sections(
    const short* __restrict__ volume,      // [nz, ny, nx], at least 2 along each axis
    const float* __restrict__ planes,      // [sections, 14]: centre, two axes (index a mm), level, step, fine, limit, window
    const float* __restrict__ directions,  // [rays, 2]: cosine and sine
    int sections, int rays, int nz, int ny, int nx,
    float* __restrict__ out)               // [5, sections, rays]: radius, flux, inner, outer, slope
{
    const int i = blockIdx.x * blockDim.x + threadIdx.x, count = sections * rays;
    if (i >= count) return;
    const float* plane = planes + 14 * (i / rays);
    const float level = plane[9], step = plane[10], fine = plane[11], limit = plane[12], window = plane[13];
    Ray ray = {volume, {nz, ny, nx}, {}, {}};
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        ray.origin[axis] = plane[axis];
        ray.step[axis] = directions[2 * (i % rays)] * plane[3 + axis] + directions[2 * (i % rays) + 1] * plane[6 + axis];
    }

    // March to the first value under the level, halve that step until it is fine, and interpolate.
    float radius = limit, before = fmaxf(ray.at(0.0f), level);
    for (float k = 1.0f; (k - 1.0f) * step < limit; k += 1.0f) {
        float value = ray.at(k * step), outside = k * step, gap = step;
        if (value < level) {
            while (gap > fine) {
                gap *= 0.5f;
                const float middle = ray.at(outside - gap);
                if (middle < level) outside -= gap, value = middle;
                else before = middle;
            }
            radius = fminf(outside - gap * ((level - value) / (before - value)), limit);
            break;
        }
        before = value;
    }

    // The integral of value x radius across the edge.
    float flux = 0.0f, inner = 0.0f, outer = 0.0f, slope = 0.0f;
    if (window > 0.0f) {
        const float from = fmaxf(radius - window, 0.0f), gap = (radius + window - from) / WINDOW_STEPS;
        inner = outer = ray.at(from);
        for (int k = 1; k <= WINDOW_STEPS; ++k) {
            const float a = from + (float)(k - 1) * gap, b = from + (float)k * gap;
            const float value = ray.at(b);
            flux += outer * (a + a + b) + value * (a + b + b);
            slope = fmaxf(slope, outer - value);
            outer = value;
        }
        flux *= gap / 6.0f;
        slope /= gap;
    }
    out[i] = radius, out[count + i] = flux, out[2 * count + i] = inner, out[3 * count + i] = outer, out[4 * count + i] = slope;
}
