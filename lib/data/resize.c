// Resizes pictures with separable filters in fixed point: across first and then down, rounding to a level after each.
#include "data/picture.h"

#include <math.h>

enum { FRACTION_BITS = 22, HALF = 1 << (FRACTION_BITS - 1) };

// The source pixels that make one resized pixel.
typedef struct PixelTaps {
    int first, count;
    int32_t *weights;
} PixelTaps;

static double filter_weight(ResizeFilter filter, double distance) {
    double x = fabs(distance);
    if (filter != FILTER_BICUBIC) return MAX(0, 1 - x);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

static PixelTaps *make_taps(Arena *arena, ResizeFilter filter, int size, PictureWindow window) {
    double step = (double)size / window.resized, spread = filter == FILTER_LINEAR ? 1 : MAX(step, 1);
    double reach = spread * (filter == FILTER_BICUBIC ? 2 : 1);
    PixelTaps *all = NEW_ARRAY(arena, PixelTaps, window.count);
    for (int i = 0; i < window.count; i++) {
        PixelTaps *taps = &all[i];
        double centre = (window.first + i + 0.5) * step, total = 0;
        taps->first = MAX(0, (int)(centre - reach + 0.5));
        taps->count = MIN(size, (int)(centre + reach + 0.5)) - taps->first;
        taps->weights = NEW_ARRAY(arena, int32_t, taps->count);
        double start = taps->first + 0.5 - centre;
        for (int k = 0; k < taps->count; k++) total += filter_weight(filter, (start + k) / spread);
        for (int k = 0; k < taps->count; k++)
            taps->weights[k] = (int32_t)lround(filter_weight(filter, (start + k) / spread) / total * 2 * HALF);
    }
    return all;
}

static inline uint8_t to_byte(int32_t sum) { return MIN(MAX(sum >> FRACTION_BITS, 0), 255); }

static void resize_across(const uint8_t *in, const PixelTaps *columns, int width, uint8_t *out) {
    for (const PixelTaps *taps = columns; taps < columns + width; taps++) {
        const uint8_t *pixel = in + taps->first * 3;
        int32_t red = HALF, green = HALF, blue = HALF;
        for (int k = 0; k < taps->count; k++, pixel += 3) {
            red += pixel[0] * taps->weights[k];
            green += pixel[1] * taps->weights[k];
            blue += pixel[2] * taps->weights[k];
        }
        *out++ = to_byte(red);
        *out++ = to_byte(green);
        *out++ = to_byte(blue);
    }
}

static void resize_down(const uint8_t *in, size_t row_bytes, const PixelTaps *taps, int32_t *sums, uint8_t *out) {
    for (size_t i = 0; i < row_bytes; i++) sums[i] = HALF;
    for (int k = 0; k < taps->count; k++, in += row_bytes) {
        int32_t weight = taps->weights[k];
#pragma omp simd
        for (size_t i = 0; i < row_bytes; i++) sums[i] += in[i] * weight;
    }
#pragma omp simd
    for (size_t i = 0; i < row_bytes; i++) out[i] = to_byte(sums[i]);
}

// Sums of 16-bit levels need 64 bits. One function serves both directions, as such pictures are rare.
static void resize_deep(const uint8_t *in, size_t first, size_t stride, const PixelTaps *taps, uint16_t *out) {
    int64_t sum = HALF;
    for (int k = 0; k < taps->count; k++) sum += (int64_t)level_at(in, first + k * stride, true) * taps->weights[k];
    *out = MIN(MAX(sum >> FRACTION_BITS, 0), UINT16_MAX);
}

static void resize_deep_across(const uint8_t *in, const PixelTaps *columns, int width, uint8_t *out) {
    for (int i = 0; i < width * 3; i++)
        resize_deep(in, columns[i / 3].first * 3 + i % 3, 3, &columns[i / 3], (uint16_t *)out + i);
}

static void resize_deep_down(const uint8_t *in, size_t row_bytes, const PixelTaps *taps, uint8_t *out) {
    size_t levels = row_bytes / sizeof(uint16_t);
    for (size_t i = 0; i < levels; i++) resize_deep(in, i, levels, taps, (uint16_t *)out + i);
}

bool picture_resize(Arena *arena, Picture *picture, ResizeFilter filter, PictureWindow rows, PictureWindow columns,
                    Error *err) {
    const PixelTaps *down = make_taps(arena, filter, picture->height, rows);
    const PixelTaps *across = make_taps(arena, filter, picture->width, columns);
    int first_row = down[0].first, end_row = down[rows.count - 1].first + down[rows.count - 1].count;
    size_t row_bytes = columns.count * pixel_bytes(picture);
    uint8_t *narrow = arena_try_alloc(arena, (end_row - first_row) * row_bytes, err);
    Picture resized = {rows.count, columns.count, arena_try_alloc(arena, rows.count * row_bytes, err),
                       picture->is_deep};
    if (!narrow || !resized.pixels) return false;
    for (int y = first_row; y < end_row; y++)
        (picture->is_deep ? resize_deep_across
                          : resize_across)(picture->pixels + (size_t)y * picture->width * pixel_bytes(picture), across,
                                           columns.count, narrow + (y - first_row) * row_bytes);
    int32_t *sums = NEW_ARRAY(arena, int32_t, row_bytes);
    for (int y = 0; y < rows.count; y++) {
        const uint8_t *in = narrow + (down[y].first - first_row) * row_bytes;
        if (picture->is_deep)
            resize_deep_down(in, row_bytes, &down[y], resized.pixels + y * row_bytes);
        else
            resize_down(in, row_bytes, &down[y], sums, resized.pixels + y * row_bytes);
    }
    *picture = resized;
    return true;
}
