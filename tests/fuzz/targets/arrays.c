// A file of samples. The first byte picks its kind, and the inputs that it must fit.
#include "../fuzz.h"
#include "data/samples.h"
#include "onnx/model.h"

enum { MOST_SAMPLES = 16 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    static const char *const suffixes[] = {".npy", ".npz", ".jsonl", ".pb", ".tar", ".zip", ".png", ".jpg"};
    if (!bytes) return 0;
    InputSpec specs[] = {
        {"x", TYPE_F32, 2, {free_axis("batch"), fixed_axis(4)}, .by_rows = true},
        {"ids", TYPE_I64, 2, {free_axis("batch"), free_axis(NULL)}, .index_limit = 100, .by_rows = true},
        {"image", TYPE_F16, 4, {fixed_axis(2), fixed_axis(3), fixed_axis(8), fixed_axis(8)}, .by_rows = true},
    };
    const InputSpecs choices[] = {{specs, 1, 1}, {specs + 1, 1, 1}, {specs, 2, 2}, {specs + 2, 1, 1}};
    const InputSpecs *inputs = &choices[data[0] / COUNT_OF(suffixes) % COUNT_OF(choices)];
    Arena arena = {0};
    Error err;
    SampleOptions options = {.path = as_file(&arena, data + 1, bytes - 1, suffixes[data[0] % COUNT_OF(suffixes)]),
                             .image = inputs->items->rank == 4 ? "yolo" : NULL,
                             .batch = data[0] >> 6,
                             .refuse_nan = true,
                             .parse_tensor = onnx_parse_tensor};
    Samples *samples = samples_open(&options, inputs, &err);
    const Sample *sample;
    for (int i = 0; samples && i < MOST_SAMPLES && samples_next(samples, &sample, &err) && sample; i++)
        for (int k = 0; k < inputs->count; k++)
            arena_copy(&arena, sample->tensors[k].data, tensor_bytes(&sample->tensors[k]));
    samples_close(samples);
    unlink(options.path);
    arena_free(&arena);
    return 0;
}
