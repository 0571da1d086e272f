// Generates the statements of a body's instructions.
#include "cuda/emit/emitter.h"

#include "compile/analyses/constants.h"

#define FORMAT(e, ...) arena_printf((e)->source->site->arena, __VA_ARGS__)

enum { WIDEST_RUN = 32 };

// Columns that join several axes, or index a smaller tensor by a quotient, may come in runs that share an offset.
static int steady_width(Dim offset, Dim columns) {
    if (!(offset->axes & BY_COLUMN)) return WIDEST_RUN;
    int width = 1;
    while (width < WIDEST_RUN && !dim_stride(offset, AXIS_COLUMN)) {
        Dim stride = dim_run_stride(offset, AXIS_COLUMN, columns, 2 * width, NULL);
        if (!stride || !dim_is(stride, 0)) break;
        width *= 2;
    }
    return width;
}

Emitter emitter_make(Site *site, Source *source, const Kernel *kernel, Plane plane, int width, unsigned reduced) {
    Emitter e = {.source = source,
                 .program = site->program,
                 .kernel = kernel,
                 .plane = plane,
                 .width = width,
                 .repeated = reduced};
    e.values = NEW_ARRAY(site->arena, Emitted, kernel->body.count);
    for (int at = 0; at < kernel->body.count; at++) {
        const Instruction *instruction = &kernel->body.items[at];
        Emitted *value = &e.values[at];
        value->steady = WIDEST_RUN;
        if (instruction_touches_memory(instruction) || instruction->kind == DO_INDEX) {
            value->offset = dim_substitute(instruction->offset, plane.axes);
            value->varies = value->offset->axes & BY_ELEMENT;
            value->steady = steady_width(value->offset, plane.columns);
        }
        value->reduced = instruction->kind == DO_REDUCE;
        for (int k = 0; k < instruction_arity(instruction); k++) {
            value->varies |= e.values[instruction->operands[k]].varies;
            value->steady = MIN(value->steady, e.values[instruction->operands[k]].steady);
            value->reduced |= e.values[instruction->operands[k]].reduced;
        }
        if (instruction->kind == DO_REDUCE) value->varies = reduced ? BY_ELEMENT & ~reduced : BY_ROW;
        if (instruction->kind == DO_ANCHOR || (instruction->kind == DO_STORE && !reduced)) value->varies = BY_ELEMENT;
        if (instruction->kind == DO_ANCHOR || instruction->kind == DO_REDUCE || instruction->kind == DO_STORE)
            value->steady = value->varies & BY_COLUMN ? 1 : WIDEST_RUN;
    }
    return e;
}

int instruction_cost(const Kernel *kernel, const Instruction *instruction) {
    if (instruction->kind != DO_SCALAR) return instruction->kind != DO_ANCHOR;
    if (scalar_is_function(instruction->scalar)) return kernel->approximate ? 5 : 20;
    return scalar_is_costly(instruction->scalar) ? 10 : 1;
}

// The narrowest tensor moves 16 bytes at a time, unless the widest would then move more than 32.
int emitter_best_width(const Emitter *e, unsigned varying) {
    int narrowest = 8, widest = 1;
    for (int at = 0; at < e->kernel->body.count; at++) {
        const Instruction *instruction = emitter_instruction(e, at);
        if (!instruction_touches_memory(instruction) || (e->values[at].varies & varying) != varying) continue;
        if (e->values[at].steady >= WIDEST_RUN / 2) continue;
        narrowest = MIN(narrowest, dtype_bytes(instruction->type));
        widest = MAX(widest, dtype_bytes(instruction->type));
    }
    return power_of_two_above(e->plane.columns->high, MIN(16 / narrowest, 32 / widest));
}

double emitter_traffic(const Site *site, const Emitter *e) {
    double rows = (double)site_size(site, e->plane.rows), columns = (double)site_size(site, e->plane.columns),
           bytes = 0;
    for (int at = 0; at < e->kernel->body.count; at++) {
        unsigned varies = e->values[at].varies;
        const Instruction *instruction = emitter_instruction(e, at);
        if (!instruction_touches_memory(instruction)) continue;
        double touched =
            (varies & BY_ROW ? rows : 1) * (varies & BY_COLUMN ? columns : 1) * dtype_bytes(instruction->type);
        double whole = (double)site_size(site, site->program->buffers.items[instruction->buffer].bytes);
        bytes += touched <= whole ? touched : whole + (touched - whole) / 8; // what is read again comes from a cache
    }
    return bytes;
}

static bool repeats(const Emitter *e, int at) { return e->values[at].varies & e->repeated; }

RunPlace emitter_place(const Emitter *e, int at) {
    const Instruction *instruction = emitter_instruction(e, at);
    return (RunPlace){.buffer = instruction->buffer,
                      .type = instruction->type,
                      .offset = e->values[at].offset,
                      .columns = e->plane.columns,
                      .width = emitter_lanes(e, at),
                      .stride = instruction->stride,
                      .limit = instruction->limit};
}

void emitter_forget(Emitter *e, unsigned varying) {
    for (int at = 0; at < e->kernel->body.count; at++)
        if (e->values[at].varies & varying) e->values[at].name = NULL;
}

// Declares the instruction's variable, and gives its name within one run.
static const char *declare(Emitter *e, int at, const char *type, const char *suffix) {
    text_printf(e->out, "%s v%d%s%s; ", type, at, repeats(e, at) ? "[RUNS]" : "", suffix);
    return FORMAT(e, "v%d%s", at, repeats(e, at) ? "[k]" : "");
}

// Whether a gather's positions are a table of weights that stays inside, as those of a resize or a shuffle are.
static bool stays_inside(const Emitter *e, const Instruction *gather) {
    const Instruction *positions = emitter_instruction(e, gather->operands[0]);
    Value *table = positions->kind == DO_LOAD ? e->program->buffers.items[positions->buffer].constant : NULL;
    double low, high;
    return table && fixed_range(e->source->site->graph, table, &low, &high) && low >= 0 &&
           high < (double)gather->limit->low;
}

static void move_by(Emitter *e, RunPlace *place, int positions) {
    place->gathered = emitter_value(e, positions);
    place->gathered_varies = emitter_lanes(e, positions) > 1;
}

static void emit_load(Emitter *e, int at) {
    const Instruction *instruction = emitter_instruction(e, at);
    RunPlace place = emitter_place(e, at);
    if (instruction->kind == DO_GATHER) {
        move_by(e, &place, instruction->operands[0]);
        if (stays_inside(e, instruction)) place.limit = NULL;
    }
    const char *name = declare(e, at, FORMAT(e, "Packed<%s, %d>", source_type_name(place.type), place.width), "");
    if (repeats(e, at)) text_printf(e->out, "PLACED_RUNS ");
    place_load(e->source, e->out, &place, name);
    e->values[at].name = name;
    e->values[at].packed = true;
}

static const char *lane(const Emitter *e, int at) { return emitter_lanes(e, at) > 1 ? "i" : "0"; }

static const char *conversion(Emitter *e, const Instruction *instruction, const char *operand) {
    int input = instruction->operands[0];
    DType from = emitter_instruction(e, input)->type, to = instruction->type;
    const Emitted *value = &e->values[input];
    if (value->packed && instruction->scalar == SCALAR_CAST && to == TYPE_F32 && (from == TYPE_I8 || from == TYPE_U8))
        return FORMAT(e, "byte_to_float(%s, %s)", value->name, lane(e, input));
    if (value->packed && instruction->scalar == SCALAR_BITCAST)
        return FORMAT(e, "%s::decode(bit_cast<%s::Stored>(%s.stored(%s)))", source_type_name(to), source_type_name(to),
                      value->name, lane(e, input));
    return scalar_conversion(e->source, instruction->scalar, from, to, operand);
}

// A sum or a product gains nothing from a literal, as it reads a parameter for free.
static const char *operand_value(Emitter *e, const Instruction *reader, int at) {
    const Instruction *operand = emitter_instruction(e, at);
    bool is_term = reader->scalar == SCALAR_ADD || reader->scalar == SCALAR_SUB || reader->scalar == SCALAR_MUL;
    if (operand->kind != DO_NUMBER || !is_term) return emitter_value(e, at);
    return source_term(e->source, operand->type, operand->number);
}

// See halves.h.
static const char *fast_activation(Emitter *e, const Instruction *instruction) {
    const Instruction *input = emitter_instruction(e, instruction->operands[0]);
    const Emitted *sum = &e->values[instruction->operands[0]];
    const char *name = instruction->scalar == SCALAR_GELU ? "fast_gelu" : "fast_silu";
    if (instruction_is(input, SCALAR_ADD) && input->operands[0] == input->operands[1] && sum->varies == BY_ELEMENT &&
        !sum->name)
        return FORMAT(e, "%s(%s)", name, emitter_value(e, input->operands[0]));
    return FORMAT(e, "%s(0.5f * %s)", name, emitter_value(e, instruction->operands[0]));
}

static const char *operation(Emitter *e, const Instruction *instruction) {
    if (e->kernel->approximate && dtype_info(instruction->type)->class == CLASS_F32 &&
        (instruction->scalar == SCALAR_GELU || instruction->scalar == SCALAR_SILU))
        return fast_activation(e, instruction);
    const char *operands[3] = {0};
    int last = instruction_arity(instruction) - 1;
    for (int k = 0; k <= last; k++) operands[k] = operand_value(e, instruction, instruction->operands[k]);
    if (scalar_converts(instruction->scalar)) return conversion(e, instruction, operands[0]);
    DType type = emitter_instruction(e, instruction->operands[last])->type;
    bool approximate = e->kernel->approximate;
    // A mean, a norm or a softmax divides by a number that serves the whole row.
    bool of_row = !repeats(e, instruction->operands[last]) && e->values[instruction - e->kernel->body.items].reduced;
    if (approximate && of_row && dtype_info(type)->class == CLASS_F32) {
        bool by_number = emitter_instruction(e, instruction->operands[last])->kind == DO_NUMBER;
        if (instruction->scalar == SCALAR_SQRT) return FORMAT(e, "approximate_sqrt(%s)", operands[0]);
        if (instruction->scalar == SCALAR_DIV)
            return FORMAT(e, by_number ? "%s * (1 / %s)" : "%s * approximate_reciprocal(%s)", operands[0], operands[1]);
    }
    return scalar_call(e->source, instruction->scalar, type, approximate, operands);
}

static void emit_computed(Emitter *e, int at) {
    const Instruction *instruction = emitter_instruction(e, at);
    bool is_index = instruction->kind == DO_INDEX;
    const char *value = is_index ? NULL : operation(e, instruction);
    const char *name = declare(e, at, source_class_name(instruction->type), FORMAT(e, "[%d]", emitter_lanes(e, at)));
    if (repeats(e, at)) text_printf(e->out, is_index ? "PLACED_RUNS " : "EACH_RUN ");
    text_printf(e->out, "LANES(%d) { ", emitter_lanes(e, at));
    IndexScope scope = {.source = e->source, .axes = (const char *[]){"row", "column + i"}, .statements = e->out};
    if (is_index) value = source_index(&scope, e->values[at].offset);
    text_printf(e->out, "%s[i] = %s; }\n", name, value);
    e->values[at].name = name;
    e->values[at].packed = false;
}

const char *emitter_value(Emitter *e, int at) {
    const Instruction *instruction = emitter_instruction(e, at);
    if (instruction->kind == DO_NUMBER) return source_constant(e->source, instruction->type, instruction->number);
    if (!e->values[at].name) (instruction_touches_memory(instruction) ? emit_load : emit_computed)(e, at);
    return FORMAT(e, "%s[%s]", e->values[at].name, lane(e, at));
}

bool emitter_loads_weight(const Emitter *e, int at, unsigned varying) {
    const Instruction *instruction = emitter_instruction(e, at);
    return instruction->kind == DO_LOAD && !(e->values[at].varies & varying) &&
           e->program->buffers.items[instruction->buffer].kind == BUFFER_WEIGHT;
}

// Besides hiding their latency, this keeps the assembler from saving registers by loading them one after another.
void emitter_await_inputs(Emitter *e, unsigned varying) {
    if (e->source->site->bundle) return;
    for (int at = 0; at < e->kernel->body.count; at++)
        if (emitter_loads_weight(e, at, varying)) emitter_value(e, at);
    text_printf(e->out, "wait_for_inputs();\n");
}

// A function of math.cuh that packs a run, and the value to give it. Some of them do the last instructions themselves.
typedef struct Packer {
    const char *function;
    int input;
} Packer;

// The other operand of a maximum with zero, or -1.
static int rectified(const Emitter *e, int at) {
    const Instruction *instruction = emitter_instruction(e, at);
    for (int k = 0; k < 2 && instruction_is(instruction, SCALAR_MAX); k++) {
        const Instruction *operand = emitter_instruction(e, instruction->operands[k]);
        if (operand->kind == DO_NUMBER && operand->number.real == 0) return instruction->operands[1 - k];
    }
    return -1;
}

static Packer choose_packer(const Emitter *e, const Instruction *store) {
    Packer packer = {"pack", store->operands[0]};
    const Instruction *last = emitter_instruction(e, packer.input);
    DType type = store->type;
    bool from_float = last->kind == DO_SCALAR && last->type == type &&
                      dtype_info(emitter_instruction(e, last->operands[0])->type)->class == CLASS_F32;
    if (from_float && last->scalar == SCALAR_CAST && dtype_info(type)->class == CLASS_F32)
        packer.input = last->operands[0];
    bool saturates = from_float && last->scalar == SCALAR_SATURATE &&
                     (type == TYPE_I8 || type == TYPE_U8 || (type == TYPE_F8E4M3 && e->source->site->target->sm >= 89));
    if (saturates) packer = (Packer){"pack_saturated", last->operands[0]};
    if ((type == TYPE_F16 || (saturates && type != TYPE_F8E4M3)) && rectified(e, packer.input) >= 0)
        packer = (Packer){"pack_rectified", rectified(e, packer.input)};
    return packer;
}

// Emits what the packing needs, and gives the statement that does it.
static const char *packing(Emitter *e, int store, const char *packed) {
    const Instruction *instruction = emitter_instruction(e, store);
    Packer packer = choose_packer(e, instruction);
    const char *element = emitter_value(e, packer.input);
    DType type = emitter_instruction(e, packer.input)->type;
    const Emitted *value = &e->values[packer.input];
    int width = emitter_lanes(e, store);
    if (packer.input == instruction->operands[0] && value->packed && type == instruction->type &&
        emitter_lanes(e, packer.input) == width)
        return FORMAT(e, "%s = %s;", packed, value->name);
    return FORMAT(e, "{ %s run[%d]; LANES(%d) run[i] = %s; %s = %s<%s>(run); }", source_class_name(type), width, width,
                  element, packed, packer.function, source_type_name(instruction->type));
}

void emitter_pack(Emitter *e, int store, const char *packed) {
    const char *statement = packing(e, store, packed);
    text_printf(e->out, "%s\n", statement);
}

void emitter_store(Emitter *e, int store, const char *only_if) {
    RunPlace place = emitter_place(e, store);
    const Instruction *instruction = emitter_instruction(e, store);
    if (instruction_scatters(instruction)) move_by(e, &place, instruction->operands[1]);
    const char *statement = packing(e, store, "packed");
    if (only_if) text_printf(e->out, "if (%s) ", only_if);
    text_printf(e->out, "%s{ Packed<%s, %d> packed; %s ", repeats(e, store) ? "PLACED_RUNS " : "",
                source_type_name(place.type), place.width, statement);
    place_store(e->source, e->out, &place, "packed");
    text_printf(e->out, "}\n");
}
