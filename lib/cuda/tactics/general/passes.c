// Orders a body with reductions into passes, and generates them.
#include "cuda/tactics/general/passes.h"

static bool repeats(const Emitter *e, int at) { return e->values[at].varies & e->repeated; }

Passes passes_find(Arena *arena, const Emitter *e) {
    Passes passes = {.levels = NEW_ARRAY(arena, int, e->kernel->body.count)};
    int last_store = -1;
    for (int at = 0; at < e->kernel->body.count; at++) {
        const Instruction *instruction = emitter_instruction(e, at);
        int *level = &passes.levels[at];
        for (int k = 0; k < instruction_arity(instruction); k++)
            *level = MAX(*level, passes.levels[instruction->operands[k]]);
        if (instruction->kind == DO_REDUCE) {
            ++*level;
            passes.reductions++;
        }
        if (instruction->kind == DO_STORE && repeats(e, at)) last_store = MAX(last_store, *level);
        passes.count = MAX(passes.count, *level);
    }
    passes.has_tail = last_store == passes.count;
    return passes;
}

// Whether the pass runs this reduction or store.
static bool is_due(const Emitter *e, const Passes *passes, int at, int pass) {
    InstructionKind kind = emitter_instruction(e, at)->kind;
    if (kind == DO_REDUCE) return passes->levels[at] == pass + 1;
    return kind == DO_STORE && repeats(e, at) && passes->levels[at] == pass;
}

// Marks the instructions whose values a pass uses.
static bool *find_used(const Emitter *e, const Passes *passes, int pass) {
    bool *used = NEW_ARRAY(e->out->arena, bool, e->kernel->body.count);
    for (int at = e->kernel->body.count - 1; at >= 0; at--) {
        const Instruction *instruction = emitter_instruction(e, at);
        if (!is_due(e, passes, at, pass) && !(used[at] && repeats(e, at))) continue;
        for (int k = 0; k < instruction_arity(instruction); k++) used[instruction->operands[k]] = true;
    }
    return used;
}

static int kept_lanes(const Emitter *e) { return e->repeated == BY_COLUMN ? 1 : e->width; }

bool passes_is_byte_maximum(const Emitter *e, int at) {
    const Instruction *instruction = emitter_instruction(e, at);
    if (instruction->kind != DO_REDUCE || instruction->scalar != SCALAR_MAX || kept_lanes(e) < 4) return false;
    const Instruction *term = emitter_instruction(e, instruction->operands[0]);
    return term->kind == DO_LOAD && e->values[instruction->operands[0]].varies == BY_ELEMENT &&
           emitter_lanes(e, instruction->operands[0]) > 1 && (term->type == TYPE_I8 || term->type == TYPE_U8);
}

static void open_reduction(Emitter *e, int at) {
    const Instruction *instruction = emitter_instruction(e, at);
    scalar_combiner(e->source, arena_printf(e->out->arena, "Combine%d", at), instruction->scalar, instruction->type);
    text_printf(e->out, "Combine%d::Value v%d[%d]; LANES(%d) v%d[i] = Combine%d::identity();\n", at, at, kept_lanes(e),
                kept_lanes(e), at, at);
    e->values[at].name = arena_printf(e->out->arena, "v%d", at);
    DType type = emitter_instruction(e, instruction->operands[0])->type;
    if (passes_is_byte_maximum(e, at))
        text_printf(e->out, "ByteMaxima<%s, %d> maxima%d;\n", source_type_name(type), e->width, at);
}

static void accumulate(Emitter *e, int at) {
    const char *term = emitter_value(e, emitter_instruction(e, at)->operands[0]), *total = emitter_value(e, at);
    if (passes_is_byte_maximum(e, at))
        text_printf(e->out, "PLACED_RUNS if (count > 0) maxima%d.add(%s);\n", at,
                    e->values[emitter_instruction(e, at)->operands[0]].name);
    else
        text_printf(e->out, "PLACED_RUNS LANES(%d) if (i < count) %s = Combine%d::apply(%s, %s);\n", e->width, total,
                    at, total, term);
}

// Loads come first, so that all of them are in flight at once. A held row's are all made in the first pass.
static void emit_loads(Emitter *e, const Passes *passes, const bool *used, bool held) {
    for (int at = 0; at < e->kernel->body.count; at++) {
        InstructionKind kind = emitter_instruction(e, at)->kind;
        bool early = held && passes->levels[at] == 0 && e->values[at].varies == BY_ELEMENT;
        if ((kind == DO_LOAD || kind == DO_GATHER) && (used[at] || early)) emitter_value(e, at);
    }
}

static void emit_pass(Emitter *e, const Passes *passes, int pass, bool held) {
    int count = e->kernel->body.count;
    const bool *used = find_used(e, passes, pass);
    for (int at = 0; at < count; at++) {
        if (used[at] && !repeats(e, at)) emitter_value(e, at);
        if (is_due(e, passes, at, pass) && emitter_instruction(e, at)->kind == DO_REDUCE) open_reduction(e, at);
    }
    if (!held) text_printf(e->out, "EACH_CHUNK(%d) {\n", pass);
    emit_loads(e, passes, used, held);
    for (int at = 0; at < count; at++) {
        if (!is_due(e, passes, at, pass)) continue;
        if (emitter_instruction(e, at)->kind == DO_REDUCE)
            accumulate(e, at);
        else
            emitter_store(e, at, NULL);
    }
    if (!held) text_printf(e->out, "}\n");
    if (!held) emitter_forget(e, e->repeated);
    for (int at = 0; at < count; at++)
        if (is_due(e, passes, at, pass) && passes_is_byte_maximum(e, at))
            text_printf(e->out, "maxima%d.finish(v%d);\n", at, at);
}

static void emit_passes(Emitter *e, const Passes *passes, bool held) {
    int count = e->kernel->body.count, slot = 0;
    for (int pass = 0; pass < passes->count + passes->has_tail; pass++) {
        emit_pass(e, passes, pass, held);
        for (int at = 0; at < count; at++)
            if (is_due(e, passes, at, pass) && emitter_instruction(e, at)->kind == DO_REDUCE)
                text_printf(e->out, "team.combine<Combine%d>(p, v%d, %d, %d);\n", at, at, pass, slot++);
        if (pass < passes->count) text_printf(e->out, "if (team.stops_after(p, %d)) return;\n", pass);
    }
    for (int at = 0; at < count; at++)
        if (emitter_instruction(e, at)->kind == DO_STORE && !repeats(e, at)) emitter_store(e, at, "team.leads()");
}

void passes_emit(Emitter *e, const Passes *passes, bool held) {
    e->out = &e->source->code;
    text_printf(
        e->out,
        "#include \"reduce.cuh\"\n\nDEVICE void reduce_body(const Parameters &p, const Team &team) {\nKEPT_PLACE\n");
    emitter_await_inputs(e, e->repeated);
    emit_passes(e, passes, held);
    text_printf(e->out, "}\n\n");
}

static bool is_row_load(const Emitter *e, int at) {
    return emitter_instruction(e, at)->kind == DO_LOAD && repeats(e, at) && !passes_is_fixed(e, at);
}

bool passes_is_fixed(const Emitter *e, int at) {
    return emitter_loads_weight(e, at, BY_ROW) || emitter_instruction(e, at)->kind == DO_NUMBER;
}

// Moves the row that is loaded to a variable of its own, and starts loading the next.
static void emit_lookahead(Emitter *e, int at) {
    RunPlace place = emitter_place(e, at);
    text_printf(e->out, "Packed<%s, %d> held%d[RUNS]; EACH_RUN held%d[k] = v%d[k];\nPLACED_RUNS ",
                source_type_name(place.type), place.width, at, at, at);
    place_load(e->source, e->out, &place, e->values[at].name);
    e->values[at].name = arena_printf(e->out->arena, "held%d[k]", at);
}

void passes_emit_stream(Emitter *e, const Passes *passes) {
    int count = e->kernel->body.count;
    e->out = &e->source->code;
    text_printf(e->out, "#include \"stream.cuh\"\n\nDEVICE void stream_body(const Parameters &p) {\n"
                        "Stream rows;\nTeam team = rows.team_at(0);\nKEPT_PLACE\n");
    for (int at = 0; at < count; at++)
        if (passes_is_fixed(e, at)) emitter_value(e, at);
    text_printf(e->out, "rows.begin(p);\nteam = rows.next(p);\n");
    for (int at = 0; at < count; at++)
        if (is_row_load(e, at)) emitter_value(e, at);
    text_printf(e->out,
                "_Pragma(\"unroll 1\") while (rows.advance()) {\nconst Team current = team;\nteam = rows.next(p);\n");
    for (int at = 0; at < count; at++)
        if (is_row_load(e, at)) emit_lookahead(e, at);
    text_printf(e->out, "{\nconst Team &team = current;\nKEPT_PLACE\n");
    emit_passes(e, passes, true);
    text_printf(e->out, "}\n}\n}\n\n");
}
