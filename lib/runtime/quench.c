// The public runtime, over plans, engines and contexts. Its structs have the same layout as theirs.
#include "runtime/quench.h"

#include "base/attempt.h"
#include "runtime/engine.h"

#include <string.h>

_Static_assert(sizeof(QuenchError) == offsetof(Error, misused) && sizeof(QuenchTensor) == sizeof(Tensor),
               "the layouts agree");
_Static_assert((int)QUENCH_CPU == (int)DEVICE_CPU && (int)QUENCH_ANY_DEVICE == (int)DEVICE_ANY, "the numbers agree");

struct QuenchPlan {
    Plan *plan; // whose arena holds the rest
    Engine *engine;
    int required; // of the inputs
    QuenchPort *inputs, *outputs, *states;
};

// Hands a failure to the caller.
static bool outcome(bool done, const Error *err, QuenchError *error) {
    if (!done && error) memcpy(error, err, sizeof *error);
    return done;
}

static Tensor inner_tensor(const QuenchTensor *tensor) {
    Tensor inner;
    memcpy(&inner, tensor, sizeof inner);
    return inner;
}

static Place place_of(QuenchMemory memory) { return memory == QUENCH_DEVICE ? ON_DEVICE : ON_HOST; }

const char *quench_type_name(int type) { return dtype_name(type); }

size_t quench_tensor_bytes(const QuenchTensor *tensor) {
    Tensor inner = inner_tensor(tensor);
    return tensor_bytes(&inner);
}

static QuenchPort *list_ports(Arena *arena, const Port *ports, int count) {
    QuenchPort *list = NEW_ARRAY(arena, QuenchPort, count);
    for (int i = 0; i < count; i++) {
        const Shape *shape = &ports[i].shape;
        list[i] = (QuenchPort){ports[i].name, ports[i].type, shape->rank, {0}};
        for (int axis = 0; axis < shape->rank; axis++)
            list[i].dims[axis] = dim_is_constant(shape->dims[axis]) ? shape->dims[axis]->value : -1;
    }
    return list;
}

typedef struct Loader {
    Plan *plan;
    int device;
    Engine *engine;
    QuenchPlan *loaded;
} Loader;

static bool load(void *context, Error *err) {
    Loader *loader = context;
    Arena *arena = &loader->plan->arena;
    loader->engine = plan_open(loader->plan, loader->device, err);
    if (!loader->engine || !engine_leave_file(loader->engine, loader->plan, err)) return false;
    const Program *program = engine_program(loader->engine);
    loader->loaded = NEW(arena, QuenchPlan);
    *loader->loaded = (QuenchPlan){.plan = loader->plan, .engine = loader->engine};
    loader->loaded->inputs = list_ports(arena, program->inputs.items, program->inputs.count);
    LIST_EACH (input, program->inputs) loader->loaded->required += !input->fallback;
    loader->loaded->outputs = list_ports(arena, program->outputs.items, program->outputs.count);
    loader->loaded->states = NEW_ARRAY(arena, QuenchPort, program->states.count);
    for (int i = 0; i < program->states.count; i++)
        loader->loaded->states[i] = *list_ports(arena, &program->states.items[i].before, 1);
    return true;
}

QuenchPlan *quench_plan_load(const char *path, int device, QuenchError *error) {
    Error err;
    Loader loader = {.plan = plan_load_copy(path, &err), .device = device};
    bool done = loader.plan && (attempt(&loader.plan->arena, load, &loader, &err) || error_context(&err, "%s", path));
    if (outcome(done, &err, error)) return loader.loaded;
    engine_close(loader.engine);
    plan_free(loader.plan);
    return NULL;
}

void quench_plan_free(QuenchPlan *plan) {
    if (!plan) return;
    engine_close(plan->engine);
    plan_free(plan->plan);
}

int quench_plan_device(const QuenchPlan *plan) { return engine_device(plan->engine); }

const QuenchPort *quench_plan_input(const QuenchPlan *plan, int index) {
    return index >= 0 && index < plan->required ? &plan->inputs[index] : NULL;
}

const QuenchPort *quench_plan_optional_input(const QuenchPlan *plan, int index) {
    int count = engine_program(plan->engine)->inputs.count - plan->required;
    return index >= 0 && index < count ? &plan->inputs[plan->required + index] : NULL;
}

const QuenchPort *quench_plan_output(const QuenchPlan *plan, int index) {
    return index >= 0 && index < engine_program(plan->engine)->outputs.count ? &plan->outputs[index] : NULL;
}

int quench_plan_batch(const QuenchPlan *plan) {
    const Program *program = engine_program(plan->engine);
    int64_t most = plan->required ? INT32_MAX : 0;
    for (const Port *input = program->inputs.items; input < program->inputs.items + plan->required; input++) {
        if (!input->by_rows || !input->shape.rank || dim_is_constant(input->shape.dims[0])) return 0;
        most = MIN(most, input->shape.dims[0]->high);
    }
    return (int)most;
}

QuenchContext *quench_context_new(const QuenchPlan *plan, QuenchError *error) {
    Error err;
    Context *context = context_open(plan->engine, &err);
    if (outcome(context != NULL, &err, error) && quench_plan_device(plan) != QUENCH_CPU)
        context_reserve_largest(context);
    return (QuenchContext *)context;
}

void quench_context_free(QuenchContext *context) { context_close((Context *)context); }

bool quench_set_input(QuenchContext *context, int index, const QuenchTensor *tensor, QuenchMemory memory,
                      QuenchError *error) {
    Error err;
    Tensor inner = tensor ? inner_tensor(tensor) : (Tensor){0};
    return outcome(context_set_input((Context *)context, index, tensor ? &inner : NULL, place_of(memory), &err), &err,
                   error);
}

bool quench_output_shape(QuenchContext *context, int index, QuenchTensor *tensor, QuenchError *error) {
    Error err;
    Tensor inner;
    bool done = context_output_shape((Context *)context, index, &inner, &err);
    if (done) memcpy(tensor, &inner, sizeof inner);
    return outcome(done, &err, error);
}

bool quench_set_output(QuenchContext *context, int index, void *data, size_t bytes, QuenchMemory memory,
                       QuenchError *error) {
    Error err;
    return outcome(context_set_output((Context *)context, index, data, bytes, place_of(memory), &err), &err, error);
}

bool quench_enqueue(QuenchContext *context, void *stream, QuenchError *error) {
    Error err;
    return outcome(context_enqueue((Context *)context, stream, &err), &err, error);
}

bool quench_wait(QuenchContext *context, QuenchError *error) {
    Error err;
    return outcome(context_wait((Context *)context, &err), &err, error);
}

bool quench_run(QuenchContext *context, QuenchError *error) {
    return quench_enqueue(context, NULL, error) && quench_wait(context, error);
}

bool quench_get_output(QuenchContext *context, int index, QuenchMemory memory, QuenchTensor *tensor,
                       QuenchError *error) {
    Error err;
    Tensor inner;
    bool done = context_output((Context *)context, index, place_of(memory), &inner, &err);
    if (done) memcpy(tensor, &inner, sizeof inner);
    return outcome(done, &err, error);
}

bool quench_copy_output(QuenchContext *context, int index, void *data, size_t bytes, QuenchMemory memory,
                        QuenchError *error) {
    Error err;
    return outcome(context_copy_output((Context *)context, index, data, bytes, place_of(memory), &err), &err, error);
}

const QuenchPort *quench_plan_state(const QuenchPlan *plan, int index) {
    return index >= 0 && index < engine_program(plan->engine)->states.count ? &plan->states[index] : NULL;
}

bool quench_state_reset(QuenchContext *context, int row, QuenchError *error) {
    Error err;
    return outcome(context_state_reset((Context *)context, row, &err), &err, error);
}

int64_t quench_state_length(const QuenchContext *context, int row) {
    return context_state_length((const Context *)context, row);
}

bool quench_state_cut(QuenchContext *context, int row, int64_t length, QuenchError *error) {
    Error err;
    return outcome(context_state_cut((Context *)context, row, length, &err), &err, error);
}

bool quench_state_read(QuenchContext *context, int index, int row, QuenchTensor *tensor, QuenchError *error) {
    Error err;
    Tensor inner;
    bool done = context_state_read((Context *)context, index, row, &inner, &err);
    if (done) memcpy(tensor, &inner, sizeof inner);
    return outcome(done, &err, error);
}

bool quench_state_write(QuenchContext *context, int index, const QuenchTensor *tensor, QuenchError *error) {
    Error err;
    Tensor inner = inner_tensor(tensor);
    return outcome(context_state_write((Context *)context, index, &inner, &err), &err, error);
}
