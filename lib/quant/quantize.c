// Takes a network through the stages of quantization.
#include "base/json.h"
#include "quant/budget/judge.h"
#include "quant/budget/recipe.h"
#include "quant/network/family.h"

#include <math.h>
#include <string.h>

static const double default_budget = 0.08, default_int4_budget = 0.25;
static const double check_work[] = {[EFFORT_THOROUGH] = 1e12, [EFFORT_QUICK] = 5e10}; // operations for each trial

typedef struct Task {
    Quantizer q;
    json_t *recipe; // to replay
    Quantized *result;
} Task;

// A recipe is replayed as it stands unless a budget is given too.
static void settle_options(Task *task) {
    QuantOptions *options = &task->q.options;
    Error *err = task->q.g->err;
    if (options->settings.effort == UNSET && isinf(options->max_error) && !options->recipe)
        options->settings.effort = EFFORT_QUICK;
    if (options->recipe) {
        task->recipe = json_read_file(options->recipe, err);
        must(&task->q, task->recipe);
        must(&task->q, recipe_read_settings(task->recipe, options, err) || error_context(err, "%s", options->recipe));
    }
    settings_fill_defaults(&options->settings);
    if (!memchr(options->allowed, true, sizeof options->allowed)) options->allowed[PRECISION_INT8] = true;
    double budget = options->recipe                    ? INFINITY
                    : options->allowed[PRECISION_INT4] ? default_int4_budget
                                                       : default_budget;
    task->result->max_error = options->max_error < 0 ? budget : options->max_error;
}

static void check_inputs(Quantizer *q) {
    Error *err = q->g->err;
    if (network_is_quantized(q->network)) {
        error_set(err, "the model is quantized already");
        must(q, error_hint(err, "give it to plan-build as it is, or start from its float original"));
    }
    if (!q->statistics && (q->options.allowed[PRECISION_INT8] || q->options.allowed[PRECISION_FP8])) {
        error_set(err, "8-bit activations need statistics, and none were given");
        must(q, error_hint(err, "onnx-calib MODEL --data SAMPLES | onnx-qdq, or onnx-qdq MODEL --calib FILE"));
    }
}

static void prepare(Quantizer *q) {
    Network *network = q->network;
    for (int precision = 0; precision < QUANTIZED_PRECISIONS; precision++) {
        q->codings[precision] = NEW_ARRAY(q->arena, Coding *, network->activations.count);
        q->rounded[precision] = NEW_ARRAY(q->arena, Rounded *, network->layers.count);
    }
    q->moments = NEW_ARRAY(q->arena, struct Moments *, network->layers.count);
    q->families = find_families(q->arena, network);
    q->weights = onnx_copy(network->model);
    onnx_set_scratch_folder(q->weights, q->options.scratch_folder);
    profile_activations(q);
}

// A model is often quantized on another card than it will run on.
static void pick_device_for_fp8(Quantizer *q, const Choice *choices) {
    bool uses_fp8 = q->options.allowed[PRECISION_FP8];
    for (int id = 0; id < q->network->layers.count; id++) uses_fp8 |= choices[id].precision == PRECISION_FP8;
    int sm;
    must(q, device_resolve(q->options.device, &sm, q->g->err));
    if (uses_fp8 && sm < OLDEST_FP8_SM) *q->options.device = DEVICE_CPU;
}

static bool quantizes_anything(const Quantizer *q, const Choice *choices) {
    for (int id = 0; id < q->network->layers.count; id++)
        if (precision_is_quantized(choices[id].precision)) return true;
    return false;
}

static void open_judge(Quantizer *q, Quantized *result) {
    KeptSamples samples = q->held.count ? q->held : q->counted;
    if (!samples.count || q->options.unchecked) return;
    samples.count = (int)fmax(1, fmin(samples.count, check_work[q->settings->effort] / network_work(q->network)));
    judge_open(q, samples);
    result->checked_samples = q->judge ? samples.count : 0;
    result->checked_on_counted = !q->held.count;
}

// Makes the choices say what the model holds, and sums the shares.
static void account(Quantizer *q, Choice *choices, Quantized *result) {
    Layers layers = q->network->layers;
    const Precision *precisions = placement_settle(q, choices);
    const char **why_not = NEW_ARRAY(q->arena, const char *, layers.count);
    const bool *half = pick_half(q, precisions, why_not);
    double total = network_multiply_adds(q->network);
    for (int id = 0; id < layers.count; id++) {
        const Layer *layer = layers.items[id];
        Precision actual = precisions[id];
        if (layer->role == ROLE_READER && actual != choices[id].precision)
            choices[id] = (Choice){.precision = actual, .reason = "the product before it is not INT8"};
        if (actual == PRECISION_FP16 && !half[id] && layer->traits & TRAIT_PRODUCT) {
            const Wire *x = layer->inputs.items[0];
            actual = wire_is_float(x) && x->value->type == TYPE_F16 ? PRECISION_FP16 : PRECISION_FP32;
            choices[id].precision = actual;
            if (why_not[id]) choices[id].reason = why_not[id];
        }
        if (total > 0) result->share[actual] += layer_multiply_adds(layer) / total;
    }
}

static void run_stages(Graph *g, void *context) {
    Task *task = context;
    Quantizer *q = &task->q;
    settle_options(task);
    check_inputs(q);
    prepare(q);
    Choice *choices = place_by_default(q);
    if (task->recipe)
        must(q, recipe_read_layers(task->recipe, q, choices, g->err) || error_context(g->err, "%s", q->options.recipe));
    if (quantizes_anything(q, choices)) survey(q);
    pick_device_for_fp8(q, choices);
    open_judge(q, task->result);
    if (q->judge)
        meet_budget(q, choices, task->result);
    else
        emit_model(q, placement_settle(q, choices));
    account(q, choices, task->result);
    task->result->recipe = recipe_make(q, choices);
}

// The sample of middling size stands for them all where work and multiply-adds are counted.
static void expect_typical_sample(Network *network, const KeptSamples *kept) {
    if (!network->inputs.count) return;
    LIST_EACH (sample, *kept) {
        int smaller = 0, larger = 0;
        LIST_EACH (other, *kept) {
            smaller += tensor_count(other->tensors) < tensor_count(sample->tensors);
            larger += tensor_count(other->tensors) > tensor_count(sample->tensors);
        }
        if (2 * MAX(smaller, larger) > kept->count) continue;
        network_expect(network, sample->tensors);
        return;
    }
}

bool quantize_network(Network *network, const Calibration *calibration, const QuantOptions *options, Quantized *result,
                      Error *err) {
    *result = (Quantized){0};
    Task task = {{network, network->graph, network->arena, .options = *options, .statistics = calibration->statistics},
                 .result = result};
    Quantizer *q = &task.q;
    q->settings = &q->options.settings;
    q->counted = kept_select(q->arena, &calibration->kept, true);
    q->held = kept_select(q->arena, &calibration->kept, false);
    expect_typical_sample(network, &calibration->kept);
    bool ok = graph_try(q->g, run_stages, &task, err);
    progress_end(options->progress);
    judge_unload_trial(q);
    arena_free(&q->scratch);
    json_decref(task.recipe);
    result->model = q->trial;
    result->weights = q->weights;
    return ok;
}

void quantized_free(Quantized *result) {
    json_decref(result->recipe);
    onnx_close(result->model);
    onnx_close(result->weights);
    *result = (Quantized){0};
}
