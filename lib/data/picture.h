// Pictures of 8-bit RGB pixels: decoding and resizing.
#pragma once
#include "base/arena.h"

#include <stdint.h>

enum { MAX_PIXELS = 1 << 27, MAX_SIDE = 1 << 16 };

typedef struct Picture {
    int height, width;
    uint8_t *pixels; // [height, width, 3]
} Picture;

// Decodes a JPEG or PNG file, turned upright as its EXIF data says. Transparency is dropped.
bool picture_decode(Arena *arena, const uint8_t *data, size_t bytes, Picture *picture, Error *err);

// The first two average over all the pixels that they shrink, as Pillow does. FILTER_LINEAR is OpenCV's, which does
// not.
typedef enum ResizeFilter { FILTER_BILINEAR, FILTER_BICUBIC, FILTER_LINEAR } ResizeFilter;

// Along one axis: the size to resize to, and the part of the result that is wanted.
typedef struct PictureWindow {
    int resized, first, count;
} PictureWindow;

bool picture_resize(Arena *arena, Picture *picture, ResizeFilter filter, PictureWindow rows, PictureWindow columns,
                    Error *err);
