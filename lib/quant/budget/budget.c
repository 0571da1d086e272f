// The error budget. One build of the model, with a gate on each layer's quantization, gives the harm that each layer
// does alone. Squared errors add, so those harms predict any placement; the cheapest one that is predicted to fit is
// then measured, and the prediction corrected. The judge has the last word: while it objects, the aim is lowered.
#include "quant/budget/search.h"

#include <math.h>
#include <string.h>

enum { MOST_ROUNDS = 8, MOST_DESCENTS = 4, MOST_APPEALS = 6, MOST_NUDGES = 6, MOST_INQUIRIES = 2 };
// An input's element counts as this many multiply-adds. On an H200, INT8 saves as much time on one as on 200. Counted
// that way, YOLOX's placements take no longer down to this weight, which raises thin layers, such as depthwise ones,
// first, and leaves more of the arithmetic in 8 bits.
enum { MULTIPLY_ADDS_PER_ELEMENT = 12 };
static const double aim = 0.9;          // of the squared budget
static const double near_aim = 0.97;    // the same, for a step from a placement that fits, if that leaves one to take
static const double negligible = 0.005; // of the cost of raising every layer
static const double nudge_cost = 0.015; // of the same
static const double first_stride = 0.9; // the most of the way down to a cost that failed; after a miss, half
// What is left of the squared limit after an objection, at the least and at the most. The first objection is
// often slight, so the second figure is applied once more with each.
static const double hardest_cut = 0.25, gentlest_cut = 0.9;
// The cost of a layer's middle precision, as a share of that of FP16.
static const double middle_over_int4 = 0.35, middle_over_8_bits = 0.1;
static const double least_explained = 0.25; // of the squared error, by the ranking, or culprits are sought at once
static const double impatience = 1.3;       // by which each further round that finds no fit corrects more
// Samples that are in the statistics are never clipped, so they show about this many times too little error.
static const double counted_margin = 2;

static int worst_piece(const Search *search, const double *errors) {
    int worst = 0;
    for (int i = 1; i < search->pieces; i++)
        if (errors[i] > errors[worst]) worst = i;
    return worst;
}

// The same, or if that is of the joined samples, its like among the given ones.
static int worst_given_piece(const Search *search) {
    return worst_piece(search, search->errors) % search->q->trials->pieces.count;
}

static void emit_choices(Search *search) {
    emit_model(search->q, placement_settle(search->q, search->choices));
    for (int i = 0; i < search->climbers.count; i++) search->emitted[i] = search->climbers.items[i].rung;
    search->is_measured = false;
}

static void emit_if_moved(Search *search) {
    bool has_moved = false;
    for (int i = 0; i < search->climbers.count; i++) has_moved |= search->emitted[i] != search->climbers.items[i].rung;
    if (has_moved) emit_choices(search);
}

// Leaves the choices in q->trial, and returns their worst squared error.
static double measure(Search *search) {
    Quantizer *q = search->q;
    emit_if_moved(search);
    if (!search->is_measured && search->pieces) {
        trials_load(q);
        trials_measure(q, search->errors, search->fresh);
        trials_unload(q);
        for (int i = 0; i < search->pieces && !search->counts_lists; i++)
            if (q->trials->pieces.items[i % q->trials->pieces.count].is_list) search->errors[i] = 0;
    }
    search->is_measured = true;
    return search->pieces ? search->errors[worst_piece(search, search->errors)] : 0;
}

static Precision middle_precision(const Quantizer *q, const Layer *layer, Precision start) {
    for (int precision = (int)start + 1; precision < QUANTIZED_PRECISIONS; precision++)
        if (q->options.allowed[precision] && !precision_obstacle(q, layer, precision)) return precision;
    return PRECISION_FP16;
}

static void find_climbers(Search *search) {
    Quantizer *q = search->q;
    const Precision *precisions = placement_settle(q, search->choices);
    LIST_EACH (each, q->network->layers) {
        const Layer *layer = *each;
        Precision start = precisions[layer->id];
        if (!precision_is_quantized(start) || layer->role == ROLE_CARRIER || search->choices[layer->id].fixed) continue;
        double cost = 1 + layer_multiply_adds(layer);
        LIST_EACH (activation, layer->activations)
            cost += MULTIPLY_ADDS_PER_ELEMENT * wire_elements((*activation)->wire);
        Climber climber = {layer,
                           search->choices[layer->id],
                           {start, middle_precision(q, layer, start), PRECISION_FP16},
                           .cost = {0, cost * (start == PRECISION_INT4 ? middle_over_int4 : middle_over_8_bits), cost}};
        climber.harm[RUNG_FLOAT] = NEW_ARRAY(q->arena, double, search->pieces);
        LIST_PUSH(q->arena, search->climbers, climber);
    }
    search->emitted = NEW_ARRAY(q->arena, Rung, search->climbers.count);
}

// Writes the climbers' rungs into the choices.
static void apply(Search *search) {
    LIST_EACH (climber, search->climbers) {
        Choice *choice = &search->choices[climber->layer->id];
        *choice = climber->start;
        if (climber->rung == RUNG_DEFAULT) continue;
        choice->precision = climber->precisions[climber->rung];
        choice->is_raised = true;
        choice->reason = !climber->harm[RUNG_DEFAULT]
                             ? "raised to meet the error budget"
                             : arena_printf(search->q->arena,
                                            "raised to meet the error budget: in %s it alone gives an error of %.2g",
                                            precision_name(climber->start.precision), climber->alone);
    }
}

// `push` is how much further a piece that is still over the budget must be aimed at.
static void correct(Search *search, double push) {
    for (int i = 0; i < search->pieces; i++) {
        double ratio =
            search->harm[i] > 0 ? fmin(search->errors[i], WORST_HARM) / search->harm[i] : search->correction[i];
        search->correction[i] = search->errors[i] > search->limit ? fmax(ratio, search->correction[i]) * push : ratio;
    }
}

static void put_all(Search *search, Rung rung) {
    LIST_EACH (climber, search->climbers) climber->rung = rung;
    apply(search);
    if (search->q->trials->have_ranked) sum_harm(search);
}

static double whole_cost(const Search *search) {
    double cost = 0;
    LIST_EACH (climber, search->climbers) cost += climber->cost[RUNG_FLOAT];
    return cost;
}

// A search has a few inquiries, and stops them at the first that finds nothing.
static bool finds_culprit(Search *search) {
    if (search->inquiries == MOST_INQUIRIES) return false;
    bool is_found = expose_culprits(search, worst_given_piece(search));
    search->inquiries = is_found ? search->inquiries + 1 : MOST_INQUIRIES;
    return is_found;
}

// Returns whether it found a placement that does.
static bool climb_until_it_fits(Search *search) {
    double failing = search->objected;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        correct(search, round < 2 ? 1 : pow(impatience, round - 1));
        double error;
        do {
            plan_rungs(search, aim * search->limit, failing);
            apply(search);
            error = measure(search);
        } while (finds_culprit(search));
        if (error <= search->limit) return true;
        failing = search_cost(search);
    }
    return false;
}

// A placement that was measured, with what that gave.
typedef struct Measured {
    const Climber *climbers;
    const double *errors;
    const Estimate *fresh;
} Measured;

static Measured remember(const Search *search) {
    Arena *arena = search->q->arena;
    return (Measured){arena_copy(arena, search->climbers.items, sizeof(Climber) * (size_t)search->climbers.count),
                      arena_copy(arena, search->errors, sizeof(double) * (size_t)search->pieces),
                      arena_copy(arena, search->fresh, sizeof(Estimate) * (size_t)search->pieces)};
}

static void recall_rungs(Search *search, const Measured *measured) {
    memcpy(search->climbers.items, measured->climbers, sizeof(Climber) * (size_t)search->climbers.count);
    sum_harm(search);
}

// The same choices give the same model, so it is not run again.
static void return_to(Search *search, const Measured *measured) {
    recall_rungs(search, measured);
    apply(search);
    emit_if_moved(search);
    memcpy(search->errors, measured->errors, sizeof(double) * (size_t)search->pieces);
    memcpy(search->fresh, measured->fresh, sizeof(Estimate) * (size_t)search->pieces);
    search->is_measured = true;
}

// On few samples, two placements of one cost may measure far apart. One that differs by a few layers from a placement
// that fits shares most of its rounding, and so is predicted well. Each step is therefore down from the best so far.
static void use_slack(Search *search) {
    Measured best = remember(search);
    double least_saving = negligible * whole_cost(search), failing = search->objected, stride = first_stride;
    correct(search, 1);
    double cost = search_cost(search);
    for (int round = 0; round < MOST_DESCENTS; round++) {
        double least_cost = cost - stride * (cost - failing);
        descend(search, near_aim * search->limit, least_cost);
        if (cost - search_cost(search) <= least_saving) descend(search, search->limit, least_cost);
        if (cost - search_cost(search) <= least_saving) break;
        apply(search);
        if (measure(search) > search->limit) {
            failing = search_cost(search);
            stride = 0.5;
            recall_rungs(search, &best);
            continue;
        }
        cost = search_cost(search);
        best = remember(search);
        correct(search, 1);
    }
    return_to(search, &best);
}

// Leaves the cheapest placement that was measured to fit, or else every climber in float.
static void search_placements(Search *search) {
    if (climb_until_it_fits(search))
        use_slack(search);
    else
        put_all(search, RUNG_FLOAT);
}

// Names what stands in the way of 8 bits: the piece that is furthest over, and the layer that harms it most.
static void note_cause(Search *search) {
    const Trials *trials = search->q->trials;
    int piece = worst_piece(search, search->errors);
    const Climber *worst = search->climbers.items;
    LIST_EACH (climber, search->climbers)
        if (climber->harm[RUNG_DEFAULT][piece] > worst->harm[RUNG_DEFAULT][piece]) worst = climber;
    search->result->cause = (Cause){trials->pieces.items[piece % trials->pieces.count].wire->name, worst->layer->name,
                                    search->fresh[piece].value, piece >= trials->pieces.count};
}

// The default placement has to be the one that was measured last.
static void rank_once(Search *search) {
    if (search->q->trials->have_ranked) return;
    rank_climbers(search);
    search->q->trials->have_ranked = true;
    int piece = worst_given_piece(search);
    bool is_unexplained = search->harm[piece] < least_explained * search->errors[piece];
    if (is_unexplained && expose_culprits(search, piece)) sum_harm(search);
    note_cause(search);
}

static void raise_layers(Search *search) {
    if (!search->limit || !search->pieces) {
        put_all(search, RUNG_FLOAT);
    } else {
        rank_once(search);
        search_placements(search);
    }
    measure(search);
}

static bool can_climb(const Search *search) {
    LIST_EACH (climber, search->climbers)
        if (climber->rung != RUNG_FLOAT) return true;
    return false;
}

static double share_of(double figure, double limit) { return figure > 0 && isfinite(limit) ? figure / limit : 0; }

// How many times over its limit the judge finds the worst squared error, or loss.
static double excess(const Search *search, double budget) {
    double most = share_of(pow(search->rulings.extra.bound, 2), budget);
    for (int i = 0; i < search->q->trials->group_count; i++) {
        const Ruling *held = &search->rulings.held[i];
        most = fmax(most, share_of(pow(fmax(held->bound, search->rulings.fresh[i].error.value), 2), budget));
        most = fmax(most, share_of(held->loss_bound, search->result->max_loss));
    }
    return most;
}

// A list of a few rows may fail by chance, where some lie at a threshold. So a little more is raised before the aim is
// lowered. Returns whether that left a new placement that fits.
static bool nudge(Search *search, int *nudges) {
    if (!search->q->judge->has_lists || !(measure(search) > 0)) return false;
    rank_once(search);
    while (*nudges < MOST_NUDGES) {
        ++*nudges;
        correct(search, 1);
        if (!climb_further(search, nudge_cost * whole_cost(search))) break;
        apply(search);
        if (measure(search) <= search->limit) return true;
    }
    return false;
}

static void lower_aim(Search *search, double over, int appeal) {
    if (search->q->judge->has_lists && !search->counts_lists) search->is_measured = false;
    search->counts_lists = true;
    double error = measure(search), cut = fmax(hardest_cut, pow(gentlest_cut, appeal + 1) / over);
    if (error <= search->limit) search->limit = error * cut;
    if (appeal == MOST_APPEALS || isinf(search->limit)) search->limit = 0;
}

// Starts from the default placement, and raises layers until the judge is content or none is left.
static void fit_budget(Search *search, double budget) {
    search->limit = budget;
    search->objected = 0;
    put_all(search, RUNG_DEFAULT);
    memset(search->correction, 0, sizeof(double) * (size_t)search->pieces);
    emit_choices(search);
    if (search->q->trials->has_inner_pieces && measure(search) > budget && can_climb(search)) raise_layers(search);
    for (int appeals = 0, nudges = 0;;) {
        search->rulings = judge_trial(search->q);
        double over = excess(search, budget);
        if (over <= 1 || !can_climb(search)) return;
        search->objected = search_cost(search);
        if (nudge(search, &nudges)) continue;
        lower_aim(search, over, appeals++);
        raise_layers(search);
    }
}

static void take_if_worse(Quantized *result, Estimate error, const char *name, int group) {
    if (result->worst && error.value <= result->error.value) return;
    result->error = error;
    result->worst = name;
    result->is_worst_when_long = group == JOINED;
}

static void report(const Search *search) {
    const Trials *trials = search->q->trials;
    Quantized *result = search->result;
    result->worst = NULL;
    result->output_error = result->raised = 0;
    result->loss = NAN;
    for (int group = 0; group < trials->group_count; group++) {
        const Ruling *ruling = &search->rulings.fresh[group];
        take_if_worse(result, ruling->error, arena_printf(search->q->arena, "%s", ruling->worst), group);
        result->output_error = fmax(result->output_error, ruling->error.value);
        result->loss = fmax(result->loss, search->rulings.held[group].loss);
        for (int i = 0; i < trials->pieces.count; i++)
            if (!trials->pieces.items[i].is_output)
                take_if_worse(result, search->fresh[group * trials->pieces.count + i],
                              trials->pieces.items[i].wire->name, group);
    }
    const SampleGroup *given = &trials->groups[GIVEN];
    result->checked_samples = given->samples.count - first_fresh_sample(trials, given);
    result->loss_samples = given->samples.count - given->first_held + trials->extra.count;
    result->padding = search->rulings.padding;
    result->padding_error = search->rulings.held[GIVEN].padding_error;
    LIST_EACH (climber, search->climbers) result->raised += climber->rung != RUNG_DEFAULT;
}

bool quantized_is_within_budget(const Quantized *result) {
    return result->error.value <= result->max_error && !(result->loss > result->max_loss);
}

void meet_budget(Quantizer *q, Choice *choices, Quantized *result) {
    int pieces = q->trials->pieces.count * q->trials->group_count;
    Search search = {q,
                     choices,
                     result,
                     pieces,
                     .errors = NEW_ARRAY(q->arena, double, pieces),
                     .fresh = NEW_ARRAY(q->arena, Estimate, pieces),
                     .correction = NEW_ARRAY(q->arena, double, pieces),
                     .harm = NEW_ARRAY(q->arena, double, pieces)};
    double budget = pow(result->max_error / (result->checked_on_counted ? counted_margin : 1), 2);
    find_climbers(&search);
    fit_budget(&search, budget);
    report(&search);
    if (quantized_is_within_budget(result) || q->settings->float_type == FLOAT_FP32) return;
    q->settings->float_type = FLOAT_FP32; // FP16 itself may be at fault
    fit_budget(&search, budget);
    report(&search);
}
