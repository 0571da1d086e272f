// Assembles a launch's source and arguments.
#include "cuda/emit/source.h"
#include "base/minifloat.h"
#include "graph/build.h"
#include "program/parameters.h"
#include "schedule/schedule.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

Source *source_new(Site *site) {
    Arena *arena = site->arena;
    Source *source = NEW(arena, Source);
    source->site = site;
    source->definitions.arena = source->fields.arena = source->code.arena = source->names.arena = arena;
    source->undefinitions.arena = source->stages.arena = source->checks.arena = arena;
    return source;
}

static const char *chars(const Text *text) { return text->chars ? text->chars : ""; }

static int find_module(Site *site, const char *entry, const char *text) {
    Arena *arena = site->program->arena;
    ProgramCode *code = site->program->code;
    void **slot = map_slot(site->modules, text, strlen(text));
    if (!*slot) {
        *slot = arena_copy(site->modules->arena, &code->modules.count, sizeof(int));
        LIST_PUSH(arena, code->modules,
                  (Module){.entry = arena_printf(arena, "%s", entry), .source = arena_printf(arena, "%s", text)});
    }
    return *(const int *)*slot;
}

// A stage's sizes are all constants and its pointers are the bundle's, so its own parameters add no data.
static void add_stage(Source *bundle, const Source *stage, const char *template) {
    if (stage->launch.arguments.count)
        graph_fail(stage->site->graph, "internal fault: a stage of %s has arguments", template);
    bool is_new;
    const char *name = source_once(bundle, &is_new, "stage", "stage %zu", bundle->stages.length);
    text_printf(&bundle->code,
                "namespace %s {\n%s\nstruct Parameters : ::Parameters {\n%s};\n\n%s#include \"%s.cu\"\n}\n%s\n", name,
                chars(&stage->definitions), chars(&stage->fields), chars(&stage->code), template,
                chars(&stage->undefinitions));
    text_printf(&bundle->stages, " STAGE(%s, %lld)", name, (long long)stage->threads->value);
}

void source_launch(Source *source, const char *template) {
    Site *site = source->site;
    if (site->bundle) return add_stage(site->bundle, source, template);
    Launch launch = source->launch;
    for (int k = 0; k < 3; k++) {
        launch.grid[k] = launch.grid[k] ?: site_int(site, 1);
        launch.block[k] = launch.block[k] ?: site_int(site, 1);
        launch.cluster[k] = launch.cluster[k] ?: site_int(site, 1);
    }
    launch.shared_bytes = launch.shared_bytes ?: site_int(site, 0);
    const char *text = arena_printf(
        site->arena, "#include \"common.cuh\"\n%s\nstruct Parameters {\n%s};\n%s\n%s#include \"%s.cu\"\n",
        chars(&source->definitions), chars(&source->fields), chars(&source->checks), chars(&source->code), template);
    launch.module = find_module(site, template, text);
    LIST_PUSH(site->program->arena, site->variant->launches, launch);
}

const char *source_type_name(DType type) {
    static const char *const names[TYPE_COUNT] = {
#define NAME(type) [TYPE_##type] = #type
        NAME(F32),    NAME(U8),         NAME(I8),     NAME(U16),        NAME(I16),    NAME(I32),
        NAME(I64),    NAME(BOOL),       NAME(F16),    NAME(F64),        NAME(U32),    NAME(U64),
        NAME(BF16),   NAME(U4),         NAME(I4),     NAME(U2),         NAME(I2),     NAME(F4E2M1),
        NAME(F8E4M3), NAME(F8E4M3FNUZ), NAME(F8E5M2), NAME(F8E5M2FNUZ), NAME(F8E8M0),
#undef NAME
    };
    return names[type];
}

const char *source_class_name(DType type) {
    static const char *const names[CLASS_COUNT] = {
        [CLASS_F32] = "float", [CLASS_F64] = "double", [CLASS_I32] = "i32", [CLASS_I64] = "i64", [CLASS_U64] = "u64"};
    return names[dtype_info(type)->class];
}

const char *source_number(Source *source, DType type, Number number) {
    Arena *arena = source->site->arena;
    Class kind = dtype_info(type)->class;
    if (kind == CLASS_I32 && number.integer > INT32_MIN) return arena_printf(arena, "(%d)", (int)number.integer);
    if (!dtype_is_float(type))
        return arena_printf(arena, "(%s)0x%llxull", source_class_name(type), (unsigned long long)number.integer);
    double real = kind == CLASS_F32 ? (float)number.real : number.real;
    if (isfinite(real)) return arena_printf(arena, "(%a%s)", real, kind == CLASS_F32 ? "f" : "");
    unsigned bits = isnan(real) ? 0x7fc00000 : real > 0 ? 0x7f800000 : 0xff800000;
    return arena_printf(arena, "(%s)float_from_bits(0x%xu)", source_class_name(type), bits);
}

void source_define(Source *source, const char *name, int64_t value) {
    text_printf(&source->definitions, "#define %s %lld\n", name, (long long)value);
    text_printf(&source->undefinitions, "#undef %s\n", name);
}

void source_block(Source *source, int threads) {
    if (!source->site->bundle) source_define(source, "THREADS", threads);
    source->launch.block[0] = site_int(source->site, threads);
}

void source_shared(Source *source, const char *name, int64_t bytes) {
    int64_t at = source->launch.shared_bytes ? source->launch.shared_bytes->value : 0;
    text_printf(&source->definitions, "using %s = SharedRegion<%lld, %lld>;\n", name, (long long)at, (long long)bytes);
    source->launch.shared_bytes = site_int(source->site, at + bytes);
}

void source_threads(Source *source, Dim items, int threads) {
    source_block(source, threads);
    source->threads = items;
    text_printf(&source->definitions, "using Index = %s;\n", source_index_type(items));
    source->launch.grid[0] = dim_ceil_divi(items, threads);
}

void source_real(Source *source, const char *name, double value) {
    text_printf(&source->definitions, "#define %s (%s)\n", name,
                source_number(source, TYPE_F32, (Number){.real = value}));
    text_printf(&source->undefinitions, "#undef %s\n", name);
}

void source_type(Source *source, const char *name, DType type) {
    text_printf(&source->definitions, "using %s = %s;\n", name, source_type_name(type));
}

static void add_field(Source *source, const char *type, const char *name, Argument argument) {
    text_printf(&source->fields, "    %s %s;\n", type, name);
    size_t offset = parameter_place(argument.kind, &source->parameter_bytes);
    text_printf(&source->checks, "CHECK_PARAMETER(%s, %zu, %zu)\n", name, offset, source->parameter_bytes - offset);
    LIST_PUSH(source->site->program->arena, source->launch.arguments, argument);
}

void source_int(Source *source, const char *name, Dim value) {
    add_field(source, "i32", name, (Argument){.kind = ARGUMENT_I32, .value = value});
}

void source_long(Source *source, const char *name, Dim value) {
    add_field(source, "i64", name, (Argument){.kind = ARGUMENT_I64, .value = value});
}

void source_direction(Source *source) {
    source_int(source, "backwards", site_int(source->site, 0));
    source->launch.direction = source->launch.arguments.count;
}

// Gives the number of the address among the arguments, from 1. Where there are no bytes, any address will do.
static int add_stretch(Source *source, const char *address, const char *size, int buffer, int64_t bytes) {
    source_pointer(source, address, TYPE_U8, bytes ? buffer : MEMORY_COUNTERS, NULL);
    source_int(source, size, site_int(source->site, bytes));
    return source->launch.arguments.count - 1;
}

void source_prefetches(Source *source, Value *weights) {
    enum { MOST_BYTES = 12 << 20 }; // more would push the launch's own tensors out
    Site *site = source->site;
    int64_t bytes = weights ? value_count(site->graph, weights)->value * dtype_bytes(weights->type) : 0;
    if (bytes > MOST_BYTES) bytes = 0;
    source->launch.own_weights =
        add_stretch(source, "weights", "weight_bytes", bytes ? program_weight(site->program, weights) : 0, bytes);
    source->launch.next_weights = add_stretch(source, "next_weights", "next_bytes", 0, 0);
}

void source_live_rows(Source *source, bool wanted) {
    const Access *count = wanted ? source->site->kernel->live_rows : NULL;
    source_define(source, "HAS_LIVE_ROWS", count != NULL);
    if (count) source_pointer(source, "live_rows", count->type, count->buffer, count->offset);
}

void source_sequences(Source *source) {
    const Access *counts = kernel_counts(source->site->kernel);
    source_define(source, "PACKED", counts != NULL);
    if (!counts) return;
    Dim last = dim_mul(dim_addi(counts->shape.dims[1], -1), counts->strides[1]);
    source_pointer(source, "sequence_ends", counts->type, counts->buffer, dim_add(counts->offset, last));
    source_size(source, "sequence_stride", counts->strides[0]);
}

void source_size(Source *source, const char *name, Dim value) {
    const char *type = source_index_type(value);
    if (dim_is_constant(value))
        text_printf(&source->fields, "    static constexpr %s %s = %lld;\n", type, name, (long long)value->value);
    else if (source_is_narrow(value))
        source_int(source, name, value);
    else
        source_long(source, name, value);
}

void source_any_divisor(Source *source, const char *name, Dim value) {
    add_field(source, "Divisor", name, (Argument){.kind = ARGUMENT_DIVISOR, .value = value});
}

void source_divisor(Source *source, const char *name, Dim value) {
    if (dim_is_constant(value))
        text_printf(&source->fields, "    static constexpr FixedDivisor<%lld> %s = {};\n", (long long)value->value,
                    name);
    else
        source_any_divisor(source, name, value);
}

static bool site_writes(const Site *site, int buffer) {
    for (const Kernel *kernel = site->kernel; kernel < site->kernel + site->variant->span; kernel++) {
        if (op_is_anchor(kernel->op) && !op_takes_epilogue(kernel->op) && kernel->result.buffer == buffer) return true;
        if (kernel_stores_to(kernel, buffer)) return true;
    }
    return false;
}

static Argument memory_argument(const Site *site, ArgumentKind kind, int buffer, Dim bytes) {
    return (Argument){
        .kind = kind, .value = bytes ?: site_int(site, 0), .buffer = buffer, .written = site_writes(site, buffer)};
}

void source_pointer(Source *source, const char *name, DType type, int buffer, Dim offset) {
    Site *site = source->site;
    add_field(source, arena_printf(site->arena, "%s::Stored *", source_type_name(type)), name,
              memory_argument(site, ARGUMENT_ADDRESS, buffer, offset ? dim_muli(offset, dtype_bytes(type)) : NULL));
}

void source_tensor_map(Source *source, const char *name, int buffer, Dim offset, const TensorMap *map) {
    Argument argument = memory_argument(source->site, ARGUMENT_TENSOR_MAP, buffer, offset);
    argument.map = arena_copy(source->site->program->arena, map, sizeof *map);
    add_field(source, "TensorMap", name, argument);
}

const char *source_once(Source *source, bool *is_new, const char *prefix, const char *format, ...) {
    char key[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(key, sizeof key, format, arguments);
    va_end(arguments);
    void **slot = map_slot(&source->names, key, strlen(key));
    *is_new = !*slot;
    if (*is_new) *slot = arena_printf(source->site->arena, "%s%zu", prefix, source->names.count);
    return *slot;
}

const char *source_symbolic(Source *source, Dim value, bool divisor) {
    source = source->site->bundle ?: source;
    bool is_new;
    const char *name = source_once(source, &is_new, divisor ? "divisor" : "size", "dim %d %d", value->id, divisor);
    if (is_new) (divisor ? source_divisor : source_size)(source, name, value);
    return arena_printf(source->site->arena, "p.%s", name);
}

const char *source_buffer(Source *source, DType type, int buffer, Dim offset) {
    const Source *bundle = source->site->bundle;
    if (bundle && buffer >= 0 && bundle->resident[buffer] >= 0)
        return arena_printf(source->site->arena, "((%s::Stored *)__cvta_shared_to_generic(p.shared + %d) + %s)",
                            source_type_name(type), bundle->resident[buffer],
                            offset ? source_dim(source, offset, NULL) : "0");
    source = source->site->bundle ?: source;
    bool is_new;
    const char *name =
        source_once(source, &is_new, "tensor", "buffer %d %d %d", buffer, type, offset ? offset->id : -1);
    if (is_new) source_pointer(source, name, type, buffer, offset);
    return arena_printf(source->site->arena, "p.%s", name);
}

const char *source_constant(Source *source, DType type, Number number) {
    enum { LAST_DIGITS = 0xfff };
    bool has_many_digits = class_of(type) == CLASS_F32 && float_to_bits((float)number.real) & LAST_DIGITS;
    return (has_many_digits ? source_term : source_number)(source, type, number);
}

const char *source_term(Source *source, DType type, Number number) {
    bool is_float = class_of(type) == CLASS_F32;
    double size = fabs(is_float ? number.real : (double)number.integer);
    if ((!is_float && class_of(type) != CLASS_I32) || !isfinite(size) || size == 0 || (is_float && size == 1))
        return source_number(source, type, number);
    int32_t bits = is_float ? (int32_t)float_to_bits((float)number.real) : (int32_t)number.integer;
    source = source->site->bundle ?: source;
    bool is_new;
    const char *name = source_once(source, &is_new, "number", "number %d %d", is_float, bits);
    Argument argument = {.kind = is_float ? ARGUMENT_F32 : ARGUMENT_I32, .value = site_int(source->site, bits)};
    if (is_new) add_field(source, source_class_name(type), name, argument);
    return arena_printf(source->site->arena, "p.%s", name);
}
