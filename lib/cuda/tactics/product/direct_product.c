// The general tactic for products and convolutions with little reuse: few rows, few columns in a group, or a short sum.
#include "cuda/emit/body.h"
#include "cuda/emit/contraction.h"

#include <math.h>

enum { THREADS = 256 };

// See direct_product.cu.
typedef struct DirectChoice {
    bool along_k;
    int width, team;
} DirectChoice;

static Dim space_rows(const Contraction *c) { return c->grouped ? c->m : dim_mul(c->layers, c->m); }
static Dim space_columns(const Contraction *c) { return c->grouped ? dim_mul(c->layers, c->n) : c->n; }
static Dim item_columns(const Contraction *c, const DirectChoice *choice) {
    return dim_ceil_divi(space_columns(c), choice->along_k ? 1 : choice->width);
}

static RunPlace operand_place(const Contraction *c, const DirectChoice *choice, int operand) {
    Dim row = dim_axis(AXIS_ROW, space_rows(c));
    Dim column = dim_axis(choice->along_k ? AXIS_LAYER : AXIS_COLUMN, space_columns(c));
    Dim k = dim_axis(choice->along_k ? AXIS_COLUMN : AXIS_LAYER, c->k), split[2];
    split_position(c->grouped ? column : row, (Dim[]){c->layers, c->grouped ? c->n : c->m}, 2, split);
    Dim outer = c->grouped == (operand == 1) ? split[1] : operand ? column : row;
    RunPlace place = contraction_place(c, operand, split[0], outer, k);
    place.columns = choice->along_k ? c->k : space_columns(c);
    place.width = choice->width;
    return place;
}

static void offer_choice(Site *site, const Contraction *c, DirectChoice choice) {
    double latency = site->target->latency / 4; // of one step, when a few are in flight
    double threads = (double)site_size(site, dim_mul(space_rows(c), item_columns(c, &choice))) * choice.team;
    double steps = ceil((double)site_size(site, c->k) / (choice.team * (choice.along_k ? choice.width : 1)));
    double cost = (dtype_bytes(site->kernel->operands[0].type) < 4 ? 3.0 : 1.0) * choice.width, bytes = 0;
    for (int operand = 0; operand < 2; operand++) {
        RunPlace place = operand_place(c, &choice, operand);
        bool varies = place.offset->axes & BY_COLUMN, scattered = varies && !place_piece(&place);
        cost += varies ? place_cost(&place) : 4;
        if (!varies && !choice.along_k && place.offset->axes & BY_ROW) // a sector for the threads of each row
            bytes += 32.0 / (double)MAX(site_size(site, item_columns(c, &choice)), 1);
        bytes += scattered ? 32.0 * choice.width : varies ? choice.width * dtype_bytes(place.type) : 0;
    }
    double instructions = steps * cost + 40 + 4 * log2(choice.team),
           arithmetic = threads * instructions / site->target->scalar_rate;
    bool stays_in_l1 = choice.along_k && !site->bundle && site->kernel->operands[0].type == TYPE_F32;
    double traffic = threads * steps * bytes / ((stays_in_l1 ? 6 : 3) * site->target->memory_rate);
    double results = (double)site_size(site, dim_mul(space_rows(c), space_columns(c)));
    if (!site->bundle)
        traffic += results * body_summarize(site, site->kernel).element_bytes / site->target->memory_rate;
    double waiting = ((steps + 4) * latency + instructions * INSTRUCTION_MICROSECONDS) *
                     ceil(threads / site->target->resident_threads);
    double starting = threads / THREADS * site->target->block_time;
    site_offer(site,
               site->target->launch_time + fmax(fmax(waiting, starting), fmax(arithmetic, traffic)) + starting / 8,
               NULL, &choice, sizeof choice, "along %s, %d threads of %d", choice.along_k ? "k" : "columns",
               choice.team, choice.width);
}

// Weights are then read as they lie. Where the sizes are free, other variants would need a large second copy.
static bool may_run_along_columns(const Site *site) {
    const Access *b = &site->kernel->operands[1];
    return !b->constant || shape_is_static(&site->kernel->space) ||
           site->program->buffers.items[b->buffer].bytes->low <= site->target->shared_bytes;
}

static void offer(Site *site) {
    if (!op_is_product(site->kernel->op)) return;
    Contraction c = contraction_of(site, site->kernel);
    int widest = MIN(16 / dtype_bytes(site->kernel->operands[0].type), 8);
    if (may_run_along_columns(site))
        offer_choice(site, &c, (DirectChoice){false, power_of_two_above(space_columns(&c)->high, widest), 1});
    c = contraction_of(site, with_shared_weights(site, site->kernel));
    int width = power_of_two_above(c.k->high, widest),
        team = power_of_two_above(CEIL_DIV(site_size(site, c.k), width), 32);
    offer_choice(site, &c, (DirectChoice){true, width, team});
    if (team > 4) offer_choice(site, &c, (DirectChoice){true, width, team / 4});
}

static void emit(Site *site, const void *chosen) {
    const DirectChoice *choice = chosen;
    Contraction c = contraction_of(site, choice->along_k ? with_shared_weights(site, site->kernel) : site->kernel);
    Source *source = source_new(site);
    Dim rows = space_rows(&c), columns = item_columns(&c, choice);
    source_threads(source, dim_muli(dim_mul(rows, columns), choice->team), THREADS);
    source_define(source, "ALONG_K", choice->along_k);
    source_define(source, "RUN_WIDTH", choice->width);
    source_define(source, "TEAM", choice->team);
    source_type(source, "A", site->kernel->operands[0].type);
    source_size(source, "rows", rows);
    source_size(source, "k", c.k);
    source_divisor(source, "columns", columns);
    for (int operand = 0; operand < 2; operand++) {
        RunPlace place = operand_place(&c, choice, operand);
        place_loader(source, operand ? "load_b" : "load_a", &place, rows, choice->along_k ? space_columns(&c) : c.k);
    }
    body_emit(source, &(BodyOptions){.width = choice->along_k ? 1 : choice->width});
    source_launch(source, "direct_product");
}

const Tactic direct_tactic = {"direct", offer, emit};
