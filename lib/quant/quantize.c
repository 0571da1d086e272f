// Takes a network through the stages of quantization.
#include "base/json.h"
#include "lower/lower.h"
#include "quant/budget/recipe.h"
#include "quant/budget/trials.h"
#include "quant/network/family.h"

#include <math.h>
#include <string.h>

static const double default_budget = 0.08, default_int4_budget = 0.25;

typedef struct QuantizeJob {
    Quantizer q;
    const OnnxModel *source;
    const KeptSamples *kept;
    json_t *recipe; // to replay
    Quantized *result;
} QuantizeJob;

// A recipe is replayed as it stands unless a budget is given too. A metric takes the place of the default budget.
static void settle_options(QuantizeJob *task) {
    QuantOptions *options = &task->q.options;
    Error *err = task->q.g->err;
    if (options->settings.effort == UNSET && isinf(options->max_error) && !options->recipe && !options->criteria.metric)
        options->settings.effort = EFFORT_QUICK;
    if (options->recipe) {
        task->recipe = json_read_file(options->recipe, err);
        must(&task->q, task->recipe);
        must(&task->q, recipe_read_settings(task->recipe, options, err) || error_context(err, "%s", options->recipe));
    }
    settings_fill_defaults(&options->settings);
    if (!memchr(options->allowed, true, sizeof options->allowed)) options->allowed[PRECISION_INT8] = true;
    double budget = options->recipe || options->criteria.metric ? INFINITY
                    : options->allowed[PRECISION_INT4]          ? default_int4_budget
                                                                : default_budget;
    task->result->max_error = options->max_error < 0 ? budget : options->max_error;
    const Criteria *criteria = &options->criteria;
    task->result->max_loss = !criteria->metric        ? INFINITY
                             : criteria->max_loss < 0 ? metric_default_loss(metric_named(criteria->metric))
                                                      : criteria->max_loss;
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

static void open_judge(Quantizer *q, const OnnxModel *source) {
    if (q->options.unchecked || !(q->held.count + q->counted.count)) return;
    q->judge = judge_open(lower_model(source, NULL, q->g->err), &q->options.criteria, q->options.device, q->g->err);
    must(q, q->judge);
    q->trials = NEW(q->arena, Trials);
    trials_find_pieces(q);
}

// The shares are those of the program that plan-build makes for this device.
static void count_shares(Quantizer *q, Quantized *result) {
    CompileOptions options = {.allow_fallback = true};
    must(q, device_resolve(q->options.device, &options.sm, q->g->err));
    Graph *g = lower_model(q->trial, &q->options.shapes, q->g->err);
    const Program *program = g ? compile(g, &options, q->g->err) : NULL;
    if (program) result->cost = program_cost(program, program_sizes(&g->arena, program, NULL));
    if (g) graph_free(g);
    must(q, program);
}

static void find_largest_float(const Quantizer *q, const Choice *choices, Quantized *result) {
    double most = 0;
    LIST_EACH (layer, q->network->layers) {
        const Choice *choice = &choices[(*layer)->id];
        if (precision_is_quantized(choice->precision) || layer_multiply_adds(*layer) <= most) continue;
        if ((*layer)->role != ROLE_PRODUCT && result->largest_float) continue;
        most = (*layer)->role == ROLE_PRODUCT ? layer_multiply_adds(*layer) : 0;
        result->largest_float = (*layer)->name;
        result->why_float = choice->reason;
        result->was_raised = choice->is_raised;
    }
}

// Makes the choices say what the model holds.
static void account(Quantizer *q, Choice *choices) {
    Layers layers = q->network->layers;
    const Precision *precisions = placement_settle(q, choices);
    const char **why_not = NEW_ARRAY(q->arena, const char *, layers.count);
    const bool *half = pick_half(q, precisions, why_not);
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
    }
}

static void run_stages(Graph *g, void *context) {
    QuantizeJob *task = context;
    Quantizer *q = &task->q;
    settle_options(task);
    check_inputs(q);
    select_samples(q, task->kept, task->result);
    open_judge(q, task->source);
    prepare(q);
    Choice *choices = place_by_default(q);
    if (task->recipe)
        must(q, recipe_read_layers(task->recipe, q, choices, g->err) || error_context(g->err, "%s", q->options.recipe));
    if (quantizes_anything(q, choices)) survey(q);
    pick_device_for_fp8(q, choices);
    if (q->judge) group_samples(q, task->result);
    settle_padded_shifts(q, choices, fmin(task->result->max_error, default_budget));
    if (q->judge) {
        meet_budget(q, choices, task->result);
    } else {
        emit_model(q, placement_settle(q, choices));
    }
    find_largest_float(q, choices, task->result);
    account(q, choices);
    count_shares(q, task->result);
    task->result->recipe = recipe_make(q, choices);
}

bool quantize_network(const OnnxModel *source, Network *network, const Calibration *calibration,
                      const QuantOptions *options, Quantized *result, Error *err) {
    *result = (Quantized){0};
    QuantizeJob task = {
        {network, network->graph, network->arena, .options = *options, .statistics = calibration->statistics},
        source,
        &calibration->kept,
        .result = result};
    Quantizer *q = &task.q;
    q->settings = &q->options.settings;
    bool ok = graph_try(q->g, run_stages, &task, err);
    progress_end(options->progress);
    trials_unload(q);
    judge_close(q->judge);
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
