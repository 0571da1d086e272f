// Lists a plan's ports, memory and kernels.
#include "measure/listing.h"
#include "base/json.h"
#include "base/words.h"
#include "measure/cubin.h"
#include "program/cost.h"
#include "program/inputs.h"
#include "runtime/cuda/call.h"
#include "runtime/device.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LISTED_NODES = 3 };

static const char *sizes_text(Arena *arena, const Shape *shape, const int64_t *sizes) {
    int64_t dims[MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++) dims[axis] = sizes[shape->dims[axis]->id];
    return dims_text(arena, shape->rank, dims);
}

// Of a kernel with no product, the type that it stores.
static const char *stored_type(const Kernel *kernel) {
    DType type = kernel->result.type;
    LIST_EACH (instruction, kernel->body)
        if (instruction->kind == DO_STORE) type = instruction->type;
    return type == TYPE_F32 ? "fp32" : type == TYPE_F16 ? "fp16" : dtype_name(type) ? dtype_name(type) : "";
}

static double multiply_add_rate(const Target *limits, const char *precision) {
    if (!strcmp(precision, "int8") || !strcmp(precision, "fp8")) return 2 * limits->tensor_rate;
    bool is_tensor = !strcmp(precision, "fp16") || !strcmp(precision, "bf16") || !strcmp(precision, "int4");
    return is_tensor ? limits->tensor_rate : limits->scalar_rate;
}

// The kernels from `first` that one launch runs.
typedef struct ListedLaunch {
    int first, count;
    const Variant *variant; // on a GPU
    KernelCost cost;
    double seconds;
} ListedLaunch;

// What passes between the kernels of one launch stays on the chip, and so is not among its arguments.
static double launch_bytes(const Program *program, const ListedLaunch *group, const int64_t *sizes) {
    Arena arena = {0};
    bool *counted = NEW_ARRAY(&arena, bool, program->buffers.count);
    double named = 0, on_chip = 0;
    LIST_EACH (launch, group->variant->launches) {
        LIST_EACH (argument, launch->arguments) {
            if (!argument_names_buffer(argument) || counted[argument->buffer]) continue;
            counted[argument->buffer] = true;
            named += sizes[program->buffers.items[argument->buffer].bytes->id];
        }
    }
    for (int i = group->first; i < group->first + group->count; i++) {
        const Kernel *kernel = &program->kernels.items[i];
        LIST_EACH (instruction, kernel->body)
            if (instruction->kind == DO_STORE && !counted[instruction->buffer])
                on_chip += 2 * instruction_bytes(program, kernel, instruction, sizes);
    }
    arena_free(&arena);
    return group->cost.bytes > on_chip ? fmin(group->cost.bytes - on_chip, named) : named;
}

static ListedLaunch find_group(const Program *program, int first, const int64_t *sizes, const double *seconds) {
    const KernelCode *code = program->kernels.items[first].code;
    const Variant *variant = code ? variant_for(code, sizes) : NULL;
    ListedLaunch group = {.first = first, .count = variant ? variant->span : 1, .variant = variant};
    for (int i = first; i < first + group.count; i++) {
        KernelCost cost = kernel_cost(program, &program->kernels.items[i], sizes);
        if (!group.cost.precision) group.cost.precision = cost.precision;
        group.cost.multiply_adds += cost.multiply_adds;
        group.cost.bytes += cost.bytes;
        group.seconds += seconds ? seconds[i] : 0;
    }
    if (group.count > 1) group.cost.bytes = launch_bytes(program, &group, sizes);
    return group;
}

// A kernel gets the name of each node whose arithmetic it does.
static bool only_moves(const Kernel *kernel) { return kernel->op == OP_POINTWISE && !kernel->origins.count; }

// A launch goes by its first product, if it has one.
static const Kernel *chief_kernel(const Program *program, const ListedLaunch *group) {
    const Kernel *kernels = &program->kernels.items[group->first];
    for (int i = 0; i < group->count; i++)
        if (op_is_product(kernels[i].op)) return &kernels[i];
    return kernels;
}

// The depthwise tactic and bundles do too, but for work that is too thin or too small to gain by them.
static bool leaves_tensor_cores_idle(const ListedLaunch *group) {
    static const char *const tactics[] = {"tiled", "direct", "warp-attention"};
    for (int i = 0; i < COUNT_OF(tactics); i++)
        if (!strncmp(group->variant->name, tactics[i], strlen(tactics[i]))) return true;
    return false;
}

// What may make a launch slow, and shows without running it.
static void add_suspicions(json_t *row, const Program *program, const ListedLaunch *group) {
    bool moves = true;
    int64_t stack = 0;
    for (int i = 0; i < group->count; i++) moves &= only_moves(&program->kernels.items[group->first + i]);
    LIST_EACH (launch, group->variant->launches)
        stack = MAX(stack, cubin_stack_bytes(&program->code->modules.items[launch->module]));
    if (moves) json_object_set_new(row, "only_moves", json_true());
    if (leaves_tensor_cores_idle(group)) json_object_set_new(row, "ordinary_cores", json_true());
    if (stack) json_object_set_new(row, "stack_bytes", json_integer(stack));
}

static json_t *describe_group(const Program *program, const ListedLaunch *group, const int64_t *sizes) {
    Arena arena = {0};
    const Kernel *kernel = chief_kernel(program, group);
    json_t *nodes = json_array();
    for (int i = 0; i < group->count; i++)
        LIST_EACH (origin, program->kernels.items[group->first + i].origins)
            json_array_append_new(nodes, json_text(*origin));
    const Shape *shape = kernel->body.count ? &kernel->space : &kernel->result.shape;
    json_t *row =
        json_pack("{si so ss ss ss so so so}", "kernel", group->first, "name", json_text(kernel_origin(kernel)), "kind",
                  op_name(kernel->op), "precision", group->cost.precision ? group->cost.precision : stored_type(kernel),
                  "shape", sizes_text(&arena, shape, sizes), "multiply_adds", json_figure(group->cost.multiply_adds),
                  "bytes", json_figure(group->cost.bytes), "nodes", nodes);
    if (group->variant) record_set_text(row, "tactic", group->variant->name);
    if (group->variant) add_suspicions(row, program, group);
    record_set_text(row, "note", kernel->note);
    arena_free(&arena);
    return row;
}

static void add_limits(json_t *row, const ListedLaunch *group, const Target *limits) {
    double microseconds = group->seconds * 1e6;
    double compute =
        group->cost.precision ? group->cost.multiply_adds / multiply_add_rate(limits, group->cost.precision) : 0;
    json_object_set_new(row, "compute_share", json_figure(compute / microseconds));
    json_object_set_new(row, "memory_share", json_figure(group->cost.bytes / limits->memory_rate / microseconds));
}

json_t *kernels_describe(const Program *program, const int64_t *sizes, const double *seconds, const Target *limits) {
    json_t *rows = json_array();
    for (int first = 0; first < program->kernels.count;) {
        ListedLaunch group = find_group(program, first, sizes, seconds);
        first += group.count;
        if (group.variant && !group.variant->launches.count) continue;
        json_t *row = describe_group(program, &group, sizes);
        if (seconds) json_object_set_new(row, "ms", json_figure(group.seconds * 1e3));
        if (seconds && limits) add_limits(row, &group, limits);
        json_array_append_new(rows, row);
    }
    return rows;
}

static void add_nodes(Text *text, const json_t *row) {
    const json_t *nodes = json_object_get(row, "nodes");
    size_t count = json_array_size(nodes);
    for (size_t i = 0; i < MIN(count, LISTED_NODES); i++)
        text_printf(text, "%s%s", i ? ", " : "  ", json_string_value(json_array_get(nodes, i)));
    if (count > LISTED_NODES) text_printf(text, " and %zu more", count - LISTED_NODES);
    if (record_text(row, "tactic")) text_printf(text, "  [%s]", record_text(row, "tactic"));
    if (record_text(row, "note")) text_printf(text, "  (%s)", record_text(row, "note"));
}

void kernels_table(Text *text, const json_t *kernels) {
    const json_t *row, *first = json_array_get(kernels, 0);
    bool is_timed = json_object_get(first, "ms"), has_limits = json_object_get(first, "memory_share");
    double total = 0;
    size_t i;
    json_array_foreach (kernels, i, row) total += record_number(row, "ms");
    text_printf(text, "%6s%s%s  %-9s  %-9s  %-18s  nodes", "kernel", is_timed ? "         ms   time" : "",
                has_limits ? "  compute  memory" : "", "kind", "precision", "result");
    json_array_foreach (kernels, i, row) {
        text_printf(text, "\n%6.0f", record_number(row, "kernel"));
        if (is_timed)
            text_printf(text, " %10.4f %5.1f%%", record_number(row, "ms"),
                        total ? 100 * record_number(row, "ms") / total : 0);
        if (has_limits)
            text_printf(text, " %7.0f%% %6.0f%%", 100 * record_number(row, "compute_share"),
                        100 * record_number(row, "memory_share"));
        text_printf(text, "  %-9s  %-9s  %-18s", record_text(row, "kind"), record_text(row, "precision"),
                    record_text(row, "shape"));
        add_nodes(text, row);
    }
}

static json_t *describe_ports(const Port *ports, int count) {
    json_t *rows = json_array();
    for (const Port *port = ports; count--; port++) {
        json_t *shape = json_array();
        for (int axis = 0; axis < port->shape.rank; axis++) {
            Dim size = port->shape.dims[axis];
            json_array_append_new(shape, dim_is_constant(size) ? json_integer(size->value) : json_text(dim_text(size)));
        }
        json_array_append_new(rows, json_pack("{so ss so}", "name", json_text(port->name), "type",
                                              dtype_name(port->type), "shape", shape));
    }
    return rows;
}

static json_t *describe_free_sizes(Arena *arena, const Program *program) {
    json_t *sizes = json_object();
    InputSpecs inputs = program_input_specs(arena, program);
    LIST_EACH (input, inputs)
        for (const InputAxis *axis = input->axes; axis < input->axes + input->rank; axis++)
            if (axis->symbol)
                json_object_set_new(sizes, axis->symbol,
                                    json_pack("{sI sI so*}", "min", (json_int_t)axis->low, "opt",
                                              (json_int_t)axis->typical, "max",
                                              axis->high < INT32_MAX ? json_integer(axis->high) : NULL));
    return sizes;
}

static json_t *describe_states(const Program *program) {
    json_t *states = json_array();
    LIST_EACH (state, program->states) {
        json_t *one = describe_ports(&state->before, 1), *entry = json_array_get(one, 0);
        record_set_text(entry, "output", state->after.name);
        json_object_set_new(entry, "in_place", json_boolean(state->before.buffer == state->after.buffer));
        if (state->form.length_axis >= 0) json_object_set_new(entry, "capacity", json_integer(state->form.capacity));
        json_array_extend(states, one);
        json_decref(one);
    }
    return states;
}

static json_t *describe_program(const Program *program) {
    Arena arena = {0};
    const int64_t *sizes = program_sizes(&arena, program, NULL);
    ProgramCost cost = program_cost(program, sizes);
    json_t *share = json_object();
    for (int i = 0; i < cost.share_count; i++)
        json_object_set_new(share, cost.shares[i].precision, json_figure(cost.shares[i].fraction));
    json_t *description = json_pack(
        "{ss so so so so so s{sI sI sI} so}", "target", target_text(&arena, program->sm), "inputs",
        describe_ports(program->inputs.items, program->inputs.count), "outputs",
        describe_ports(program->outputs.items, program->outputs.count), "sizes", describe_free_sizes(&arena, program),
        "multiply_adds", json_figure(cost.multiply_adds), "share", share, "memory", "weights",
        (json_int_t)cost.weight_bytes, "activations", (json_int_t)cost.activation_bytes, "inputs_and_outputs",
        (json_int_t)cost.port_bytes, "kernels", kernels_describe(program, sizes, NULL, NULL));
    if (program->states.count) json_object_set_new(description, "states", describe_states(program));
    int driver = program->code ? program->code->driver_version : 0;
    if (driver)
        record_set_text(description, "oldest_driver",
                        arena_printf(&arena, "CUDA %d.%d", driver / 1000, driver % 1000 / 10));
    arena_free(&arena);
    return description;
}

json_t *plan_describe(const Plan *plan) {
    json_t *programs = json_array();
    LIST_EACH (program, plan->programs) json_array_append_new(programs, describe_program(*program));
    return json_pack("{sI so}", "bytes", (json_int_t)plan->mapping.bytes, "programs", programs);
}

static void add_ports(Text *text, const char *title, const json_t *ports) {
    const json_t *port, *size;
    size_t i, axis;
    json_array_foreach (ports, i, port) {
        text_printf(text, "  %-13s %s: %s [", title, record_text(port, "name"), record_text(port, "type"));
        json_array_foreach (json_object_get(port, "shape"), axis, size)
            text_printf(text, "%s%s", axis ? ", " : "",
                        json_is_string(size) ? json_string_value(size)
                                             : arena_printf(text->arena, "%.0f", json_number_value(size)));
        text_printf(text, "]\n");
    }
}

static void add_program(Text *text, const json_t *program) {
    Arena *arena = text->arena;
    const json_t *memory = json_object_get(program, "memory");
    const char *key, *driver = record_text(program, "oldest_driver");
    json_t *value;
    text_printf(text, "\ntarget %s%s%s\n", record_text(program, "target"), driver ? ", for a driver of at least " : "",
                driver ? driver : "");
    add_ports(text, "input", json_object_get(program, "inputs"));
    add_ports(text, "output", json_object_get(program, "outputs"));
    add_ports(text, "state", json_object_get(program, "states"));
    json_object_foreach (json_object_get(program, "sizes"), key, value)
        text_printf(
            text, "  %-13s %s: from %.0f%s, tuned and listed at %.0f\n", "size", key, record_number(value, "min"),
            json_object_get(value, "max") ? arena_printf(arena, " to %.0f", record_number(value, "max")) : " up",
            record_number(value, "opt"));
    text_printf(text, "  %-13s weights %s, activations %s, inputs and outputs %s\n", "memory",
                bytes_text(arena, (int64_t)record_number(memory, "weights")),
                bytes_text(arena, (int64_t)record_number(memory, "activations")),
                bytes_text(arena, (int64_t)record_number(memory, "inputs_and_outputs")));
    text_printf(text, "  %-13s %.4g million", "multiply-adds", record_number(program, "multiply_adds") / 1e6);
    json_object_foreach (json_object_get(program, "share"), key, value)
        text_printf(text, ", %.1f%% %s", 100 * json_number_value(value), key);
    text_printf(text, "\n\n");
    kernels_table(text, json_object_get(program, "kernels"));
    text_printf(text, "\n");
}

void plan_table(Text *text, const char *path, const json_t *description) {
    const json_t *program;
    size_t i;
    text_printf(text, "%s: %s\n", path, bytes_text(text->arena, (int64_t)record_number(description, "bytes")));
    json_array_foreach (json_object_get(description, "programs"), i, program) add_program(text, program);
}
