// Splits a body into the stages of an epilogue: by column, by row, loads, arithmetic and stores.
#include "cuda/emit/body.h"
#include "cuda/emit/emitter.h"
#include "cuda/emit/gaps.h"

static Plane matrix_plane(Site *site, const Kernel *kernel) {
    return plane_make(site->program->dims, &kernel->space, 1u << (kernel->space.rank - 1), -1);
}

static bool is_element_load(const Emitter *e, int at) {
    return emitter_instruction(e, at)->kind == DO_LOAD && e->values[at].varies == BY_ELEMENT;
}

// Marks the values that do not vary by element but that the elements use.
static bool *find_hoisted(Arena *arena, const Emitter *e) {
    bool *hoisted = NEW_ARRAY(arena, bool, e->kernel->body.count);
    for (int at = 0; at < e->kernel->body.count; at++) {
        const Instruction *instruction = emitter_instruction(e, at);
        for (int k = 0; k < instruction_arity(instruction) && e->values[at].varies == BY_ELEMENT; k++) {
            int operand = instruction->operands[k];
            hoisted[operand] =
                e->values[operand].varies != BY_ELEMENT && emitter_instruction(e, operand)->kind != DO_NUMBER;
        }
    }
    return hoisted;
}

static BodyTensor describe_tensor(const Emitter *e, int at) {
    const Instruction *instruction = emitter_instruction(e, at);
    BodyTensor tensor = {.buffer = instruction->buffer, .type = instruction->type};
    Dim offset = e->values[at].offset, zero = dim_int(offset->pool, 0);
    Dim across = dim_stride(offset, AXIS_COLUMN), down = dim_stride(offset, AXIS_ROW);
    if (instruction_scatters(instruction) || !across || !down || down->axes ||
        !(dim_is(across, 1) || dim_is(e->plane.columns, 1)))
        return tensor;
    tensor.offset = dim_substitute(offset, (Dim[MAX_RANK]){zero, zero});
    tensor.row_stride = dim_is(e->plane.rows, 1) ? e->plane.columns : down;
    return tensor;
}

BodySummary body_summarize(Site *site, const Kernel *kernel) {
    return body_summarize_in(site, kernel, matrix_plane(site, kernel));
}

BodySummary body_summarize_in(Site *site, const Kernel *kernel, Plane plane) {
    Emitter e = emitter_make(site, NULL, kernel, plane, 1, 0);
    BodySummary summary = {
        .rows = e.plane.rows, .columns = e.plane.columns, .column_is_constant = true, .reads_only_weights = true};
    const bool *hoisted = find_hoisted(site->arena, &e);
    for (int at = 0; at < kernel->body.count; at++) {
        const Instruction *instruction = emitter_instruction(&e, at);
        unsigned varies = e.values[at].varies;
        if (is_element_load(&e, at)) LIST_PUSH(site->arena, summary.loads, describe_tensor(&e, at));
        if (instruction->kind == DO_STORE) LIST_PUSH(site->arena, summary.stores, describe_tensor(&e, at));
        if (hoisted[at] && varies == BY_COLUMN) summary.column_values += dtype_bytes(instruction->type) > 4 ? 2 : 1;
        if (hoisted[at] && !varies) summary.fixed_values += 2;
        if (varies == BY_ELEMENT) summary.element_operations += instruction_cost(kernel, instruction);
        if (!instruction_touches_memory(instruction)) continue;
        if (varies == BY_ELEMENT) summary.element_bytes += dtype_bytes(instruction->type);
        if (site->program->buffers.items[instruction->buffer].kind == BUFFER_WEIGHT) continue;
        summary.column_is_constant &= (varies & BY_ROW) != 0;
        summary.reads_only_weights &= instruction->kind == DO_STORE;
    }
    return summary;
}

// The struct's text: each stage is a struct and the function that fills it.
typedef struct BodyText {
    Emitter emitter;
    const BodyOptions *options;
    const bool *hoisted;
    const char **names; // of what earlier stages hand to `compute`
    Text text, fields, statements;
} BodyText;

static void begin_stage(BodyText *stages, bool has_column) {
    Emitter *e = &stages->emitter;
    stages->fields = stages->statements = (Text){.arena = stages->text.arena};
    text_printf(&stages->fields, " ");
    e->out = &stages->statements;
    for (int at = 0; at < e->kernel->body.count; at++) e->values[at].name = NULL;
    if (has_column)
        run_count(e->source, e->out, e->plane.columns, e->width);
    else
        text_printf(e->out, "constexpr int count = 1;\n");
}

static void end_stage(BodyText *stages, const char *type, const char *function, const char *parameters) {
    text_printf(&stages->text, "struct %s {%s};\nDEVICE %s %s(const Parameters &p, %s) {\n%s out;\n%sreturn out;\n}\n",
                type, stages->fields.chars, type, function, parameters, type, stages->statements.chars);
}

static void hoist(BodyText *stages, bool by_row) {
    Emitter *e = &stages->emitter;
    begin_stage(stages, !by_row);
    if (!by_row && stages->options->waits) emitter_await_inputs(e, BY_ROW);
    for (int at = 0, number = 0; at < e->kernel->body.count; at++)
        if (emitter_instruction(e, at)->kind == DO_REDUCE)
            e->values[at].name = arena_printf(stages->text.arena, "(totals + %d)", number++);
    for (int at = 0; at < e->kernel->body.count; at++) {
        if (!stages->hoisted[at] || (e->values[at].varies == BY_ROW) != by_row) continue;
        int lanes = emitter_lanes(e, at);
        const char *value = emitter_value(e, at);
        text_printf(&stages->fields, "%s v%d[%d]; ", source_class_name(emitter_instruction(e, at)->type), at, lanes);
        text_printf(e->out, "LANES(%d) out.v%d[i] = %s;\n", lanes, at, value);
        stages->names[at] = arena_printf(stages->text.arena, "%s.v%d", by_row ? "by_row" : "by_column", at);
    }
    if (by_row) {
        text_printf(&stages->fields, "RowIndex row; ");
        text_printf(e->out, "out.row = row;\n");
        end_stage(stages, "Row", "row", "RowIndex row, const float *totals = nullptr");
    } else
        end_stage(stages, "Column", "column", "ColumnIndex column");
}

// Adds a Packed field for a load or store, and gives its name.
static const char *add_packed(BodyText *stages, int at, const char *prefix, int number) {
    const Emitter *e = &stages->emitter;
    const char *name = arena_printf(stages->text.arena, "%s%d", prefix, number);
    text_printf(&stages->fields, "Packed<%s, %d> %s; ", source_type_name(emitter_instruction(e, at)->type),
                emitter_lanes(e, at), name);
    return name;
}

static bool is_own(unsigned mask, int number) { return number < 32 && mask >> number & 1; }

static void write_load(BodyText *stages) {
    Emitter *e = &stages->emitter;
    Arena *arena = stages->text.arena;
    begin_stage(stages, true);
    text_printf(e->out, "const RowIndex row = by_row.row;\n");
    for (int at = 0, number = 0; at < e->kernel->body.count; at++) {
        if (!is_element_load(e, at)) continue;
        RunPlace place = emitter_place(e, at);
        const char *field = add_packed(stages, at, "load", number);
        if (!is_own(stages->options->own_loads, number++))
            place_load(e->source, e->out, &place, arena_printf(arena, "out.%s", field));
        stages->names[at] = arena_printf(arena, "loads.%s", field);
    }
    end_stage(stages, "Loads", "load", "const Row &by_row, ColumnIndex column");
}

// A store that scatters takes its positions along with its results.
static void keep_positions(BodyText *stages, int store) {
    Emitter *e = &stages->emitter;
    int positions = emitter_instruction(e, store)->operands[1], lanes = emitter_lanes(e, positions);
    const char *value = emitter_value(e, positions);
    text_printf(&stages->fields, "i64 at%d[%d]; ", store, lanes);
    text_printf(e->out, "LANES(%d) out.at%d[i] = %s;\n", lanes, store, value);
}

static void write_compute(BodyText *stages) {
    Emitter *e = &stages->emitter;
    begin_stage(stages, true);
    text_printf(e->out, "const RowIndex row = by_row.row;\n");
    for (int at = 0, number = 0; at < e->kernel->body.count; at++) {
        InstructionKind kind = emitter_instruction(e, at)->kind;
        e->values[at].name = kind == DO_ANCHOR ? arena_printf(stages->text.arena, "(sums + %d)",
                                                              emitter_instruction(e, at)->buffer * e->width)
                                               : stages->names[at];
        e->values[at].packed = is_element_load(e, at);
        if (kind == DO_STORE)
            emitter_pack(e, at, arena_printf(stages->text.arena, "out.%s", add_packed(stages, at, "store", number++)));
        if (instruction_scatters(emitter_instruction(e, at))) keep_positions(stages, at);
    }
    end_stage(stages, "Results", "compute",
              "const Row &by_row, const Column &by_column, const Loads &loads, ColumnIndex column, const Anchor *sums");
}

static void write_store(BodyText *stages) {
    Emitter *e = &stages->emitter;
    begin_stage(stages, true);
    for (int at = 0, number = 0; at < e->kernel->body.count; at++) {
        if (emitter_instruction(e, at)->kind != DO_STORE) continue;
        RunPlace place = emitter_place(e, at);
        if (instruction_scatters(emitter_instruction(e, at))) {
            place.gathered_varies = emitter_lanes(e, emitter_instruction(e, at)->operands[1]) > 1;
            place.gathered =
                arena_printf(stages->text.arena, "results.at%d[%s]", at, place.gathered_varies ? "i" : "0");
        }
        if (!is_own(stages->options->own_stores, number))
            place_store_if_live(e->source, e->out, &place, arena_printf(stages->text.arena, "results.store%d", number));
        number++;
    }
    text_printf(
        &stages->text,
        "template <class Live = Always>\nDEVICE void store(const Parameters &p, const Row &by_row, ColumnIndex column, "
        "const Results &results, Live live = {}) {\n"
        "const RowIndex row = by_row.row;\n%s}\n",
        stages->statements.chars);
}

static const char *anchor_class(const Kernel *kernel) {
    LIST_EACH (instruction, kernel->body)
        if (instruction->kind == DO_ANCHOR) return source_class_name(instruction->type);
    return kernel->operand_count ? source_class_name(kernel->operands[0].type) : "float";
}

static BodyText start_text(Source *source, const BodyOptions *options, int width) {
    Site *site = source->site;
    const Kernel *kernel = options->kernel ?: site->kernel;
    Plane plane = options->plane ? *options->plane : matrix_plane(site, kernel);
    BodyText stages = {.emitter = emitter_make(site, source, kernel, plane, width, 0),
                       .options = options,
                       .names = NEW_ARRAY(site->arena, const char *, kernel->body.count),
                       .text = {.arena = site->arena}};
    stages.hoisted = find_hoisted(site->arena, &stages.emitter);
    return stages;
}

static void write_single(BodyText *stages) {
    const Emitter *e = &stages->emitter;
    BodyText single = start_text(e->source, stages->options, 1);
    hoist(&single, false);
    text_printf(&stages->text,
                "struct Single {\n%s};\nDEVICE void put_single(Column &run, int i, const Single::Column &single) {\n",
                single.text.chars);
    for (int at = 0; at < e->kernel->body.count; at++)
        if (single.names[at])
            text_printf(&stages->text, "if (i < %d) run.v%d[i] = single.v%d[0];\n", emitter_lanes(e, at), at, at);
    text_printf(&stages->text, "}\n");
}

void body_emit(Source *source, const BodyOptions *options) {
    BodyText stages = start_text(source, options, options->width);
    const Kernel *kernel = stages.emitter.kernel;
    Plane plane = stages.emitter.plane;
    hoist(&stages, false);
    if (options->singles) write_single(&stages);
    hoist(&stages, true);
    write_load(&stages);
    write_compute(&stages);
    write_store(&stages);
    text_printf(&stages.text, "%s", gaps_members(source, kernel, options->joins_groups));
    text_printf(&source->code,
                "struct %s {\nstatic constexpr int WIDTH = %d;\nusing Anchor = %s;\nusing RowIndex = %s;\n"
                "using ColumnIndex = %s;\n%s};\n\n",
                options->name ?: "Body", options->width, anchor_class(kernel), source_index_type(plane.rows),
                source_index_type(plane.columns), stages.text.chars);
}
