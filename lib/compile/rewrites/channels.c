// Lets a feature map's channels lie wherever is cheapest, with the weights that read them moved to match.
//
// A map may be a choice of channels from a wider one. A shuffle or a split then only changes the choice. The parts of a
// concatenation each start at a whole vector, as the convolutions that make them get spare outputs. A network that
// shuffles after each concatenation keeps one growing buffer, and each layer picks its channels out of that.
#include "compile/rewrites/channels.h"

#include "compile/rewrites/channel_needs.h"
#include "compile/tensor_cores.h"

#include <string.h>

enum {
    MOST_GROWTH = 8,  // of a buffer over the channels that are chosen from it
    SHORTEST_RUN = 4, // of channels that are worth copying together
    MOST_JUMPS = 8,   // between ranges, each of which costs a few instructions for every load
};

// Channel i of a map is channel table[i] of `wide`, whose other axes are the map's.
typedef struct Route {
    Value *wide;
    int count;
    int32_t *table;
} Route;

typedef struct Router {
    Map routes; // by id
    const unsigned char *needs;
    const Value *last; // of the graph before the pass, that was on offer
} Router;

static Route new_route(Graph *g, Value *wide, int count) {
    Route route = {wide, count, NEW_ARRAY(&g->arena, int32_t, count)};
    for (int i = 0; i < count; i++) route.table[i] = i;
    return route;
}

static bool is_range(const Route *route) {
    for (int i = 1; i < route->count; i++)
        if (route->table[i] != route->table[0] + i) return false;
    return true;
}

// One value for equal tables, so that two readers of a route share its copy.
static Value *table_of(Graph *g, const Route *route) {
    enum { PIECE = 64 }; // the graph knows constants of this many by their content
    Values pieces = {0};
    for (int at = 0; at < route->count; at += PIECE) {
        Tensor piece = {
            .type = TYPE_I32, .rank = 1, .dims = {MIN(PIECE, route->count - at)}, .data = route->table + at};
        LIST_PUSH(&g->arena, pieces, constant(g, &piece));
    }
    return concat(g, pieces.items, pieces.count, 0);
}

static bool is_widening(Value *x) {
    while (free_operand(x) >= 0 && !scalar_converts(x->attributes.scalar)) x = x->inputs[free_operand(x)];
    return value_is(x, SCALAR_CAST) && dtype_bytes(x->inputs[0]->type) < dtype_bytes(x->type);
}

static bool is_concat(Value *x) { return before_float_casts(x)->op == OP_CONCAT; }

// Whether it is a concatenation, or arithmetic with constants on one. That is done only for the channels that are
// picked.
static bool comes_of_concat(Value *x) {
    while (free_operand(x) >= 0) x = x->inputs[free_operand(x)];
    return x->op == OP_CONCAT;
}

// The most channels at a time that the route takes in aligned runs.
static int run_length(const Route *route) {
    int run = HALF_VECTOR;
    for (int i = 0; i < route->count; i++)
        while (i % run ? route->table[i] != route->table[i - 1] + 1 : route->table[i] % run) run /= 2;
    return run;
}

// The route's table as an expression of the channel, where that is a few long ranges; else NULL. Unlike a gather, a
// view through it loads vectors.
static Dim table_as_index(const Route *route, Dim channel) {
    int run = run_length(route), jumps = 0;
    if (run < SHORTEST_RUN) return NULL;
    Dim index = dim_addi(channel, route->table[0]);
    for (int i = run; i < route->count; i += run) {
        int jump = route->table[i] - route->table[i - 1] - 1;
        if (!jump) continue;
        if (++jumps > MOST_JUMPS) return NULL;
        index = dim_add(index, dim_muli(dim_less(dim_int(channel->pool, i / run - 1), dim_divi(channel, run)), jump));
    }
    return index;
}

// The route's channels as a value. They are picked from the stored form of the map, and once of what only repeats.
static Value *picked(Graph *g, Route route) {
    Value *x = route.wide;
    int last = last_axis(x);
    Shape shape = x->shape;
    shape.dims[last] = dim(g, route.count);
    if (is_range(&route)) return slice(g, x, last, dim(g, route.table[0]), shape.dims[last], dim(g, 1));
    route.wide = compact(g, x, varying_axes(x));
    if (!(varying_axes(x) >> last)) return broadcast(g, route.wide, shape);
    if (route.wide != x) return broadcast(g, picked(g, route), shape);
    if (!x->constant && (is_widening(x) || (comes_of_concat(x) && !is_concat(x)))) {
        Value *operands[3];
        for (int i = 0; i < x->input_count; i++)
            operands[i] = picked(g, (Route){x->inputs[i], route.count, route.table});
        return pointwise(g, x->attributes.scalar, x->type, operands);
    }
    Dim index[MAX_RANK];
    shape_axes(&shape, index);
    Dim channel = x->constant ? NULL : table_as_index(&route, index[last]);
    if (!channel) return gather(g, x, last, broadcast(g, table_of(g, &route), shape), index);
    index[last] = channel;
    return view(g, x, shape, index);
}

// The route of a view that keeps channels apart, given that of its source.
static Route route_through(Graph *g, const Value *x, Route source) {
    Route route = new_route(g, NULL, channels_of(x));
    int last = last_axis(x), inner = last_axis(source.wide);
    Dim at[MAX_RANK] = {0}, index[MAX_RANK];
    for (int i = 0; i < route.count; i++) {
        at[last] = dim(g, i);
        route.table[i] = source.table[dim_substitute(x->index[inner], at)->value];
    }
    Shape shape = x->shape;
    shape.dims[last] = source.wide->shape.dims[inner];
    memcpy(index, x->index, inner * sizeof(Dim));
    index[inner] = dim_axis(last, shape.dims[last]);
    route.wide = view(g, source.wide, shape, index);
    return route;
}

static Route route_in_source(Graph *g, const Value *x) {
    return route_through(g, x, new_route(g, x->inputs[0], channels_of(x->inputs[0])));
}

static Route *route_of(Pass *pass, const Value *x) {
    const Router *router = pass->state;
    return map_find(&router->routes, &x->id, sizeof x->id);
}

static Value *routed(Pass *pass, Route route) {
    Router *router = pass->state;
    Value *x = picked(pass->g, route);
    if (x != route.wide)
        *map_slot(&router->routes, &x->id, sizeof x->id) = arena_copy(&pass->g->arena, &route, sizeof route);
    return x;
}

// The route within the whole vectors that hold its channels.
static Route trimmed(Graph *g, Route route) {
    int low = channels_of(route.wide), high = 0;
    for (int i = 0; i < route.count; i++) {
        low = MIN(low, route.table[i] / VECTOR * VECTOR);
        high = MAX(high, MIN(ROUND_UP(route.table[i] + 1, VECTOR), channels_of(route.wide)));
    }
    Value *wide = slice(g, route.wide, last_axis(route.wide), dim(g, low), dim(g, high - low), dim(g, 1));
    Route within = new_route(g, wide, route.count);
    for (int i = 0; i < route.count; i++) within.table[i] = route.table[i] - low;
    return within;
}

// A range within as few whole vectors of its neighbours as hold it, which start as evenly as they can. Its `wide` is
// NULL if the map has too few.
static Route with_neighbours(Graph *g, Route range) {
    int count = ROUND_UP(range.count, VECTOR), latest = MIN(range.table[0], channels_of(range.wide) - count);
    if (latest < 0) return (Route){0};
    int step = VECTOR;
    while (latest / step * step + count < range.table[0] + range.count) step /= 2;
    int start = latest / step * step;
    Route within =
        new_route(g, slice(g, range.wide, last_axis(range.wide), dim(g, start), dim(g, count), dim(g, 1)), range.count);
    for (int i = 0; i < range.count; i++) within.table[i] = range.table[i] - start;
    return within;
}

static bool is_sparse(const Route *route) { return 2 * channels_of(route->wide) > 3 * ROUND_UP(route->count, VECTOR); }

// The aligned runs of the wide map that hold any of the route's channels. The last is repeated to fill a vector.
static Route runs_around(Graph *g, const Route *route, int run) {
    int total = channels_of(route->wide), count = 0;
    bool *is_taken = NEW_ARRAY(&g->arena, bool, total);
    for (int i = 0; i < route->count; i++) is_taken[route->table[i] / run] = true;
    Route runs = new_route(g, route->wide, ROUND_UP(total, VECTOR));
    for (int channel = 0; channel < total; channel++)
        if (is_taken[channel / run]) runs.table[count++] = channel;
    runs.count = ROUND_UP(count, VECTOR);
    for (int i = count; i < runs.count; i++) runs.table[i] = runs.table[i - run];
    return runs;
}

// The route as it is, or if that carries many other channels, within a copy of its own in the order they are stored.
// The copy takes whole runs, which load as vectors, where that adds few channels.
static Route tight(Graph *g, Route route) {
    if (!is_sparse(&route)) return route;
    Route copy = runs_around(g, &route, 1), within = new_route(g, NULL, route.count);
    double most = MOST_SPARE_GROWTH * copy.count;
    for (int run = SHORTEST_RUN; run <= HALF_VECTOR && channels_of(route.wide) % run == 0; run *= 2) {
        Route runs = runs_around(g, &route, run);
        if (runs.count <= most && table_as_index(&runs, dim_axis(0, dim(g, runs.count)))) copy = runs;
    }
    int *places = NEW_ARRAY(&g->arena, int, channels_of(route.wide));
    for (int i = copy.count - 1; i >= 0; i--) places[copy.table[i]] = i;
    for (int i = 0; i < route.count; i++) within.table[i] = places[route.table[i]];
    within.wide = picked(g, copy);
    return within;
}

// For each of the wide map's channels, the one of the route's that it is, or -1. NULL if some channel is two of them.
static int32_t *owners_of(Graph *g, const Route *route) {
    int32_t *owners = NEW_ARRAY(&g->arena, int32_t, channels_of(route->wide));
    memset(owners, -1, channels_of(route->wide) * sizeof *owners);
    for (int i = 0; i < route->count; i++) {
        if (owners[route->table[i]] >= 0) return NULL;
        owners[route->table[i]] = i;
    }
    return owners;
}

// A value with the route's channels, laid out as its wide map is. Spare channels go on from the last, which keeps
// ranges whole.
static Value *spread_like(Graph *g, const Route *like, const int32_t *owners, Route own) {
    Route spread = new_route(g, own.wide, channels_of(like->wide));
    for (int i = 0; i < spread.count; i++)
        spread.table[i] = owners[i] >= 0 ? own.table[owners[i]]
                          : i            ? (spread.table[i - 1] + 1) % channels_of(own.wide)
                                         : 0;
    bool alike = channels_of(own.wide) == spread.count && !memcmp(own.table, like->table, own.count * sizeof(int32_t));
    return alike ? own.wide : picked(g, spread);
}

static bool needs(Pass *pass, int need) { return ((const Router *)pass->state)->needs[pass->old->id] & need; }

static Value *route_view(Pass *pass, Value *x) {
    (void)x; // it has been joined with the view that stands for its source
    const Value *old = pass->old;
    if (old->op != OP_VIEW || !needs(pass, FEEDS_CONV) || !keeps_channels_apart(old)) return NULL;
    Value *source = rewritten(pass, old->inputs[0]);
    const Route *known = route_of(pass, source);
    bool lacks_vectors = needs(pass, NEEDS_VECTORS) && channels_of(old) % VECTOR && !is_fixed(source);
    if (!known && !is_shuffle(old) && !lacks_vectors) return NULL;
    Route route = route_through(pass->g, old, known ? *known : new_route(pass->g, source, channels_of(source)));
    if (!is_range(&route) || route.count >= channels_of(source) || comes_of_concat(route.wide))
        return known || is_shuffle(old) ? routed(pass, route) : NULL;
    // A plain split is left for the pass on scales, which cancels the Q and DQ around it. But one that would leave a
    // gap in a concatenation fills that with its neighbours, as zeros would take a launch.
    route = lacks_vectors ? with_neighbours(pass->g, route) : (Route){0};
    return route.wide ? routed(pass, route) : NULL;
}

// What x comes of through views and arithmetic with constants.
static Value *maker_of(Value *x) {
    for (x = value_base(x); free_operand(x) >= 0;) x = value_base(x->inputs[free_operand(x)]);
    return x;
}

// A norm's kernel goes over the very channels that it has summed.
static bool uses_pixel_statistic(const Value *x) {
    for (int i = 0; i < x->input_count; i++) {
        if (maker_of(x->inputs[i])->op == OP_REDUCE && !(varying_axes(x->inputs[i]) >> last_axis(x))) return true;
    }
    return false;
}

// Whether a later product than the lead's makes an operand with no route. Its epilogue has no spare channels.
static bool follows_plain_product(Pass *pass, const Value *x, const Route *lead) {
    for (int i = 0; i < x->input_count; i++) {
        Value *source = x->inputs[i];
        if (route_of(pass, source) || is_fixed(source)) continue;
        source = maker_of(source);
        if (op_is_product(source->op) && source->id > maker_of(lead->wide)->id) return true;
    }
    return false;
}

static Value *route_pointwise(Pass *pass, Value *x) {
    Graph *g = pass->g;
    const Route *lead = NULL;
    for (int i = 0; x->op == OP_POINTWISE && i < x->input_count; i++) {
        const Route *route = route_of(pass, x->inputs[i]);
        if (route && (!lead || value_base(route->wide)->id > value_base(lead->wide)->id)) lead = route;
    }
    if (!lead || (is_range(lead) && (uses_pixel_statistic(x) || follows_plain_product(pass, x, lead)))) return NULL;
    Route route = free_operand(x) >= 0 && comes_of_concat(lead->wide) ? *lead : tight(g, *lead);
    const int32_t *owners = owners_of(g, &route);
    if (!owners) return NULL;
    Value *operands[3];
    for (int i = 0; i < x->input_count; i++) {
        const Route *own = route_of(pass, x->inputs[i]);
        operands[i] = own == lead
                          ? route.wide
                          : spread_like(g, &route, owners, own ? *own : new_route(g, x->inputs[i], route.count));
    }
    route.wide = pointwise(g, x->attributes.scalar, x->type, operands);
    return routed(pass, route);
}

static Value *route_reduce(Pass *pass, Value *x) {
    const Route *input = x->op == OP_REDUCE ? route_of(pass, x->inputs[0]) : NULL;
    if (!input || x->attributes.axes >> last_axis(x)) return NULL;
    Route route = tight(pass->g, *input);
    route.wide = reduce(pass->g, x->attributes.scalar, route.wide, x->attributes.axes);
    return routed(pass, route);
}

static Value *route_concat(Pass *pass, Value *x) {
    Graph *g = pass->g;
    const Value *old = pass->old;
    if (old->op != OP_CONCAT || !needs(pass, IS_AWKWARD)) return NULL;
    Route whole = new_route(g, NULL, channels_of(x));
    Values parts = {0};
    int last = last_axis(x), filled = 0, start = 0, unit = needs(pass, SPLITS_SECTORS) ? SECTOR : VECTOR;
    for (int i = 0; i < old->input_count; i++) {
        Value *part = rewritten(pass, old->inputs[i]);
        const Route *known = route_of(pass, part);
        Route route = known ? *known : new_route(g, part, channels_of(part));
        if (!is_concat(route.wide) || channels_of(route.wide) > MOST_GROWTH * whole.count) route = tight(g, route);
        for (int k = 0; k < route.count; k++) whole.table[filled++] = start + route.table[k];
        LIST_PUSH(&g->arena, parts, route.wide);
        start += channels_of(route.wide);
        Shape gap = x->shape;
        gap.dims[last] = dim(g, ROUND_UP(start, unit) - start);
        LIST_PUSH(&g->arena, parts, broadcast(g, real(g, x->type, 0), gap));
        start = ROUND_UP(start, unit);
    }
    if (start > MOST_CHANNELS) return NULL;
    whole.wide = concat(g, parts.items, parts.count, last);
    return routed(pass, whole);
}

// Weights whose last axis is laid out as a wide map is. A float's spare channels get -0, which marks a gap.
static Value *spread_weights(Graph *g, Value *w, const int32_t *owners, int count, Conv *window) {
    int last = last_axis(w), spare = channels_of(w);
    Route spread = new_route(g, NULL, count);
    for (int i = 0; i < count; i++) spread.table[i] = owners[i] < 0 ? spare : owners[i];
    if (count > spare && dtype_is_float(w->type)) {
        w = without_negative_zeros(g, w);
        window->has_gaps = true;
    }
    spread.wide = pad(g, w, last, dim(g, 0), dim(g, 1), real(g, w->type, -0.0));
    return picked(g, spread);
}

// The convolution, reading the wide map of its input's route as far as it has channels there.
static Value *convolve_wide(Graph *g, const Value *x, Value *w, Route input) {
    const int32_t *owners = owners_of(g, &input);
    Conv window = x->attributes.conv;
    if (!owners) return conv(g, x->inputs[0], w, &window, x->shape.dims + 1);
    int count = channels_of(input.wide);
    while (dtype_is_float(w->type) && owners[count - 1] < 0) count--;
    w = spread_weights(g, w, owners, count, &window);
    return conv(g, slice(g, input.wide, last_axis(x), dim(g, 0), dim(g, count), dim(g, 1)), w, &window,
                x->shape.dims + 1);
}

static Value *route_depthwise(Pass *pass, Value *x, Route route) {
    Graph *g = pass->g;
    const int32_t *owners = owners_of(g, &route);
    if (!owners) return NULL;
    int last = last_axis(x);
    Conv window = x->attributes.conv;
    window.groups = channels_of(route.wide);
    Value *w = spread_like(g, &route, owners, new_route(g, move_axis(g, x->inputs[1], 0, last), route.count));
    route.wide = conv(g, route.wide, move_axis(g, w, last, 0), &window, x->shape.dims + 1);
    return routed(pass, route);
}

static Value *route_conv(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (!can_move_weights(x)) return NULL;
    const Route *input = route_of(pass, x->inputs[0]);
    if (x->attributes.conv.groups > 1)
        return input && is_depthwise_layer(x) ? route_depthwise(pass, x, tight(g, *input)) : NULL;
    Value *w = x->inputs[1];
    int outputs = channels_of(x), unit = needs(pass, NEEDS_SECTORS) ? SECTOR : needs(pass, NEEDS_VECTORS) ? VECTOR : 1;
    int spare = ROUND_UP(outputs, unit) - outputs;
    if (!input && !spare) return NULL;
    w = pad(g, w, 0, dim(g, 0), dim(g, spare), real(g, w->type, 0));
    Route route = input ? trimmed(g, tight(g, *input)) : new_route(g, x->inputs[0], channels_of(x->inputs[0]));
    return routed(pass, new_route(g, convolve_wide(g, x, w, route), outputs));
}

// A value is routed once: what stands for it must not be taken for another value to route.
static Value *route_value(Pass *pass, Value *x) {
    static const Rule rules[] = {route_view, route_pointwise, route_reduce, route_concat, route_conv};
    Router *router = pass->state;
    if (router->last == pass->old || !channels_of(x)) return NULL;
    router->last = pass->old;
    Value *replacement = NULL;
    for (int i = 0; i < COUNT_OF(rules) && !replacement; i++) replacement = rules[i](pass, x);
    return replacement;
}

void route_channels(Compiler *compiler) {
    static const Rule rules[] = {route_value};
    Graph *g = compiler->g;
    if (!compiler->options->sm) return;
    const unsigned char *needed = find_channel_needs(g);
    if (needed) rewrite(compiler, rules, COUNT_OF(rules), &(Router){.routes.arena = &g->arena, .needs = needed});
}

// A slice that starts within a vector would have to be copied. The convolution reads from that vector's start instead.
Value *read_slice_in_place(Pass *pass, Value *x) {
    if (!pass->compiler->options->sm || !can_move_weights(x) || x->attributes.conv.groups > 1) return NULL;
    Value *input = x->inputs[0];
    if (input->op != OP_VIEW || !keeps_channels_apart(input)) return NULL;
    Route route = route_in_source(pass->g, input);
    if (!is_range(&route) || route.table[0] * dtype_bytes(input->type) % VECTOR == 0) return NULL;
    return convolve_wide(pass->g, x, x->inputs[1], trimmed(pass->g, route));
}
