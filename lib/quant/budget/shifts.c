// Decides whether all padded convolutions get shifts. That lowers the error, but some of them then look up a term for
// their borders, so it is done only for a model that needs it.
#include "quant/budget/trials.h"
#include "quant/scales/classes.h"

#include <math.h>

static const double worthwhile = 0.9; // of the squared error, the most that the shifts may leave

static double squared_error(Quantizer *q, const Choice *choices) {
    int count = q->trials->pieces.count * q->trials->group_count;
    double *errors = NEW_ARRAY(q->arena, double, count), worst = 0;
    emit_model(q, placement_settle(q, choices));
    trials_load(q);
    trials_measure(q, errors, NEW_ARRAY(q->arena, Estimate, count));
    trials_unload(q);
    for (int i = 0; i < count; i++) worst = fmax(worst, errors[i]);
    return worst;
}

// What was worked out without the shifts is set aside, for the families that they change.
static void forget_padded_families(Quantizer *q) {
    const Network *network = q->network;
    Coding **codings = q->codings[PRECISION_INT8] =
        arena_copy(q->arena, q->codings[PRECISION_INT8], sizeof(Coding *) * (size_t)network->activations.count);
    Rounded **rounded = q->rounded[PRECISION_INT8] =
        arena_copy(q->arena, q->rounded[PRECISION_INT8], sizeof(Rounded *) * (size_t)network->layers.count);
    LIST_EACH (activation, network->activations) {
        if (!family_can_pad_first(q->families[(*activation)->id])) continue;
        codings[(*activation)->id] = NULL;
        LIST_EACH (reader, (*activation)->readers) rounded[(*reader)->id] = NULL;
    }
}

static bool has_candidates(const Quantizer *q, const Choice *choices) {
    if (q->settings->smoothing == SWITCH_OFF || q->settings->symmetry != SYMMETRIC) return false;
    LIST_EACH (layer, q->network->layers) {
        if ((*layer)->role != ROLE_PRODUCT || choices[(*layer)->id].precision != PRECISION_INT8) continue;
        const Activation *input = (*layer)->activations.items[0];
        if (activation_can_shift(q, input, SHIFTS_ALL) && !activation_can_shift(q, input, SHIFTS_FREE)) return true;
    }
    return false;
}

void settle_padded_shifts(Quantizer *q, const Choice *choices, double limit) {
    if (q->settings->padded_shifts != SHIFTS_AUTO) return;
    q->settings->padded_shifts = SHIFTS_FREE;
    if (!q->judge || !q->trials->pieces.count || !has_candidates(q, choices)) return;
    double without = squared_error(q, choices);
    if (without <= limit * limit) return;
    Coding **codings = q->codings[PRECISION_INT8];
    Rounded **rounded = q->rounded[PRECISION_INT8];
    forget_padded_families(q);
    q->settings->padded_shifts = SHIFTS_ALL;
    if (squared_error(q, choices) < worthwhile * without) return;
    q->settings->padded_shifts = SHIFTS_FREE;
    q->codings[PRECISION_INT8] = codings;
    q->rounded[PRECISION_INT8] = rounded;
}
