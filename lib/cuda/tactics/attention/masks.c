// Writes the masks' instructions out for each of a thread's scores. Index algebra then finds the loads that scores
// share, those that are adjacent, and those that no tile changes.
#include "cuda/tactics/attention/masks.h"

#include "cuda/emit/emitter.h"

#include <string.h>

#define FORMAT(w, ...) arena_printf((w)->source->site->arena, __VA_ARGS__)

// The masks' space, then the other axes of generated indices. In tiles, KEY numbers the tile.
enum { BATCH, HEAD, QUERY, KEY, LANE, LOWER_QUERY };
enum { MOST_HELD_REGISTERS = 16 };
static const int64_t MOST_TOKENS = INT32_MAX / 4; // the tensor-core tactics' guard allows no more

typedef struct MaskWriter {
    Source *source;
    const Kernel *kernel;
    Dim axes[MAX_RANK]; // of the score in hand
    Dim keys;
    bool in_tiles;
    Text *out;
    IndexScope scope;
    Map values, loads;
    int count; // of the variables so far
    // What `hold` loads: its fields, and its statements. NULL when nothing is held.
    struct MaskWriter *holder;
    Text fields;
    int held_registers;
} MaskWriter;

static const Instruction *instruction_at(const MaskWriter *w, int at) { return &w->kernel->body.items[at]; }
static Dim offset_of(const MaskWriter *w, int at) { return dim_substitute(instruction_at(w, at)->offset, w->axes); }

// Arithmetic on positions runs in 32 bits where their bounds allow.
static DType working_type(const MaskWriter *w, int at) {
    const Instruction *instruction = instruction_at(w, at);
    if (instruction->type != TYPE_I64) return instruction->type;
    if (instruction->kind == DO_INDEX) return source_is_narrow(offset_of(w, at)) ? TYPE_I32 : TYPE_I64;
    if (instruction->kind == DO_NUMBER)
        return instruction->number.integer > INT32_MIN && instruction->number.integer <= INT32_MAX ? TYPE_I32
                                                                                                   : TYPE_I64;
    Scalar op = instruction->scalar;
    bool stays_within = op == SCALAR_ABS || op == SCALAR_NEG || op == SCALAR_MIN || op == SCALAR_MAX;
    bool narrow = instruction->kind == DO_SCALAR && stays_within;
    for (int k = 0; narrow && k < instruction_arity(instruction); k++)
        narrow = working_type(w, instruction->operands[k]) == TYPE_I32;
    return narrow ? TYPE_I32 : TYPE_I64;
}

static const char *declare(MaskWriter *w, const char *type, const char *value) {
    text_printf(w->out, "const %s v%d = %s;\n", type, w->count, value);
    return FORMAT(w, "v%d", w->count++);
}

// An address as a pointer that many scores share, and a constant.
static const char *address(MaskWriter *w, const Instruction *load, Dim offset) {
    int64_t fixed = offset->kind == DIM_SUM || dim_is_constant(offset) ? offset->value : 0;
    Dim moving = dim_addi(offset, -fixed);
    int key[] = {-1 - load->buffer, load->type, moving->id};
    const char *pointer = map_find(&w->loads, key, sizeof key);
    if (!pointer) {
        const char *start = source_buffer(w->source, load->type, load->buffer, NULL);
        pointer = declare(w, "auto", FORMAT(w, "%s + %s", start, source_index(&w->scope, moving)));
        *map_slot(&w->loads, key, sizeof key) = (void *)pointer;
    }
    return FORMAT(w, "(%s + %lld)", pointer, (long long)fixed);
}

// Whether the score's key exists, for an instruction that depends on it.
static const char *key_exists(MaskWriter *w, int at) {
    if (!w->in_tiles || !(instruction_at(w, at)->axes >> KEY & 1)) return "true";
    const char *keys = kernel_counts(w->source->site->kernel) ? source_dim(w->source, w->keys, NULL) : "p.keys";
    return FORMAT(w, "(!EDGE || %s < %s)", source_index(&w->scope, w->axes[KEY]), keys);
}

// Whether the next key's element comes next in memory, in a pair that is aligned and that exists if this one does.
static bool starts_pair(const MaskWriter *w, int at, Dim offset) {
    MaskWriter next = *w;
    next.axes[KEY] = dim_addi(w->axes[KEY], 1);
    return w->in_tiles && dim_known_multiple(w->axes[KEY], 2) && dim_known_multiple(w->keys, 2) &&
           dim_known_multiple(offset, 2) && offset_of(&next, at) == dim_addi(offset, 1);
}

static void **load_slot(MaskWriter *w, const Instruction *load, Dim offset) {
    int key[] = {load->buffer, load->type, offset->id};
    return map_slot(&w->loads, key, sizeof key);
}

// Keys come in order, so the first score to ask for an element exists if any that shares it does.
static const char *load(MaskWriter *w, int at) {
    const Instruction *instruction = instruction_at(w, at);
    Dim offset = offset_of(w, at);
    if (*load_slot(w, instruction, offset)) return *load_slot(w, instruction, offset);
    int count = starts_pair(w, at, offset) ? 2 : 1;
    const char *type = FORMAT(w, "Packed<%s, %d>", source_type_name(instruction->type), count);
    MaskWriter *loader = w->holder && !(offset->axes >> KEY & 1) ? w->holder : w;
    if (loader != w) {
        memcpy(loader->axes, w->axes, sizeof w->axes);
        loader->axes[KEY] = dim_substitute(w->axes[KEY], (Dim[MAX_RANK]){[KEY] = dim_int(offset->pool, 0)});
    }
    const char *name = declare(loader, type,
                               FORMAT(w, "%s ? %s::load(%s) : %s{}", key_exists(loader, at), type,
                                      address(loader, instruction, offset), type));
    if (loader != w) {
        text_printf(&loader->fields, "%s held_%s;\n", type, name);
        text_printf(loader->out, "masks.held_%s = %s;\n", name, name);
        loader->held_registers += CEIL_DIV(count * dtype_bytes(instruction->type), 4);
        name = FORMAT(w, "held_%s", name);
    }
    for (int i = 0; i < count; i++) *load_slot(w, instruction, dim_addi(offset, i)) = FORMAT(w, "%s[%d]", name, i);
    return *load_slot(w, instruction, offset);
}

static const char *value(MaskWriter *w, int at);

// A stray position is reported at the end: a store here would keep the loads from being in flight together.
static const char *gathered(MaskWriter *w, int at) {
    const Instruction *instruction = instruction_at(w, at);
    const char *position = value(w, instruction->operands[0]), *exists = key_exists(w, at);
    const char *valid =
        declare(w, "bool", FORMAT(w, "within(%s, %s)", position, source_index(&w->scope, instruction->limit)));
    text_printf(w->out, "stray |= %s & !%s;\n", exists, valid);
    Dim reach = dim_mul(instruction->limit, instruction->stride);
    const char *step = FORMAT(w, "(%s)(%s ? %s : 0) * %s", source_index_type(reach), valid, position,
                              source_index(&w->scope, instruction->stride));
    return declare(w, source_class_name(instruction->type),
                   FORMAT(w, "%s && %s ? %s::decode(%s[%s]) : 0", exists, instruction->limit->low > 0 ? "true" : valid,
                          source_type_name(instruction->type), address(w, instruction, offset_of(w, at)), step));
}

static const char *operation(MaskWriter *w, int at) {
    const Instruction *instruction = instruction_at(w, at);
    const char *operands[3];
    int last = instruction_arity(instruction) - 1;
    for (int k = 0; k <= last; k++) operands[k] = value(w, instruction->operands[k]);
    const Instruction *right = instruction_at(w, instruction->operands[last]);
    DType type = working_type(w, instruction->operands[last]);
    if (scalar_converts(instruction->scalar))
        return scalar_conversion(w->source, instruction->scalar, right->type, instruction->type,
                                 FORMAT(w, "(%s)%s", source_class_name(right->type), operands[0]));
    if (w->in_tiles && instruction->scalar == SCALAR_DIV && class_of(type) == CLASS_F32 && right->kind == DO_NUMBER)
        return FORMAT(w, "%s * %s", operands[0],
                      source_number(w->source, TYPE_F32, (Number){.real = 1 / right->number.real}));
    if (!scalar_compares(instruction->scalar))
        type = working_type(w, at);
    else if (working_type(w, instruction->operands[0]) != type)
        type = right->type;
    return scalar_call(w->source, instruction->scalar, type, w->in_tiles, operands);
}

// An expression for the instruction at the score in hand.
static const char *value(MaskWriter *w, int at) {
    const Instruction *instruction = instruction_at(w, at);
    if (instruction->kind == DO_NUMBER) return source_number(w->source, working_type(w, at), instruction->number);
    if (instruction->kind == DO_LOAD) return load(w, at);
    int key[] = {at, instruction->axes >> QUERY & 1 ? w->axes[QUERY]->id : 0,
                 instruction->axes >> KEY & 1 ? w->axes[KEY]->id : 0};
    const char *name = map_find(&w->values, key, sizeof key);
    if (name) return name;
    if (instruction->kind == DO_GATHER)
        name = gathered(w, at);
    else
        name = declare(w, source_class_name(working_type(w, at)),
                       instruction->kind == DO_INDEX ? source_index(&w->scope, offset_of(w, at)) : operation(w, at));
    *map_slot(&w->values, key, sizeof key) = (void *)name;
    return name;
}

static MaskWriter *writer_new(Source *source, bool in_tiles) {
    static const char *const tile_axes[] = {"at.batch", "at.head", "at.upper", "tile", "threadIdx.x % 4", "at.lower"};
    static const char *const point_axes[] = {"batch", "head", "query", "key"};
    Arena *arena = source->site->arena;
    MaskWriter *w = NEW(arena, MaskWriter);
    *w = (MaskWriter){source, source->site->kernel->masks->kernel, .in_tiles = in_tiles, .out = NEW(arena, Text)};
    w->out->arena = w->values.arena = w->loads.arena = w->fields.arena = arena;
    text_printf(w->out, "\n");
    text_printf(&w->fields, "\n");
    w->scope = (IndexScope){.source = source, .axes = in_tiles ? tile_axes : point_axes, .statements = w->out};
    w->keys = w->kernel->space.dims[KEY];
    shape_axes(&w->kernel->space, w->axes);
    return w;
}

static const char *statements(MaskWriter *w) {
    bool gathers = false;
    LIST_EACH (instruction, w->kernel->body) gathers |= instruction->kind == DO_GATHER;
    if (!gathers) return w->out->chars;
    return FORMAT(w, "bool stray = false;%sif (stray) report_fault(%s);\n", w->out->chars,
                  source_buffer(w->source, TYPE_U32, MEMORY_FAULT, NULL));
}

static Dim bounded(Dim size) { return dim_min(size, dim_int(size->pool, MOST_TOKENS)); }

// The body of a method that hands `apply` one instruction's value for each of a thread's scores.
static const char *tile_method(Source *source, int result, int keys, MaskWriter *holder) {
    MaskWriter *w = writer_new(source, true);
    Dim queries = bounded(w->kernel->space.dims[QUERY]), lane = dim_axis(LANE, site_int(source->site, 4));
    Dim first = dim_add(dim_muli(dim_axis(KEY, dim_ceil_divi(bounded(w->keys), keys)), keys), dim_muli(lane, 2));
    w->holder = holder;
    for (int i = 0; result >= 0 && i < keys / 2; i++) {
        w->axes[QUERY] = dim_axis(i / 2 % 2 ? LOWER_QUERY : QUERY, queries);
        w->axes[KEY] = dim_addi(first, i / 4 * 8 + i % 2);
        const char *score = value(w, result);
        text_printf(w->out, "apply(%d, %s);\n", i, score);
    }
    return statements(w);
}

int masks_held_registers(Site *site, int keys) {
    if (!site->kernel->masks) return 0;
    Arena scratch = {0};
    Program program = *site->program;
    Site trial = *site;
    trial.arena = program.arena = &scratch;
    trial.program = &program;
    trial.variant = &(Variant){.span = 1};
    MaskWriter *holder = writer_new(source_new(&trial), true);
    tile_method(holder->source, site->kernel->masks->bias, keys, holder);
    int registers = holder->held_registers;
    arena_free(&scratch);
    return registers <= MOST_HELD_REGISTERS ? registers : 0;
}

static const Masks *define_presence(Source *source) {
    const Masks *masks = source->site->kernel->masks;
    source_define(source, "GENERATED_BIAS", masks && masks->bias >= 0);
    source_define(source, "GENERATED_KEEP", masks && masks->keep >= 0);
    return masks;
}

void masks_emit_tiles(Source *source, int keys, bool holds) {
    const Masks *masks = define_presence(source);
    if (!masks) return;
    MaskWriter *holder = writer_new(source, true);
    const char *bias = tile_method(source, masks->bias, keys, holds ? holder : NULL);
    const char *keep = tile_method(source, masks->keep, keys, NULL);
    const char *start = "template <bool EDGE, class Place, class Apply>\nMETHOD void";
    const char *parameters = "(const Parameters &p, const Place &at, i32 tile, Apply apply) const";
    text_printf(&source->code,
                "struct Masks {%stemplate <class Place> DEVICE Masks hold(const Parameters &p, const Place &at) {\n"
                "constexpr bool EDGE = true;\nMasks masks;%sreturn masks;\n}\n%s bias%s {%s}\n%s keep%s {%s}\n};\n\n",
                holder->fields.chars, holder->out->chars, start, parameters, bias, start, parameters, keep);
}

static void emit_point(Source *source, const char *type, const char *name, int result) {
    if (result < 0) return;
    MaskWriter *w = writer_new(source, false);
    text_printf(w->out, "const %s result = %s;\n", type, value(w, result));
    const char *body = statements(w);
    text_printf(&source->code,
                "DEVICE %s %s(const Parameters &p, i64 batch, i64 head, i64 query, i64 key) {%sreturn result;\n}\n\n",
                type, name, body);
}

void masks_emit_points(Source *source) {
    const Masks *masks = define_presence(source);
    if (!masks) return;
    emit_point(source, "float", "mask_bias", masks->bias);
    emit_point(source, "bool", "mask_keeps", masks->keep);
}
