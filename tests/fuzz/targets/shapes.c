// The texts of --min-shapes, --opt-shapes, --max-shapes and --image, one a line.
#include "../fuzz.h"
#include "data/image.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    InputSpec specs[] = {
        {"ids", TYPE_I64, 2, {free_axis("batch"), free_axis("length")}, .by_rows = false},
        {"a:0", TYPE_F32, 3, {free_axis("batch"), fixed_axis(3), free_axis(NULL)}, .by_rows = false},
        {"rate", TYPE_I64, 0, {{0}}, .by_rows = false},
    };
    InputSpecs inputs = {specs, COUNT_OF(specs), COUNT_OF(specs)};
    Arena arena = {0};
    Error err;
    char *rest = as_text(&arena, data, bytes);
    const char *min = strsep(&rest, "\n"), *opt = strsep(&rest, "\n"), *max = strsep(&rest, "\n");
    ShapeRanges ranges = {0};
    if (shapes_parse(&arena, min, &ranges.min, &err) && shapes_parse(&arena, opt, &ranges.opt, &err) &&
        shapes_parse(&arena, max, &ranges.max, &err) && shape_ranges_apply(&ranges, &inputs, &err))
        LIST_EACH (input, inputs) input_text(&arena, input);
    if (rest) image_spec_parse(rest, &(ImageSpec){0}, &err);
    arena_free(&arena);
    return 0;
}
