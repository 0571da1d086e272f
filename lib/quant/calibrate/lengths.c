// Finds each input's axis of length, strips the padding from samples, and joins what is left.
#include "quant/calibrate/lengths.h"

#include "quant/calibrate/longest.h"
#include "quant/calibrate/mosaics.h"
#include "quant/calibrate/sequences.h"
#include "quant/network/runner.h"
#include "quant/scales/excerpt.h"

#include <math.h>
#include <string.h>

enum {
    OPEN_LENGTH = 2048,    // to try on a model that sets no limit, unless twice the longest sample is more
    LONGEST_LIMIT = 16384, // a model that takes more is treated as one that sets none
    MOST_JOINED = 64,
    LARGEST_JOINED = 32 << 20 // bytes
};
static const double long_enough = 0.8, long_share = 0.25; // so many samples at so much of the length need no others
static const double length_shares[] = {1, 1, 0.5, 0.25};  // of the samples that are made, in turn

// How an input goes into a joined sample.
typedef enum Joining {
    JOIN_FIRST, // the first part's, as it is
    JOIN_END_TO_END,
    JOIN_PAIRS,    // has a value for each pair of tokens, as a square mask does
    JOIN_COUNTING, // positions, which go on counting
    JOIN_LENGTH,   // holds the number of tokens
} Joining;

// The length of an input that has other tokens than the leading one. The model may tie the two together.
typedef enum Tie {
    TIE_NONE,       // each part brings its own
    TIE_RATIO,      // as in the first part
    TIE_DIFFERENCE, // the same
    TIE_FIXED,      // the first part's
    TIE_COUNT,
} Tie;

typedef LIST(int64_t) Positions;

typedef struct JoinedSample {
    const KeptSample *sample;
    Positions tokens; // its real positions along the leading axis
} JoinedSample;

typedef struct Joiner {
    Network *network;
    Arena arena;
    Values values; // of the model
    int *axes;     // by input: of length, or -1
    Joining *joinings;
    bool *are_totals; // by input: its axis runs over a cache and then the new tokens, as a decoder's mask does
    int lead;         // the input whose length is the sample's
    Tie tie;
    LIST(JoinedSample) parts;
    bool opens, closes; // every sample starts, or ends, with the same token, which a real long one has only once
    int device;
    Runner runner;
} Joiner;

static int64_t length_of(const Joiner *joiner, const KeptSample *sample, int input) {
    return sample->tensors[input].dims[joiner->axes[input]];
}

static int64_t inner_count(const Tensor *tensor, int axis) {
    int64_t count = 1;
    while (++axis < tensor->rank) count *= tensor->dims[axis];
    return count;
}

static int64_t integer_at(const Tensor *tensor, int64_t index) {
    return number_load(tensor->type, tensor->data, index).integer;
}

static int64_t largest_integer(const Tensor *tensor) {
    int64_t largest = 0;
    for (int64_t i = 0; i < tensor_count(tensor); i++) largest = MAX(largest, integer_at(tensor, i));
    return largest;
}

// Whether every row goes up by one from each real token to the next.
static bool counts_up(const Joiner *joiner, int input) {
    bool has_steps = false;
    LIST_EACH (part, joiner->parts) {
        const Tensor *tensor = &part->sample->tensors[input];
        int64_t inner = inner_count(tensor, joiner->axes[input]);
        if (length_of(joiner, part->sample, input) != length_of(joiner, part->sample, joiner->lead)) return false;
        for (int i = 1; tensor_count(tensor) && i < part->tokens.count; i++) {
            has_steps = true;
            if (integer_at(tensor, part->tokens.items[i] * inner) !=
                integer_at(tensor, part->tokens.items[i - 1] * inner) + 1)
                return false;
        }
    }
    return has_steps;
}

static bool holds_length(const Joiner *joiner, int input) {
    const Network *network = joiner->network;
    bool is_likely = only_marks_padding(&network->places, network->graph->top->parameters.items[input]);
    LIST_EACH (part, joiner->parts) {
        int64_t largest = largest_integer(&part->sample->tensors[input]);
        if (largest > length_of(joiner, part->sample, joiner->lead) || largest < 1) return false;
        is_likely |= largest > 1 && largest == length_of(joiner, part->sample, joiner->lead);
    }
    return is_likely;
}

static int64_t end_token(const Joiner *joiner, const JoinedSample *part, bool is_last) {
    const Tensor *tensor = &part->sample->tensors[joiner->lead];
    int64_t position = part->tokens.items[is_last ? part->tokens.count - 1 : 0];
    return tensor_count(tensor) ? integer_at(tensor, position * inner_count(tensor, joiner->axes[joiner->lead])) : 0;
}

static bool has_marker(const Joiner *joiner, bool is_last) {
    if (dtype_is_float(joiner->network->inputs.items[joiner->lead].type) || joiner->parts.count < 2) return false;
    LIST_EACH (part, joiner->parts)
        if (part->tokens.count <= 2 ||
            end_token(joiner, part, is_last) != end_token(joiner, joiner->parts.items, is_last))
            return false;
    return true;
}

static bool is_square(const Joiner *joiner, int input) {
    const InputSpec *spec = &joiner->network->inputs.items[input];
    if (spec->rank < 2) return false;
    for (int axis = spec->rank - 2; axis < spec->rank; axis++)
        LIST_EACH (part, joiner->parts)
            if (spec->axes[axis].low == spec->axes[axis].high ||
                part->sample->tensors[input].dims[axis] != length_of(joiner, part->sample, joiner->lead))
                return false;
    return true;
}

static Joining joining_of(const Joiner *joiner, int input) {
    DType type = joiner->network->inputs.items[input].type;
    bool is_integer = type == TYPE_I32 || type == TYPE_I64;
    if (joiner->axes[input] >= 0) return is_integer && counts_up(joiner, input) ? JOIN_COUNTING : JOIN_END_TO_END;
    if (is_square(joiner, input)) return JOIN_PAIRS;
    return is_integer && holds_length(joiner, input) ? JOIN_LENGTH : JOIN_FIRST;
}

static void choose_joinings(Joiner *joiner) {
    for (int i = 0; i < joiner->network->inputs.count; i++) {
        joiner->joinings[i] = joining_of(joiner, i);
        LIST_EACH (part, joiner->parts) {
            if (joiner->joinings[i] == JOIN_LENGTH)
                part->tokens.count = (int)MIN(part->tokens.count, largest_integer(&part->sample->tensors[i]));
        }
    }
    joiner->opens = has_marker(joiner, false);
    joiner->closes = has_marker(joiner, true);
}

// The masks come first.
static void want_probes(Graph *g, void *context) {
    Joiner *joiner = context;
    const Network *network = joiner->network;
    LIST_EACH (set, network->places.sets) runner_want(g, set->real ? set->real : integer(g, TYPE_BOOL, 1));
    want_refusals(g, &joiner->values);
}

static bool is_real_token(const Joiner *joiner, int64_t position, int64_t length) {
    for (int set = 0; set < joiner->network->places.sets.count; set++) {
        const Tensor *flags = &joiner->runner.outputs[set];
        if (flags->rank != 2 || flags->dims[1] != length) continue;
        for (int64_t row = 0; row < flags->dims[0]; row++)
            if (((const bool *)flags->data)[row * length + position]) return true;
        return false;
    }
    return true;
}

static bool joins_with(const Joiner *joiner, const KeptSample *a, const KeptSample *b) {
    for (int i = 0; i < joiner->network->inputs.count; i++)
        for (int axis = 0; joiner->axes[i] >= 0 && axis < a->tensors[i].rank; axis++)
            if (axis != joiner->axes[i] && a->tensors[i].dims[axis] != b->tensors[i].dims[axis]) return false;
    return true;
}

static bool find_parts(Joiner *joiner, const KeptSamples *kept, Error *err) {
    LIST_EACH (sample, *kept) {
        if (!runner_run(&joiner->runner, sample->tensors, err)) return false;
        JoinedSample part = {.sample = sample};
        for (int64_t position = 0, length = length_of(joiner, sample, joiner->lead); position < length; position++)
            if (is_real_token(joiner, position, length)) LIST_PUSH(&joiner->arena, part.tokens, position);
        if (part.tokens.count) LIST_PUSH(&joiner->arena, joiner->parts, part);
    }
    return true;
}

// The parts of a joined sample, with how many tokens each gives.
typedef LIST(JoinedSample) Chain;

static JoinedSample some_tokens(JoinedSample part, int first, int count) {
    part.tokens.items += first;
    part.tokens.count = count;
    return part;
}

// Held parts that are too few for one sample are eked out with counted ones, as a text that repeats is unlike any real
// one.
static Chain usable_parts(Joiner *joiner, bool counted, int64_t length) {
    Chain usable = {0};
    LIST_EACH (part, joiner->parts) {
        if (part->sample->counted != counted) continue;
        LIST_PUSH(&joiner->arena, usable, *part);
        length -= part->tokens.count;
    }
    LIST_EACH (part, joiner->parts) {
        if (counted || !part->sample->counted || length <= 0) continue;
        LIST_PUSH(&joiner->arena, usable, *part);
        length -= part->tokens.count;
    }
    return usable;
}

static Chain chain_of(Joiner *joiner, bool counted, int number, int64_t length) {
    Chain usable = usable_parts(joiner, counted, length), chain = {0};
    int next = (int)spread_position(number, usable.count); // each sample starts at a part of its own
    if (!usable.count) return chain;
    int stride = 1 + number; // and goes through them all in an order of its own
    while (common_divisor(stride, usable.count) > 1) stride++;
    JoinedSample first = usable.items[next];
    if (joiner->opens) LIST_PUSH(&joiner->arena, chain, some_tokens(first, 0, 1));
    for (int64_t left = length - joiner->opens - joiner->closes; left > 0; next = (next + stride) % usable.count) {
        JoinedSample part = usable.items[next];
        if (!joins_with(joiner, first.sample, part.sample)) continue;
        int count = (int)MIN(part.tokens.count - joiner->opens - joiner->closes, left);
        LIST_PUSH(&joiner->arena, chain, some_tokens(part, joiner->opens, count));
        left -= count;
    }
    if (joiner->closes) LIST_PUSH(&joiner->arena, chain, some_tokens(first, first.tokens.count - 1, 1));
    return chain;
}

// What an input's axis has beyond the leading one's tokens. A cache comes once, and other tokens with each part.
static int64_t tokens_apart(const Joiner *joiner, const JoinedSample *part, int input) {
    int64_t own = length_of(joiner, part->sample, input), lead = length_of(joiner, part->sample, joiner->lead);
    return joiner->are_totals[input] ? own - lead : own == lead ? 0 : own;
}

// Those along the input's axis that a part gives.
static Positions positions_given(Joiner *joiner, const JoinedSample *part, int input, bool is_first) {
    Positions positions = {0};
    int64_t apart = tokens_apart(joiner, part, input);
    for (int64_t i = 0; i < apart && (is_first || !joiner->are_totals[input]); i++)
        LIST_PUSH(&joiner->arena, positions, i);
    if (apart == length_of(joiner, part->sample, input)) return positions;
    LIST_EACH (token, part->tokens) LIST_PUSH(&joiner->arena, positions, apart + *token);
    return positions;
}

static void append_part(const Tensor *from, int axis, const Positions *positions, Tensor *joined, int64_t start) {
    int64_t bytes = inner_count(from, axis) * dtype_bytes(from->type);
    int64_t rows = positions->count && bytes ? (int64_t)tensor_bytes(from) / (from->dims[axis] * bytes) : 0;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < positions->count; i++)
            memcpy((char *)joined->data + (row * joined->dims[axis] + start + i) * bytes,
                   (const char *)from->data + (row * from->dims[axis] + positions->items[i]) * bytes, (size_t)bytes);
}

// The input's length where the leading one has `length`; or -1 if that follows from the parts.
static int64_t tied_length(const Joiner *joiner, const JoinedSample *first, int input, int64_t length) {
    int64_t own = length_of(joiner, first->sample, input), lead = length_of(joiner, first->sample, joiner->lead);
    if (joiner->tie == TIE_NONE || joiner->are_totals[input] || own == lead) return -1;
    return joiner->tie == TIE_FIXED   ? own
           : joiner->tie == TIE_RATIO ? own * length / lead
                                      : MAX(0, own + length - lead);
}

// A tied input is cut short, or goes through its parts again.
static Tensor end_to_end(Joiner *joiner, Arena *arena, const Chain *chain, int input, int64_t length) {
    int axis = joiner->axes[input];
    Tensor joined = chain->items[0].sample->tensors[input];
    Positions *positions = NEW_ARRAY(&joiner->arena, Positions, chain->count);
    int64_t given = 0, tied = tied_length(joiner, chain->items, input, length);
    for (int i = 0; i < chain->count; i++) {
        positions[i] = positions_given(joiner, &chain->items[i], input, !i);
        given += positions[i].count;
    }
    joined.dims[axis] = tied < 0 || !given ? given : tied;
    joined.data = arena_alloc(arena, tensor_bytes(&joined));
    for (int64_t i = 0, start = 0; start < joined.dims[axis]; i = (i + 1) % chain->count) {
        positions[i].count = (int)MIN(positions[i].count, joined.dims[axis] - start);
        append_part(&chain->items[i].sample->tensors[input], axis, &positions[i], &joined, start);
        start += positions[i].count;
    }
    return joined;
}

// Two tokens get the value of two that lie as far apart in the longest part, or as far as any do. That carries on a
// full mask, a causal one, a window or a bias by distance.
static Tensor spread_pairs(const Joiner *joiner, Arena *arena, const KeptSample *like, int input, int64_t length) {
    const JoinedSample *longest = NULL;
    LIST_EACH (part, joiner->parts)
        if (joins_with(joiner, like, part->sample) && (!longest || part->tokens.count > longest->tokens.count))
            longest = part;
    const Tensor *from = &longest->sample->tensors[input];
    const int64_t *tokens = longest->tokens.items;
    int64_t side = from->dims[from->rank - 1], bytes = dtype_bytes(from->type), last = longest->tokens.count - 1;
    Tensor joined = *from;
    joined.dims[from->rank - 2] = joined.dims[from->rank - 1] = length;
    joined.data = arena_alloc(arena, tensor_bytes(&joined));
    for (int64_t i = 0, count = tensor_count(&joined); i < count; i++) {
        int64_t behind = MAX(-last, MIN(i / length % length - i % length, last));
        int64_t at = (i / length / length * side + tokens[MAX(behind, 0)]) * side + tokens[MAX(-behind, 0)];
        memcpy((char *)joined.data + i * bytes, (const char *)from->data + at * bytes, (size_t)bytes);
    }
    return joined;
}

static Tensor join_input(Joiner *joiner, Arena *arena, const Chain *chain, int input, int64_t length) {
    Joining joining = joiner->joinings[input];
    if (joining == JOIN_PAIRS) return spread_pairs(joiner, arena, chain->items[0].sample, input, length);
    int axis = joiner->axes[input];
    Tensor joined = axis < 0 ? chain->items[0].sample->tensors[input] : end_to_end(joiner, arena, chain, input, length);
    if (axis < 0) joined.data = arena_copy(arena, joined.data, tensor_bytes(&joined));
    int64_t count = tensor_count(&joined);
    for (int64_t i = 0; joining >= JOIN_COUNTING && i < count; i++) {
        int64_t value =
            joining == JOIN_LENGTH ? length : integer_at(&joined, 0) + i / inner_count(&joined, axis) % length;
        number_store(joined.type, joined.data, i, (Number){.integer = value});
    }
    return joined;
}

// Returns NULL if there are no parts, or if the model does not take the result.
static Tensor *join_sample(Joiner *joiner, Arena *arena, bool counted, int number, int64_t length) {
    Chain chain = chain_of(joiner, counted, number, length);
    if (!chain.count || length < joiner->opens + joiner->closes) return NULL;
    Tensor *tensors = NEW_ARRAY(arena, Tensor, joiner->network->inputs.count);
    for (int i = 0; i < joiner->network->inputs.count; i++) tensors[i] = join_input(joiner, arena, &chain, i, length);
    Error refusal;
    return runner_run(&joiner->runner, tensors, &refusal) ? tensors : NULL;
}

static bool takes_length(void *context, int64_t length) {
    Joiner *joiner = context;
    Arena arena = {0};
    bool takes = join_sample(joiner, &arena, joiner->parts.items[0].sample->counted, 0, length);
    arena_free(&arena);
    return takes;
}

// What the samples' lengths are like.
typedef struct Reach {
    KnownLengths known;
    int64_t aim;     // 0 when they are long enough
    bool is_refused; // any longer one
} Reach;

// Whether it takes the square of a length to try it.
static bool works_on_pairs(const Joiner *joiner) {
    for (int i = 0; i < joiner->network->inputs.count; i++)
        if (joiner->joinings[i] == JOIN_PAIRS) return true;
    const Value *lead = joiner->network->graph->top->parameters.items[joiner->lead];
    return looks_up_pairs(&joiner->values, lead->shape.dims[joiner->axes[joiner->lead]]);
}

// The length to try first: past the model's limit if it has one.
static int64_t first_aim(Joiner *joiner, const Reach *reach, int64_t most) {
    int64_t step = reach->known.step;
    int64_t open = MIN(MAX(OPEN_LENGTH, 2 * reach->known.longest), most), far = MIN(LONGEST_LIMIT + step, most);
    far -= far % step;
    return far <= open || works_on_pairs(joiner) || !takes_length(joiner, open - open % step) ||
                   takes_length(joiner, far)
               ? open
               : far;
}

static bool has_other_tokens(const Joiner *joiner) {
    for (int i = 0; i < joiner->network->inputs.count; i++)
        LIST_EACH (part, joiner->parts)
            if (joiner->axes[i] >= 0 && !joiner->are_totals[i] && tokens_apart(joiner, part, i)) return true;
    return false;
}

// Settles on the tie with which the model takes the most.
static int64_t longest_joined(Joiner *joiner, const KnownLengths *known, int64_t most) {
    int64_t longest = 0;
    Tie best = TIE_NONE, end = has_other_tokens(joiner) ? TIE_COUNT : TIE_NONE + 1;
    for (joiner->tie = TIE_NONE; joiner->tie < end && longest < most; joiner->tie++) {
        int64_t length = longest_taken(known, most, takes_length, joiner);
        if (length <= longest) continue;
        longest = length;
        best = joiner->tie;
    }
    joiner->tie = best;
    return longest;
}

static bool find_reach(Joiner *joiner, const Shapes *max_shapes, Reach *reach, Error *err) {
    const InputSpecs *inputs = &joiner->network->inputs;
    double token_bytes = 1;
    LIST_EACH (part, joiner->parts) {
        int64_t length = length_of(joiner, part->sample, joiner->lead);
        known_lengths_add(&reach->known, length);
        token_bytes = fmax(token_bytes, (double)tensor_bytes(&part->sample->tensors[joiner->lead]) / (double)length);
    }
    int64_t aim = -1, most = (int64_t)(LARGEST_JOINED / token_bytes), reached = 0;
    if (max_shapes &&
        !shapes_size(max_shapes, inputs, &inputs->items[joiner->lead], joiner->axes[joiner->lead], &aim, err))
        return false;
    int64_t wanted = aim < 0 ? first_aim(joiner, reach, most) : MIN(aim, most);
    aim = longest_joined(joiner, &reach->known, wanted);
    reach->is_refused = aim < wanted && aim == reach->known.longest;
    LIST_EACH (part, joiner->parts) reached += part->tokens.count >= long_enough * (double)aim;
    reach->aim = (double)reached < long_share * joiner->parts.count ? aim : 0;
    return true;
}

bool request_affords_more(const JoinRequest *request) {
    return request->joined.count < (request->insists ? request->fewest : 1) || request->work > 0;
}

void request_add(Network *network, JoinRequest *request, Tensor *tensors, int64_t length) {
    KeptSample sample = {sample_hash(tensors, network->inputs.count), request->counted, tensors};
    LIST_PUSH(network->arena, request->joined, sample);
    request->length = MAX(request->length, length);
    network_expect(network, tensors);
    request->work -= network_work(network);
}

static void fill_request(Joiner *joiner, const Reach *reach, JoinRequest *request) {
    Network *network = joiner->network;
    int64_t most = request->fewest ? MAX(request->fewest, MIN(request->tokens / reach->aim, MOST_JOINED)) : 0;
    for (int number = 0; number < most && request_affords_more(request); number++) {
        int64_t length = (int64_t)(length_shares[number % COUNT_OF(length_shares)] * (double)reach->aim);
        length =
            length <= reach->known.longest ? reach->aim : longest_taken(&reach->known, length, takes_length, joiner);
        Tensor *tensors = join_sample(joiner, network->arena, request->counted, number, length);
        if (tensors) request_add(network, request, tensors, length);
    }
}

// Whether one input is always as long as two others together, neither of which is always empty.
static bool is_sum(const Joiner *joiner, const KeptSamples *kept, int total, int first, int second) {
    if (joiner->axes[total] < 0 || joiner->axes[first] < 0 || joiner->axes[second] < 0) return false;
    bool has_both = false;
    LIST_EACH (sample, *kept) {
        int64_t one = length_of(joiner, sample, first), other = length_of(joiner, sample, second);
        if (length_of(joiner, sample, total) != one + other) return false;
        has_both |= one && other;
    }
    return has_both;
}

// The first input with tokens leads, unless it spans a cache too. A cache stays as it is.
static void choose_lead(Joiner *joiner, const KeptSamples *kept) {
    const Values *inputs = &joiner->network->graph->top->parameters;
    bool *are_caches = NEW_ARRAY(&joiner->arena, bool, inputs->count);
    for (int lead = 0; lead < inputs->count; lead++) {
        if (joiner->axes[lead] < 0) continue;
        bool spans = false;
        for (int i = 0; i < inputs->count * inputs->count && !spans; i++)
            spans = is_sum(joiner, kept, lead, i / inputs->count, i % inputs->count);
        joiner->lead = lead;
        if (!spans && length_of(joiner, kept->items, lead)) break;
    }
    Dim length = inputs->items[joiner->lead]->shape.dims[joiner->axes[joiner->lead]];
    for (int total = 0; total < inputs->count; total++)
        for (int cache = 0; cache < inputs->count; cache++)
            if (is_sum(joiner, kept, total, joiner->lead, cache) &&
                inputs->items[cache]->shape.dims[joiner->axes[cache]] != length)
                joiner->are_totals[total] = are_caches[cache] = true;
    for (int i = 0; i < inputs->count; i++)
        if (are_caches[i]) joiner->axes[i] = -1;
}

bool join_samples(Network *network, const KeptSamples *kept, const Shapes *max_shapes, JoinRequest *requests, int count,
                  Error *err) {
    Joiner joiner = {network, .axes = NEW_ARRAY(network->arena, int, network->inputs.count),
                     .joinings = NEW_ARRAY(network->arena, Joining, network->inputs.count), .device = DEVICE_CPU};
    if (!kept->count) return true;
    if (!find_length_axes(network, joiner.axes)) return join_pictures(network, kept, max_shapes, requests, count, err);
    joiner.values = block_values(network->graph->top, network->arena);
    joiner.are_totals = NEW_ARRAY(&joiner.arena, bool, network->inputs.count);
    choose_lead(&joiner, kept);
    Reach reach = {0};
    bool ok = runner_open(&joiner.runner, network->graph, want_probes, &joiner, &joiner.device, err) &&
              find_parts(&joiner, kept, err);
    if (ok && joiner.parts.count) {
        choose_joinings(&joiner);
        ok = find_reach(&joiner, max_shapes, &reach, err);
    }
    for (int i = 0; reach.is_refused && i < count; i++) requests[i].refused_past = reach.known.longest;
    for (int i = 0; ok && reach.aim && i < count; i++) fill_request(&joiner, &reach, &requests[i]);
    runner_close(&joiner.runner);
    arena_free(&joiner.arena);
    return ok;
}
