// An ONNX file, as far as a compiled program and, if that is small, a run; and the upgrade that quantizing starts with.
#include "../fuzz.h"
#include "builder/build.h"
#include "data/samples.h"
#include "lower/lower.h"
#include "onnx/describe.h"
#include "onnx/edit.h"
#include "program/cost.h"
#include "program/inputs.h"

enum { SMALL = 1 << 18 };

static bool is_no_loop(void *node, void *context) {
    (void)context;
    return !onnx_is(node, "Loop");
}

static bool is_small(Arena *arena, const Program *program) {
    LIST_EACH (kernel, program->kernels) {
        double points = 1;
        for (int axis = 0; axis < kernel->space.rank; axis++) points *= (double)dim_typical(kernel->space.dims[axis]);
        if (points > SMALL) return false;
    }
    ProgramCost cost = program_cost(program, program_sizes(arena, program, NULL));
    return cost.multiply_adds < SMALL && cost.weight_bytes < SMALL && cost.activation_bytes < SMALL &&
           cost.port_bytes < SMALL;
}

static void run(Graph *graph, Error *err) {
    Engine *engine = build_engine(graph, DEVICE_CPU, &(BuildOptions){.compile.allow_fallback = true}, err);
    Context *context = engine ? context_open(engine, err) : NULL;
    if (context) {
        InputSpecs specs = program_input_specs(&graph->arena, engine_program(engine));
        const Tensor *inputs = samples_random(&graph->arena, &specs, NULL, 0, err);
        if (inputs) context_run(context, inputs, NEW_ARRAY(&graph->arena, Tensor, graph->output_names.count), err);
    }
    context_close(context);
    engine_close(engine);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    Error err;
    OnnxModel *model = onnx_parse(data, bytes, &err);
    if (!model) return 0;
    model->path = "fuzz";
    describe_model(&(Text){.arena = &model->arena}, model);
    Graph *graph = lower_model(model, NULL, &err);
    if (graph) {
        const Program *program = compile(graph, &(CompileOptions){.allow_fallback = true}, &err);
        if (program && is_small(&graph->arena, program) &&
            onnx_visit(model->proto, &onnx__node_proto__descriptor, is_no_loop, NULL))
            run(graph, &err);
        graph_free(graph);
    }
    if (onnx_upgrade(model, 21, &err)) onnx_hash(model, &model->arena);
    onnx_close(model);
    return 0;
}

// Most changes to the bytes only break the encoding, so two in three are made to the decoded model.

size_t LLVMFuzzerMutate(uint8_t *data, size_t bytes, size_t capacity) __attribute__((weak));

typedef struct Pick {
    unsigned *seed, seen;
    void *message;
} Pick;

static bool offer(void *message, void *context) {
    Pick *pick = context;
    if (rand_r(pick->seed) % ++pick->seen == 0) pick->message = message;
    return true;
}

static void *any(const OnnxModel *model, const ProtobufCMessageDescriptor *kind, unsigned *seed) {
    Pick pick = {.seed = seed};
    onnx_visit(model->proto, kind, offer, &pick);
    return pick.message;
}

static int64_t awkward_number(unsigned *seed) {
    static const int64_t edges[] = {INT64_MIN, INT64_MAX, INT64_MAX / 2, INT32_MIN,
                                    INT32_MAX, 1LL << 32, 1LL << 40,     65536};
    return rand_r(seed) % 3 ? rand_r(seed) % 11 - 3 : edges[rand_r(seed) % COUNT_OF(edges)];
}

static void change_attribute(OnnxModel *model, unsigned *seed) {
    OnnxAttribute *attribute = any(model, &onnx__attribute_proto__descriptor, seed);
    if (!attribute) return;
    attribute->i = awkward_number(seed);
    attribute->f = 1.0F / (float)awkward_number(seed);
    if (attribute->n_ints) attribute->ints[rand_r(seed) % attribute->n_ints] = awkward_number(seed);
    if (attribute->n_ints && rand_r(seed) % 8 == 0) attribute->n_ints--;
}

static void change_weight(OnnxModel *model, unsigned *seed) {
    OnnxTensor *tensor = any(model, &onnx__tensor_proto__descriptor, seed);
    size_t width = tensor ? dtype_bytes(tensor->data_type) : 0;
    if (!width || !tensor->raw_data.len) return;
    Number number = {.integer = awkward_number(seed)};
    if (dtype_is_float(tensor->data_type)) number.real = (double)number.integer / (double)awkward_number(seed);
    number_store(tensor->data_type, tensor->raw_data.data, rand_r(seed) % (tensor->raw_data.len / width), number);
    if (rand_r(seed) % 4) return;
    tensor->dims =
        arena_copy(&model->arena, &(int64_t){rand_r(seed) % (tensor->raw_data.len / width + 1)}, sizeof(int64_t));
    tensor->n_dims = 1;
    tensor->raw_data.len = tensor->dims[0] * width;
}

static void change_port(OnnxModel *model, unsigned *seed) {
    Onnx__TypeProto__Tensor *type = any(model, &onnx__type_proto__tensor__descriptor, seed);
    if (type && rand_r(seed) % 4 == 0) type->elem_type = rand_r(seed) % TYPE_COUNT;
    if (!type || !type->shape || !type->shape->n_dim) return;
    OnnxDimension *size = type->shape->dim[rand_r(seed) % type->shape->n_dim];
    size->dim_value = awkward_number(seed);
    size->has_dim_value = true;
    if (rand_r(seed) % 6 == 0) type->shape->n_dim--;
    if (rand_r(seed) % 6 == 0) ONNX_APPEND(model, type->shape, dim, size);
}

static void change_wiring(OnnxModel *model, unsigned *seed) {
    OnnxNode *node = any(model, &onnx__node_proto__descriptor, seed),
             *other = any(model, &onnx__node_proto__descriptor, seed);
    if (!node || !other->n_input) return;
    onnx_set_input(model, node, rand_r(seed) % (node->n_input + 1),
                   rand_r(seed) % 4 ? other->input[rand_r(seed) % other->n_input] : "");
    if (rand_r(seed) % 4 == 0) model->proto->opset_import[0]->version = rand_r(seed) % (LOWER_NEWEST_OPSET + 2);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t capacity, unsigned seed) {
    static void (*const changes[])(OnnxModel *, unsigned *) = {change_attribute, change_weight, change_port,
                                                               change_wiring};
    OnnxModel *model = rand_r(&seed) % 3 ? onnx_parse(data, bytes, &(Error){0}) : NULL;
    if (!model) return LLVMFuzzerMutate(data, bytes, capacity);
    changes[rand_r(&seed) % COUNT_OF(changes)](model, &seed);
    size_t changed = onnx__model_proto__get_packed_size(model->proto);
    uint8_t *packed = arena_alloc(&model->arena, changed);
    onnx__model_proto__pack(model->proto, packed);
    if (changed <= capacity) memcpy(data, packed, bytes = changed);
    onnx_close(model);
    return bytes;
}
