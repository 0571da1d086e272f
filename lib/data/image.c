// Parses --image, and resizes, crops and normalizes pictures by it.
#include "data/image.h"
#include "base/words.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_RESULT_SIDE = 1 << 13 };

static const struct {
    const char *name;
    ImageSpec spec;
} PRESETS[] = {
    {"plain", {.crop_fraction = 1, .std = {1, 1, 1}}},
    {"imagenet",
     {.preset_size = 224,
      .crop_fraction = 0.875,
      .fit = FIT_CROP,
      .mean = {0.485, 0.456, 0.406},
      .std = {0.229, 0.224, 0.225}}},
    {"yolo",
     {.preset_size = 640,
      .crop_fraction = 1,
      .fit = FIT_LETTERBOX,
      .filter = FILTER_LINEAR,
      .pad = 114,
      .std = {1, 1, 1}}},
    {"yolox",
     {.preset_size = 640,
      .crop_fraction = 1,
      .fit = FIT_LETTERBOX,
      .top_left = true,
      .filter = FILTER_LINEAR,
      .pad = 114,
      .range = 255,
      .std = {1, 1, 1},
      .reversed = true}},
};

// One number stands for all `count` of them. They may be in brackets, as Python writes them.
static bool parse_numbers(const char *text, int count, double *numbers, Error *err) {
    int given = 0;
    for (char *at = (char *)text + strspn(text, "[("), *end; given < count; at = end + 1) {
        numbers[given] = strtod(at, &end);
        if (end == at || !isfinite(numbers[given++])) break;
        end += strspn(end, " )]");
        if (*end && strchr(":,/xX", *end)) continue;
        if (*end || (given != 1 && given != count)) break;
        while (given < count) numbers[given++] = numbers[0];
        return true;
    }
    return count > 1 ? error_set(err, "\"%s\" is not one number, or %d", text, count)
                     : error_set(err, "\"%s\" is not a number", text);
}

static bool parse_whole(const char *text, int count, int low, int high, int *wholes, Error *err) {
    double numbers[2];
    if (!parse_numbers(text, count, numbers, err)) return false;
    for (int i = 0; i < count; i++) {
        if (numbers[i] < low || numbers[i] > high || numbers[i] != floor(numbers[i]))
            return error_set(err, "%g is not a whole number from %d to %d", numbers[i], low, high);
        wholes[i] = (int)numbers[i];
    }
    return true;
}

static bool parse_resize(const char *value, ImageSpec *spec, Error *err) {
    spec->resize[1] = 0;
    return parse_whole(value, strpbrk(value, "xX:,") ? 2 : 1, 1, MAX_RESULT_SIDE, spec->resize, err);
}

static bool parse_setting(const char *key, const char *value, ImageSpec *spec, Error *err) {
    static const char *const keys[] = {"size",  "crop", "resize", "fit",   "filter", "pad",
                                       "range", "mean", "std",    "order", "align"};
    if (*key == '@') return companion_parse(&spec->companions, key + 1, value, err);
    if (!strcasecmp(key, "crop")) spec->fit = FIT_CROP;
    if (!strcasecmp(key, "size") || !strcasecmp(key, "crop"))
        return parse_whole(value, 2, 1, MAX_RESULT_SIDE, spec->size, err);
    if (!strcasecmp(key, "resize")) return parse_resize(value, spec, err);
    if (!strcasecmp(key, "fit")) return choice_parse("stretch|crop|letterbox", value, (int *)&spec->fit, err);
    if (!strcasecmp(key, "filter")) return choice_parse("bilinear|bicubic|linear", value, (int *)&spec->filter, err);
    if (!strcasecmp(key, "align")) {
        spec->top_left = 0;
        return !strcasecmp(value, "centre") || choice_parse("center|top-left", value, &spec->top_left, err);
    }
    if (!strcasecmp(key, "order")) return choice_parse("rgb|bgr", value, &spec->reversed, err);
    if (!strcasecmp(key, "pad")) return parse_whole(value, 1, 0, 255, &spec->pad, err);
    if (!strcasecmp(key, "mean")) return parse_numbers(value, 3, spec->mean, err);
    if (!strcasecmp(key, "std"))
        return parse_numbers(value, 3, spec->std, err) &&
               ((spec->std[0] > 0 && spec->std[1] > 0 && spec->std[2] > 0) || error_set(err, "it must be above 0"));
    if (!strcasecmp(key, "range"))
        return parse_numbers(value, 1, &spec->range, err) && (spec->range > 0 || error_set(err, "it must be above 0"));
    Nearest nearest = {.typed = key};
    for (int i = 0; i < COUNT_OF(keys); i++) nearest_offer(&nearest, keys[i]);
    error_set(err, "there is no such setting");
    return error_hint(err, "%s",
                      nearest.best ? nearest.best
                                   : "size, resize, crop, fit, align, filter, pad, range, mean, std or order");
}

static bool starts_item(const char *text) { return *text == '@' || isalpha((unsigned char)*text); }

// A comma before a number stays within its item, as in mean=0.485,0.456,0.406.
static char *next_item(char **rest) {
    char *item = *rest + strspn(*rest, ", "), *end = item;
    while (*end && !(strchr(", ", *end) && starts_item(end + strspn(end, ", ")))) end++;
    *rest = end + (*end != 0);
    *end = 0;
    return *item ? item : NULL;
}

static bool parse_item(char *item, bool is_first, ImageSpec *spec, Error *err) {
    char *equals = strchr(item, '=');
    if (equals) *equals = 0;
    if (equals) return parse_setting(item, equals + 1, spec, err) || error_context(err, "%s", item);
    for (int i = 0; i < COUNT_OF(PRESETS); i++) {
        if (strcasecmp(item, PRESETS[i].name)) continue;
        *spec = PRESETS[i].spec;
        return is_first || error_set(err, "the preset \"%s\" must come first", item);
    }
    error_set(err, "\"%s\" is neither a preset nor KEY=VALUE", item);
    return error_hint(err, "imagenet, yolo, yolox or plain, and then settings such as size=224");
}

bool image_spec_parse(const char *text, ImageSpec *spec, Error *err) {
    Arena arena = {0};
    char *rest = arena_printf(&arena, "%s", text), *item;
    bool parsed = true;
    *spec = PRESETS[0].spec;
    for (bool is_first = true; parsed && (item = next_item(&rest)); is_first = false)
        parsed = parse_item(item, is_first, spec, err);
    arena_free(&arena);
    // Means of 0 to 255 on pixels of 0 to 1 are a slip that would otherwise give plausible, wrong scales.
    if (parsed && !spec->range && MAX(spec->mean[0], spec->std[0]) > 2) {
        error_set(err, "the mean and std suit pixels of 0 to 255, and pixels run from 0 to 1 by default");
        parsed = error_hint(err, "add range=255");
    }
    return parsed || error_context(err, "--image %s", text);
}

static bool is_fixed_at(const InputAxis *axis, int64_t size) { return axis->low == size && axis->high == size; }
static bool holds_channels(const InputAxis *axis) { return is_fixed_at(axis, 3) || is_fixed_at(axis, 1); }

// A resize to a given height and width, with no crop named, is the result itself.
static bool bind_size(ImageSpec *spec, const InputAxis *sides, Error *err) {
    for (int i = 0; i < 2; i++) {
        if (!spec->size[i] && sides[i].low == sides[i].high) {
            if (sides[i].low < 1 || sides[i].low > MAX_RESULT_SIDE)
                return error_set(err, "the model's images are not of 1 to %d pixels a side", MAX_RESULT_SIDE);
            spec->size[i] = (int)sides[i].low;
        }
        if (!spec->size[i] && spec->resize[1] && spec->fit != FIT_CROP) spec->size[i] = spec->resize[i];
        if (!spec->size[i]) spec->size[i] = spec->preset_size;
    }
    return true;
}

bool image_spec_bind(ImageSpec *spec, const InputSpecs *inputs, Error *err) {
    const InputSpec *input = companions_bind(&spec->companions, inputs, err);
    if (!input) return false;
    spec->inputs = inputs;
    spec->input = input;
    const InputAxis *axes = input->axes + (input->rank == 4);
    spec->has_batch_axis = input->rank == 4;
    spec->channels_last = !holds_channels(&axes[0]) && holds_channels(&axes[2]);
    const InputAxis *channels = &axes[spec->channels_last ? 2 : 0];
    spec->channels = is_fixed_at(channels, 1) ? 1 : 3;
    if (input->rank < 3 || input->rank > 4 || spec->channels < channels->low || spec->channels > channels->high)
        return error_set(err, "the input \"%s\" does not take images of 1 or 3 channels", input->name);
    spec->rounds = !spec->range && !dtype_is_float(input->type);
    if (!spec->range) spec->range = spec->rounds ? 255 : 1;
    return bind_size(spec, axes + !spec->channels_last, err);
}

// The picture's size once resized, and the result's, in which it is placed.
static void plan_sizes(const ImageSpec *spec, const int own[2], int64_t resized[2], int64_t result[2]) {
    double scales[2];
    for (int i = 0; i < 2; i++)
        scales[i] = (double)(spec->size[i] ? spec->size[i] : spec->size[!i]) / own[spec->size[i] ? i : !i];
    int lead = (scales[0] < scales[1]) == (spec->fit != FIT_LETTERBOX), shorter = own[1] < own[0];
    for (int i = 0; i < 2; i++) {
        if (spec->resize[0])
            resized[i] = spec->resize[1] ? spec->resize[i] : (int64_t)spec->resize[0] * own[i] / own[shorter];
        else if (!scales[i])
            resized[i] = own[i];
        else if (spec->fit == FIT_CROP)
            resized[i] = (int64_t)(scales[lead] * own[lead] / spec->crop_fraction + 1e-6) * own[i] / own[lead];
        else if (spec->fit == FIT_LETTERBOX && spec->top_left) // rounded down, as YOLOX does
            resized[i] = (int64_t)(own[i] * scales[lead] + 1e-6);
        else
            resized[i] = lrint(own[i] * scales[spec->fit == FIT_LETTERBOX ? lead : i]);
        resized[i] = MAX(resized[i], 1);
        result[i] = spec->size[i] ? spec->size[i] : resized[i];
    }
}

static inline int pixel_level(const ImageSpec *spec, const uint8_t *pixel, int channel, bool is_deep) {
    if (spec->channels > 1) return level_at(pixel, spec->reversed ? 2 - channel : channel, is_deep);
    int64_t red = level_at(pixel, 0, is_deep), green = level_at(pixel, 1, is_deep), blue = level_at(pixel, 2, is_deep);
    return (int)((red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16);
}

// What each level of a channel becomes.
static float *level_values(Arena *arena, const ImageSpec *spec, int channel, bool is_deep) {
    int white = picture_white(is_deep);
    bool is_raw = spec->input->type == TYPE_U8; // no other values fit it, and whoever takes them normalizes them
    double range = is_raw                                                            ? UINT8_MAX
                   : spec->rounds && dtype_info(spec->input->type)->highest >= white ? white
                                                                                     : spec->range;
    float *values = NEW_ARRAY(arena, float, white + 1);
    for (int i = 0; i <= white; i++) {
        double level = i * range / white;
        values[i] = is_raw ? (float)rint(level)
                           : (float)(((spec->rounds ? rint(level) : level) - spec->mean[channel]) / spec->std[channel]);
    }
    return values;
}

// Writes one channel of the result, with the picture at `corner` and padding around it.
static void write_channel(Arena *scratch, const ImageSpec *spec, const Picture *picture, int channel,
                          const int64_t size[2], const int corner[2], float *out) {
    const float *values = level_values(scratch, spec, channel, picture->is_deep);
    int step = spec->channels_last ? spec->channels : 1, grey = spec->pad * picture_white(picture->is_deep) / UINT8_MAX;
    out += channel * (spec->channels_last ? 1 : size[0] * size[1]);
    if (picture->height < size[0] || picture->width < size[1])
        for (int64_t i = 0; i < size[0] * size[1]; i++) out[i * step] = values[grey];
    const uint8_t *pixel = picture->pixels;
    for (int y = 0; y < picture->height; y++) {
        float *row = out + ((corner[0] + y) * size[1] + corner[1]) * step;
        for (int x = 0; x < picture->width; x++, pixel += pixel_bytes(picture))
            row[x * step] = values[pixel_level(spec, pixel, channel, picture->is_deep)];
    }
}

static bool preprocess(Arena *arena, Arena *scratch, const ImageSpec *spec, Picture picture, Tensor *tensors,
                       Error *err) {
    int own[2] = {picture.height, picture.width}, corner[2];
    int64_t resized[2], size[2];
    PictureWindow windows[2];
    plan_sizes(spec, own, resized, size);
    if (size[0] * size[1] > MAX_PIXELS || own[0] * size[1] > 4LL * MAX_PIXELS)
        return error_set(err, "resized, the image is past the limit of 2^27 pixels");
    for (int i = 0; i < 2; i++) {
        windows[i] = (PictureWindow){(int)resized[i], (int)lrint(MAX(resized[i] - size[i], 0) / 2.0),
                                     (int)MIN(resized[i], size[i])};
        corner[i] = spec->top_left ? 0 : (int)(size[i] - windows[i].count) / 2;
    }
    bool changes = resized[0] != own[0] || resized[1] != own[1] || size[0] < own[0] || size[1] < own[1];
    if (changes && !picture_resize(scratch, &picture, spec->filter, windows[0], windows[1], err)) return false;
    Tensor *tensor = &tensors[spec->input - spec->inputs->items];
    *tensor = (Tensor){.type = TYPE_F32, .rank = 3 + spec->has_batch_axis, .dims = {1}};
    int64_t *dims = tensor->dims + spec->has_batch_axis;
    dims[spec->channels_last ? 2 : 0] = spec->channels;
    memcpy(dims + !spec->channels_last, size, sizeof size);
    if (!(tensor->data = arena_try_alloc(arena, tensor_bytes(tensor), err))) return false;
    for (int channel = 0; channel < spec->channels; channel++)
        write_channel(scratch, spec, &picture, channel, size, corner, tensor->data);
    ImageFacts facts = {{own[0], own[1]}, {resized[0], resized[1]}, {size[0], size[1]}};
    return companions_make(arena, &spec->companions, spec->inputs, spec->input, &facts, tensors, err);
}

bool image_load(Arena *arena, const ImageSpec *spec, const uint8_t *data, size_t bytes, Tensor *tensors, Error *err) {
    Arena scratch = {0};
    Picture picture;
    bool loaded = picture_decode(&scratch, data, bytes, &picture, err) &&
                  preprocess(arena, &scratch, spec, picture, tensors, err);
    arena_free(&scratch);
    return loaded;
}
