// Preprocessing, as --image describes it: from a JPEG or PNG file to a model's input.
#pragma once
#include "data/companion.h"
#include "data/picture.h"

#define IMAGE_OPTION_HELP                                                                                              \
    "how images are preprocessed: imagenet, yolo, yolox or plain, then any of size=HxW, resize=N, crop=HxW, "          \
    "fit=stretch|crop|letterbox, align=center|top-left, filter=bilinear|bicubic|linear, pad=N, range=N, mean=R:G:B, "  \
    "std=R:G:B, order=rgb|bgr, and @INPUT=height:width for each other input"

typedef enum Fit { FIT_STRETCH, FIT_CROP, FIT_LETTERBOX } Fit;

typedef struct ImageSpec {
    int size[2];          // of the result: height and width; 0 keeps the picture's own
    int preset_size;      // for a model that fixes none
    int resize[2];        // before a crop: the shorter side alone, or both
    double crop_fraction; // without `resize`, how much of the shorter side a crop keeps
    Fit fit;
    int top_left; // a smaller picture lies in the corner, and not in the middle
    ResizeFilter filter;
    int pad;                       // the letterbox's grey
    double range, mean[3], std[3]; // a value is (pixel / white * range - mean) / std, in the result's order of channels
    int reversed;                  // blue comes first
    Companions companions;
    // From the model's inputs.
    const InputSpecs *inputs;
    const InputSpec *input; // the one that takes the image
    int channels;
    bool rounds; // it takes integers, and white is the image's own highest level if that fits
    bool channels_last, has_batch_axis;
} ImageSpec;

bool image_spec_parse(const char *text, ImageSpec *spec, Error *err);
// Takes the layout, the channels and any fixed size from the model's input.
bool image_spec_bind(ImageSpec *spec, const InputSpecs *inputs, Error *err);
// Makes a tensor for each input, in the arena, from one image.
bool image_load(Arena *arena, const ImageSpec *spec, const uint8_t *data, size_t bytes, Tensor *tensors, Error *err);
