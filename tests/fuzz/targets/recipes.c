// A recipe, replayed on a model of two products with statistics of noise.
#include "../fuzz.h"
#include "onnx/edit.h"
#include "quant/quantize.h"
#include "runtime/device.h"

enum { WIDTH = 32 };

static OnnxModel *two_products(Error *err) {
    static const char empty[] = "\x3a\x00\x42\x02\x10\x15"; // a graph with nothing in it, at opset 21
    static float numbers[WIDTH * WIDTH];
    for (int i = 0; i < COUNT_OF(numbers); i++) numbers[i] = (float)(i % 7 - 3) / WIDTH;
    OnnxModel *model = onnx_parse(empty, sizeof empty - 1, err);
    OnnxGraph *graph = model->graph;
    const int64_t dims[] = {2, WIDTH};
    const char *last = "x";
    ONNX_APPEND(model, graph, input, onnx_value_info(model, last, TYPE_F32, dims, 2));
    for (int i = 0; i < 2; i++) {
        const char *weight =
            onnx_add_initializer(model, graph, "w", &(Tensor){TYPE_F32, 2, {WIDTH, WIDTH}, numbers}, err);
        OnnxNode *node = onnx_add_node(model, graph, "MatMul", NAMES(last, weight), "y");
        node->name = i ? "MatMul_narrow0" : "MatMul_wide0";
        last = node->output[0];
    }
    ONNX_APPEND(model, graph, output, onnx_value_info(model, last, TYPE_F32, dims, 2));
    return model;
}

static void replay(Arena *arena, Network *network, const char *recipe, Error *err) {
    Calibration calibration = {.statistics = statistics_new(arena)};
    Output *kept = output_open(arena, "/dev/null", err);
    if (!calibrate(network, &(CalibrateOptions){.random = 1, .device = &(int){DEVICE_CPU}}, calibration.statistics,
                   kept, &(Census){0}, err))
        abort();
    output_discard(kept);
    QuantOptions options = {.settings = UNSET_SETTINGS,
                            .max_error = -1,
                            .recipe = recipe,
                            .scratch_folder = ".",
                            .device = &(int){DEVICE_CPU}};
    Quantized result;
    quantize_network(network->model, network, &calibration, &options, &result, err);
    quantized_free(&result);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    json_t *json = json_loadb((const char *)data, bytes, 0, NULL);
    if (!json) return 0;
    json_decref(json);
    Arena arena = {0};
    Error err;
    const char *path = as_file(&arena, data, bytes, ".json");
    OnnxModel *model = two_products(&err);
    Network *network = network_open(model, &err);
    replay(&arena, network, path, &err);
    network_close(network);
    onnx_close(model);
    unlink(path);
    arena_free(&arena);
    return 0;
}
