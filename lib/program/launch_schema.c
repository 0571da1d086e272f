// The stored form of GPU code: modules, and the launches of each kernel.
#include "program/launch.h"
#include "program/schema.h"

static void map_codec(Codec *codec, void *item) {
    TensorMap *map = item;
    CODEC_INT(codec, "element_bytes", map->element_bytes, 1, 8);
    CODEC_INT(codec, "im2col", map->im2col, 0, 1);
    CODEC_INT(codec, "rank", map->rank, map->im2col ? 3 : 1, MAX_MAP_RANK);
    CODEC_INT(codec, "swizzle", map->swizzle, 0, 128);
    CODEC_INT(codec, "promotion", map->promotion, 0, 256);
    codec_require(codec, map->swizzle % 32 == 0 && map->promotion % 64 == 0, "a tensor map has an unknown mode");
    codec_dims(codec, "sizes", map->sizes, map->rank);
    codec_dims(codec, "strides", map->strides + 1, map->rank - 1);
    codec_ints(codec, "box", map->box, map->rank, 0, 1024);
    codec_ints(codec, "steps", map->steps, map->rank, 0, 8);
    if (!map->im2col) return;
    codec_dims(codec, "lower", map->lower, map->rank - 2);
    codec_dims(codec, "upper", map->upper, map->rank - 2);
}

NAMES(argument_kind, "i32", "i64", "divisor", "f32", "address", "tensor_map")
NAMES(memory_name, "workspace", "counters", "fault") // from MEMORY_WORKSPACE down

static void argument_codec(Codec *codec, void *item) {
    Argument *argument = item;
    argument->kind = codec_choice(codec, "kind", argument->kind, argument_kind, ARGUMENT_KIND_COUNT);
    codec_dim(codec, "value", &argument->value);
    if (!argument_is_memory(argument)) return;
    if (codec_has(codec, "memory", argument->buffer < 0))
        argument->buffer = -1 - codec_choice(codec, "memory", -1 - argument->buffer, memory_name, -MEMORY_FAULT);
    else
        codec_buffer(codec, "buffer", &argument->buffer);
    CODEC_INT(codec, "written", argument->written, 0, 1);
    if (argument->kind == ARGUMENT_TENSOR_MAP) CODEC_POINTER(codec, "map", argument->map, map_codec);
}

static void launch_codec(Codec *codec, void *item) {
    Launch *launch = item;
    CODEC_INT(codec, "module", launch->module, 0, codec_program(codec)->code->modules.count - 1);
    codec_dims(codec, "grid", launch->grid, 3);
    codec_dims(codec, "block", launch->block, 3);
    codec_dims(codec, "cluster", launch->cluster, 3);
    codec_dim(codec, "shared_bytes", &launch->shared_bytes);
    if (CODEC_INT(codec, "resident_blocks", launch->resident_blocks, 0, INT32_MAX))
        codec_uses(codec, FEATURE_RESIDENT_BLOCKS);
    if (CODEC_INT(codec, "starts_late", launch->starts_late, 0, 1)) codec_uses(codec, FEATURE_LATE_STARTS);
    CODEC_LIST(codec, "arguments", launch->arguments, argument_codec);
}

static void variant_codec(Codec *codec, void *item) {
    Variant *variant = item;
    codec_string(codec, "name", &variant->name);
    codec_dim(codec, "guard", &variant->guard);
    CODEC_INT(codec, "span", variant->span, 1, 1 << 20);
    codec_dim(codec, "workspace_bytes", &variant->workspace_bytes);
    CODEC_LIST(codec, "launches", variant->launches, launch_codec);
}

static void carried_codec(Codec *codec, void *item) {
    Carried *carried = item;
    codec_buffer(codec, "read", &carried->read);
    codec_buffer(codec, "written", &carried->written);
    const Buffer *buffers = codec_program(codec)->buffers.items, *a = &buffers[carried->read],
                 *b = &buffers[carried->written];
    codec_require(codec, a->kind == BUFFER_KEPT && b->kind == BUFFER_KEPT && a->bytes == b->bytes,
                  "a loop's buffers cannot trade places");
}

static void winner_codec(Codec *codec, void *item) {
    Winner *winner = item;
    codec_string(codec, "name", &winner->name);
    CODEC_INT(codec, "span", winner->span, 1, 1 << 20);
}

static void kernel_code_codec(Codec *codec, void *item) {
    KernelCode *code = item;
    CODEC_LIST(codec, "variants", code->variants, variant_codec);
    CODEC_LIST(codec, "winners", code->winners, winner_codec);
    codec_optional_dim(codec, "passes", &code->repeat.passes);
    if (!code->repeat.passes) return;
    codec_dim(codec, "counter", &code->repeat.counter);
    codec_require(codec, code->repeat.counter->kind == DIM_SYMBOL, "a loop's counter is no symbol");
    CODEC_LIST(codec, "carried", code->repeat.carried, carried_codec);
}

void cuda_kernel_codec(Codec *codec, KernelCode **code) { CODEC_POINTER(codec, "gpu", *code, kernel_code_codec); }

static void module_codec(Codec *codec, void *item) {
    Module *module = item;
    codec_string(codec, "entry", &module->entry);
    codec_optional_string(codec, "key", &module->key);
    codec_blob(codec, "image", &module->image, &module->image_bytes);
    codec_require(codec, module->image_bytes > 0, "a module is empty");
}

static void program_code_codec(Codec *codec, void *item) {
    ProgramCode *code = item;
    CODEC_INT(codec, "driver_version", code->driver_version, 0, INT32_MAX);
    CODEC_INT(codec, "multiprocessors", code->multiprocessors, 0, 1 << 16);
    CODEC_INT(codec, "l2_bytes", code->l2_bytes, 0, INT64_C(1) << 40);
    CODEC_LIST(codec, "modules", code->modules, module_codec);
}

void cuda_program_codec(Codec *codec, ProgramCode **code) { CODEC_POINTER(codec, "gpu", *code, program_code_codec); }
