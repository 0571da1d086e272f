// The stored form of a program, and the rules that one must keep to be read.
#include "program/schema.h"

#include "program/uses.h"

#include <limits.h>

NAMES(buffer_kind, "input", "output", "weight", "scratch", "kept")
NAMES(instruction_kind, "number", "index", "anchor", "load", "gather", "scalar", "reduce", "store")
NAMES(step_kind, "segment", "read", "set", "check", "jump", "copy")
static const char *kernel_kind(int op) {
    return op == OP_POINTWISE || op == OP_REDUCE || op_is_anchor(op) ? op_name(op) : NULL;
}
static const char *scalar_name(int op) { return scalar_info(op)->name; }

static bool folds(Scalar op) { return op == SCALAR_ADD || op == SCALAR_MUL || op == SCALAR_MIN || op == SCALAR_MAX; }

static void buffer_codec(Codec *codec, void *item) {
    Buffer *buffer = item;
    buffer->kind = codec_choice(codec, "kind", buffer->kind, buffer_kind, BUFFER_KEPT + 1);
    codec_dim(codec, "bytes", &buffer->bytes);
    if (buffer->kind == BUFFER_WEIGHT) codec_weight(codec, "data", buffer);
    buffer->is_alias = codec_has(codec, "alias", buffer->is_alias);
    if (!buffer->is_alias) return;
    codec_uses(codec, FEATURE_ALIASES);
    codec_buffer(codec, "alias", &buffer->home);
}

// The copy that is read outlives the plan's file.
static void default_codec(Codec *codec, Port *port) {
    Arena *arena = codec_program(codec)->arena;
    Tensor tensor = port->fallback ? *port->fallback : (Tensor){.type = port->type, .rank = port->shape.rank};
    int sizes[MAX_RANK];
    for (int axis = 0; axis < tensor.rank; axis++) sizes[axis] = (int)tensor.dims[axis];
    size_t bytes = tensor_bytes(&tensor);
    const void *data = tensor.data ?: "";
    codec_uses(codec, FEATURE_DEFAULTS);
    codec_ints(codec, "default_sizes", sizes, tensor.rank, 0, INT32_MAX);
    codec_blob(codec, "default", &data, &bytes);
    if (!codec_reading(codec)) return;
    double needed = dtype_bytes(tensor.type);
    for (int axis = 0; axis < tensor.rank; axis++) needed *= (double)(tensor.dims[axis] = sizes[axis]);
    codec_require(codec, needed == (double)bytes, "the default of \"%s\" is not of its size", port->name);
    tensor.data = arena_copy(arena, data, bytes);
    port->fallback = arena_copy(arena, &tensor, sizeof tensor);
}

static void port_codec(Codec *codec, void *item) {
    Port *port = item;
    codec_string(codec, "name", &port->name);
    codec_type(codec, "type", &port->type);
    codec_shape(codec, "shape", &port->shape);
    codec_buffer(codec, "buffer", &port->buffer);
    CODEC_INT(codec, "index_limit", port->index_limit, 0, INT64_MAX);
    CODEC_INT(codec, "by_rows", port->by_rows, 0, 1);
    if (codec_has(codec, "default", port->fallback != NULL)) default_codec(codec, port);
}

static void access_codec(Codec *codec, void *item) {
    Access *access = item;
    CODEC_INT(codec, "buffer", access->buffer, -1, codec_program(codec)->buffers.count - 1);
    if (access->buffer < 0) return;
    codec_type(codec, "type", &access->type);
    codec_shape(codec, "shape", &access->shape);
    codec_dim(codec, "offset", &access->offset);
    codec_dims(codec, "strides", access->strides, access->shape.rank);
    CODEC_INT(codec, "packed", access->packed, 0, 1);
}

static void instruction_codec(Codec *codec, void *item) {
    Instruction *instruction = item;
    InstructionKind kind = instruction->kind =
        codec_choice(codec, "do", instruction->kind, instruction_kind, DO_STORE + 1);
    bool moves = instruction_touches_memory(instruction);
    codec_type(codec, "type", &instruction->type);
    if (kind == DO_SCALAR || kind == DO_REDUCE)
        instruction->scalar = codec_choice(codec, "scalar", instruction->scalar, scalar_name, SCALAR_COUNT);
    codec_ints(codec, "of", instruction->operands, instruction_arity(instruction), 0, INT_MAX);
    if (kind == DO_NUMBER) CODEC_INT(codec, "bits", instruction->number.integer, INT64_MIN, INT64_MAX);
    if (moves) codec_buffer(codec, "buffer", &instruction->buffer);
    if (moves || kind == DO_INDEX) codec_dim(codec, "offset", &instruction->offset);
    if (kind == DO_GATHER) codec_dim(codec, "stride", &instruction->stride);
    if (kind == DO_GATHER) codec_dim(codec, "limit", &instruction->limit);
    CODEC_INT(codec, "axes", instruction->axes, 0, UINT_MAX);
}

static void traffic_codec(Codec *codec, void *item) {
    Instruction *instruction = item;
    instruction->kind = codec_choice(codec, "do", instruction->kind, instruction_kind, DO_STORE + 1);
    codec_require(codec, instruction_touches_memory(instruction), "a kernel's traffic touches no memory");
    codec_type(codec, "type", &instruction->type);
    codec_buffer(codec, "buffer", &instruction->buffer);
    CODEC_INT(codec, "axes", instruction->axes, 0, UINT_MAX);
}

static bool scalar_is_valid(const Instruction *instruction, const Instruction *body) {
    const int *x = instruction->operands;
    int last = instruction_arity(instruction) - 1;
    DType from = body[x[last]].type, to = instruction->type;
    switch (instruction->scalar) {
    case SCALAR_CAST: return true;
    case SCALAR_SATURATE: return dtype_is_float(from);
    case SCALAR_BITCAST: return dtype_bytes(from) == dtype_bytes(to);
    case SCALAR_WHERE:
        return class_of(body[x[0]].type) == CLASS_I32 && class_of(body[x[1]].type) == class_of(to) &&
               class_of(from) == class_of(to);
    default:
        return class_of(body[x[0]].type) == class_of(from) &&
               class_of(to) == (scalar_compares(instruction->scalar) ? CLASS_I32 : class_of(from));
    }
}

static bool instruction_is_valid(const Kernel *kernel, const Instruction *instruction) {
    const Instruction *body = kernel->body.items;
    for (int i = 0; i < instruction_arity(instruction); i++)
        if (instruction->operands[i] >= instruction - body || body[instruction->operands[i]].kind == DO_STORE)
            return false;
    if (instruction->offset && instruction->offset->axes >> kernel->space.rank) return false;
    Class class = class_of(instruction->type), operand = class_of(body[instruction->operands[0]].type);
    switch (instruction->kind) {
    case DO_ANCHOR: return op_takes_epilogue(kernel->op);
    case DO_SCALAR: return scalar_is_valid(instruction, body);
    case DO_REDUCE: return kernel->op == OP_REDUCE && folds(instruction->scalar) && class == operand;
    case DO_STORE: return class == operand;
    default: return true;
    }
}

// The rank that an anchor's operands share.
static int operand_rank(const Kernel *kernel) {
    static const int ranks[OP_COUNT] = {
        [OP_SCAN] = 3, [OP_SORT] = 2, [OP_SCATTER] = 3, [OP_HISTOGRAM] = 1, [OP_SUPPRESS] = 4, [OP_ATTENTION] = 4};
    if (kernel->op == OP_MATMUL) return MAX(kernel->space.rank, 2);
    return kernel->op == OP_CONV ? MIN(MAX(kernel->space.rank, 3), MAX_SPATIAL + 2) : ranks[kernel->op];
}

static void check_suppression(Codec *codec, const Kernel *kernel) {
    const Access *corners = &kernel->operands[1], *limits = &kernel->operands[2], *result = &kernel->result;
    codec_require(codec,
                  kernel->operand_count == 3 && corners->buffer >= 0 && corners->shape.rank == 5 &&
                      limits->buffer >= 0 && limits->shape.rank == 1 && result->shape.rank == 4,
                  "a suppression is malformed");
}

static void check_kernel(Codec *codec, const Kernel *kernel) {
    static const int required[OP_COUNT] = {[OP_SCAN] = 1,     [OP_SORT] = 1,   [OP_SCATTER] = 3, [OP_HISTOGRAM] = 1,
                                           [OP_SUPPRESS] = 1, [OP_MATMUL] = 2, [OP_CONV] = 2,    [OP_ATTENTION] = 3};
    const char *name = op_name(kernel->op);
    int rank = operand_rank(kernel);
    for (int i = 0; i < MAX(required[kernel->op], kernel->operand_count); i++) {
        bool present = i < kernel->operand_count && kernel->operands[i].buffer >= 0;
        codec_require(codec,
                      present ? kernel->code || i >= required[kernel->op] || kernel->operands[i].shape.rank == rank
                              : i >= required[kernel->op],
                      "operand %d of a %s is malformed", i, name);
    }
    codec_require(codec, kernel->op != OP_PLUGIN || kernel->code, "a plugin has no GPU code");
    if (kernel->op == OP_SUPPRESS && !kernel->code) check_suppression(codec, kernel);
    if (op_takes_epilogue(kernel->op))
        codec_require(codec, kernel->space.rank == rank && kernel->operands[1].shape.rank == rank,
                      "a %s has the wrong rank", name);
    else if (op_is_anchor(kernel->op))
        codec_require(codec, kernel->result.buffer >= 0, "a %s has no result", name);
    else
        codec_require(codec, kernel->space.rank >= 1, "a %s has no axes", name);
    if (kernel->code) return;
    LIST_EACH (instruction, kernel->body)
        codec_require(codec, instruction_is_valid(kernel, instruction), "instruction %td of a %s is malformed",
                      instruction - kernel->body.items, name);
}

static void suppression_codec(Codec *codec, Suppression *how) {
    codec_uses(codec, FEATURE_SUPPRESSION);
    CODEC_INT(codec, "considered", how->considered, 0, INT_MAX);
    CODEC_INT(codec, "background", how->background, -1, INT_MAX);
    CODEC_INT(codec, "across_classes", how->across_classes, 0, 1);
    CODEC_INT(codec, "takes_least_score", how->takes_least_score, 0, 1);
    CODEC_INT(codec, "drops_most_overlap", how->drops_most_overlap, 0, 1);
    codec_float(codec, "area_margin", &how->area_margin);
    codec_float(codec, "overlap_margin", &how->overlap_margin);
}

static void attributes_codec(Codec *codec, Kernel *kernel) {
    Attributes *attributes = &kernel->attributes;
    if (kernel->op == OP_SCAN || kernel->op == OP_SCATTER)
        attributes->scalar = codec_choice(codec, "scalar", attributes->scalar, scalar_name, SCALAR_COUNT);
    codec_require(codec,
                  (kernel->op != OP_SCAN && kernel->op != OP_SCATTER) || folds(attributes->scalar) ||
                      attributes->scalar == SCALAR_CAST,
                  "\"scalar\" cannot combine elements");
    CODEC_INT(codec, "descending", attributes->descending, 0, 1);
    codec_float(codec, "scale", &attributes->attention.scale);
    codec_float(codec, "fill", &attributes->attention.fill);
    CODEC_INT(codec, "zero_empty_rows", attributes->attention.zero_empty_rows, 0, 1);
    if (kernel->op == OP_SUPPRESS) suppression_codec(codec, &attributes->suppression);
    if (codec_has(codec, "cap", attributes->attention.cap != 0)) {
        codec_uses(codec, FEATURE_CAPPED_SCORES);
        codec_float(codec, "cap", &attributes->attention.cap);
    }
    if (kernel->op != OP_CONV) return;
    int spatial = operand_rank(kernel) - 2;
    CODEC_INT(codec, "groups", attributes->conv.groups, 1, INT_MAX);
    codec_ints(codec, "stride", attributes->conv.stride, spatial, 1, INT_MAX);
    codec_ints(codec, "dilation", attributes->conv.dilation, spatial, 1, INT_MAX);
    codec_ints(codec, "spread", attributes->conv.spread, spatial, 1, INT_MAX);
    codec_dims(codec, "before", attributes->conv.before, spatial);
}

static void live_rows_codec(Codec *codec, Kernel *kernel) {
    if (!codec_int(codec, "skips_rows", kernel->live_rows != NULL, 0, 1)) return;
    const Access *count = codec_pointer(codec, "live_rows", (void *)kernel->live_rows, sizeof *count, access_codec);
    codec_require(codec, count->buffer >= 0 && count->type == TYPE_I32 && kernel->space.rank == 2,
                  "a count of live rows is malformed");
    kernel->live_rows = count;
}

static void check_groups(Codec *codec, const Kernel *kernel) {
    for (int i = ATTENTION_K; i <= ATTENTION_V && kernel_operand(kernel, ATTENTION_Q) && kernel_operand(kernel, i);
         i++) {
        const Shape *queries = &kernel->operands[ATTENTION_Q].shape, *own = &kernel->operands[i].shape;
        if (queries->rank < 2 || own->rank < 2 || queries->dims[1] == own->dims[1]) continue;
        codec_uses(codec, FEATURE_SHARED_HEADS);
        int64_t group = attention_group(kernel, i);
        codec_require(codec, group > 1 && group * own->dims[1]->value == queries->dims[1]->value,
                      "an attention's heads form no groups");
    }
}

static void name_codec(Codec *codec, void *item) { codec_string(codec, NULL, item); }

void kernel_codec(Codec *codec, void *item) {
    Kernel *kernel = item;
    kernel->op = codec_choice(codec, "op", kernel->op, kernel_kind, OP_COUNT);
    if (kernel->op == OP_PLUGIN) codec_uses(codec, FEATURE_PLUGINS);
    CODEC_LIST(codec, "origins", kernel->origins, name_codec);
    codec_optional_string(codec, "note", &kernel->note);
    codec_shape(codec, "space", &kernel->space);
    CODEC_INT(codec, "reduced", kernel->reduced, 0, (1 << kernel->space.rank) - 1);
    CODEC_INT(codec, "approximate", kernel->approximate, 0, 1);
    CODEC_INT(codec, "int4_weights", kernel->has_int4_weights, 0, 1);
    attributes_codec(codec, kernel);
    const Access *operands =
        codec_array(codec, "operands", kernel->operands, &kernel->operand_count, sizeof(Access), access_codec);
    codec_require(codec, kernel->operand_count <= MAX_OPERANDS, "a kernel has %d operands", kernel->operand_count);
    for (int i = 0; codec_reading(codec) && i < kernel->operand_count; i++) kernel->operands[i] = operands[i];
    if (kernel->op == OP_ATTENTION) check_groups(codec, kernel);
    if (op_is_anchor(kernel->op) && !op_takes_epilogue(kernel->op))
        codec_struct(codec, "result", &kernel->result, access_codec);
    if (codec_program(codec)->sm) {
        CODEC_LIST(codec, "traffic", kernel->body, traffic_codec);
        cuda_kernel_codec(codec, &kernel->code);
    } else {
        CODEC_LIST(codec, "body", kernel->body, instruction_codec);
        live_rows_codec(codec, kernel);
    }
    if (codec_reading(codec)) check_kernel(codec, kernel);
}

static void step_codec(Codec *codec, void *item) {
    Step *step = item;
    const Program *program = codec_program(codec);
    StepKind kind = step->kind = codec_choice(codec, "do", step->kind, step_kind, STEP_COPY + 1);
    int end = kind == STEP_SEGMENT ? program->kernels.count
              : kind == STEP_JUMP  ? program->steps.count
                                   : program->dims->symbols.count;
    CODEC_INT(codec, "first", step->first, 0, end - (kind == STEP_SET));
    CODEC_INT(codec, "count", step->count, 0, end - step->first);
    if (kind != STEP_SEGMENT && kind != STEP_READ) codec_dim(codec, "value", &step->value);
    if (kind == STEP_CHECK) codec_string(codec, "message", &step->message);
    if (kind == STEP_READ || kind == STEP_COPY) codec_buffer(codec, "buffer", &step->buffer);
    if (kind != STEP_COPY) return;
    codec_buffer(codec, "target", &step->target);
    codec_dim(codec, "offset", &step->offset);
    codec_require(codec, program->buffers.items[step->target].kind == BUFFER_KEPT,
                  "a copy's target is not a kept buffer");
}

static bool is_bare(Dim size) { return size->kind == DIM_CONSTANT || size->kind == DIM_SYMBOL; }

static void check_ports(Codec *codec, const Port *ports, int count, BufferKind kind, bool *taken) {
    for (const Port *port = ports; port < ports + count; port++) {
        codec_require(codec, codec_program(codec)->buffers.items[port->buffer].kind == kind && !taken[port->buffer],
                      "\"%s\" has no buffer of its own", port->name);
        taken[port->buffer] = true;
        codec_require(codec, port == ports || port->fallback || !port[-1].fallback,
                      "\"%s\" comes after an input with a default", port->name);
        for (int axis = 0; kind == BUFFER_INPUT && axis < port->shape.rank; axis++)
            codec_require(codec, is_bare(port->shape.dims[axis]) && port->shape.dims[axis]->low >= 0,
                          "input \"%s\" has a malformed size", port->name);
    }
}

static void check_buffers(Codec *codec, const Program *program) {
    bool *taken = NEW_ARRAY(program->arena, bool, program->buffers.count);
    const bool *used = program_used_buffers(program->arena, program);
    check_ports(codec, program->inputs.items, program->inputs.count, BUFFER_INPUT, taken);
    check_ports(codec, program->outputs.items, program->outputs.count, BUFFER_OUTPUT, taken);
    for (int i = 0; i < program->buffers.count; i++) {
        const Buffer *buffer = &program->buffers.items[i];
        const Buffer *home = &program->buffers.items[buffer->home];
        bool is_port = buffer->kind == BUFFER_INPUT || buffer->kind == BUFFER_OUTPUT;
        codec_require(codec, !is_port || taken[i], "buffer %d belongs to no input or output", i);
        codec_require(codec,
                      !buffer->is_alias || (buffer->kind == BUFFER_SCRATCH && home->kind == BUFFER_SCRATCH &&
                                            !home->is_alias && home->bytes == buffer->bytes),
                      "buffer %d cannot lie where buffer %d does", i, buffer->home);
        codec_require(codec, buffer->kind != BUFFER_WEIGHT || !used[i] || buffer->data, "weight %d has no data", i);
    }
}

static const char *state_kind(int kind) {
    static const char *const names[] = {[STATE_REPLACED] = "replaced",
                                        [STATE_APPENDED] = "appended",
                                        [STATE_WRITTEN] = "written",
                                        [STATE_HELD] = "held"};
    return names[kind];
}

static void check_state(Codec *codec, const State *state) {
    const Buffer *buffers = codec_program(codec)->buffers.items;
    const StateForm *form = &state->form;
    int rank = state->before.shape.rank;
    bool is_valid = buffers[state->before.buffer].kind == BUFFER_KEPT &&
                    buffers[state->after.buffer].kind == BUFFER_KEPT && state->after.type == state->before.type &&
                    state->after.shape.rank == rank && form->initial.rank == rank &&
                    (form->kind != STATE_APPENDED || (form->length_axis >= 0 && form->length_axis != form->row_axis));
    for (int axis = 0; is_valid && axis < rank; axis++)
        is_valid = is_bare(state->before.shape.dims[axis]) && is_bare(form->initial.dims[axis]) &&
                   form->initial.dims[axis]->low >= 0;
    codec_require(codec, is_valid, "the state \"%s\" is malformed", state->before.name);
}

static void state_codec(Codec *codec, void *item) {
    State *state = item;
    StateForm *form = &state->form;
    codec_uses(codec, FEATURE_STATE);
    codec_struct(codec, "before", &state->before, port_codec);
    codec_struct(codec, "after", &state->after, port_codec);
    form->kind = codec_choice(codec, "kind", form->kind, state_kind, STATE_HELD + 1);
    CODEC_INT(codec, "row_axis", form->row_axis, -1, state->before.shape.rank - 1);
    CODEC_INT(codec, "length_axis", form->length_axis, -1, state->before.shape.rank - 1);
    CODEC_INT(codec, "capacity", form->capacity, 0, INT32_MAX);
    codec_shape(codec, "initial", &form->initial);
    if (codec_reading(codec)) check_state(codec, state);
}

static void counters_codec(Codec *codec, Program *program) {
    codec_uses(codec, FEATURE_DRAWS);
    codec_buffer(codec, "counters", &program->counters);
    codec_require(codec, program->buffers.items[program->counters].kind == BUFFER_KEPT,
                  "the counters are not in a kept buffer");
}

void program_codec(Codec *codec, void *item) {
    Program *program = item;
    CODEC_INT(codec, "sm", program->sm, 0, 999);
    codec_optional_string(codec, "model_file", &program->model_file);
    codec_optional_string(codec, "settings", &program->settings);
    CODEC_LIST(codec, "buffers", program->buffers, buffer_codec);
    CODEC_LIST(codec, "inputs", program->inputs, port_codec);
    CODEC_LIST(codec, "outputs", program->outputs, port_codec);
    CODEC_LIST(codec, "frozen", program->frozen, name_codec);
    CODEC_LIST(codec, "states", program->states, state_codec);
    if (CODEC_INT(codec, "draws", program->draws, 0, 1)) counters_codec(codec, program);
    if (program->sm) cuda_program_codec(codec, &program->code);
    CODEC_LIST(codec, "kernels", program->kernels, kernel_codec);
    CODEC_LIST(codec, "steps", program->steps, step_codec);
    if (codec_reading(codec)) check_buffers(codec, program);
}
