// Pictures of RGB pixels, of 8 or 16 bits: decoding and resizing.
#pragma once
#include "base/arena.h"

#include <stdint.h>

enum { MAX_PIXELS = 1 << 27, MAX_SIDE = 1 << 16 };

typedef struct Picture {
    int height, width;
    uint8_t *pixels; // [height, width, 3]
    bool is_deep;    // each of those is a uint16_t
} Picture;

static inline size_t pixel_bytes(const Picture *picture) { return picture->is_deep ? 6 : 3; }
static inline int picture_white(bool is_deep) { return is_deep ? UINT16_MAX : UINT8_MAX; }
static inline int level_at(const uint8_t *levels, size_t at, bool is_deep) {
    return is_deep ? ((const uint16_t *)levels)[at] : levels[at];
}

// Decodes a JPEG or PNG file, turned upright as its EXIF data says. Transparency is dropped.
bool picture_decode(Arena *arena, const uint8_t *data, size_t bytes, Picture *picture, Error *err);
bool pictures_are_joined(const uint8_t *data, size_t bytes); // one file starts where another ends

// The first two average over all the pixels that they shrink, as Pillow does. FILTER_LINEAR is OpenCV's, which does
// not.
typedef enum ResizeFilter { FILTER_BILINEAR, FILTER_BICUBIC, FILTER_LINEAR } ResizeFilter;

// Along one axis: the size to resize to, and the part of the result that is wanted.
typedef struct PictureWindow {
    int resized, first, count;
} PictureWindow;

bool picture_resize(Arena *arena, Picture *picture, ResizeFilter filter, PictureWindow rows, PictureWindow columns,
                    Error *err);
