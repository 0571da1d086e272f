// Checks the ranking of layers on long samples, with harms that add up exactly.
#include "quant/budget/bundles.h"

#include <math.h>
#include <stdio.h>

enum { LAYERS = 200, PIECES = 2 };

typedef struct Truth {
    Harm given[LAYERS][PIECES], joined[LAYERS][PIECES];
    int runs;
} Truth;

static void measure(void *context, const Suspect *first, int count, Harm *harms) {
    Truth *truth = context;
    truth->runs++;
    for (int i = 0; i < count; i++)
        for (int piece = 0; piece < PIECES; piece++)
            harms[piece].squared += truth->joined[first[i].layer][piece].squared;
}

// Long inputs double every harm. They also upset one layer in each piece that short ones leave alone, one without
// bound.
static Truth make_truth(void) {
    Truth truth = {0};
    for (int layer = 0; layer < LAYERS; layer++)
        for (int piece = 0; piece < PIECES; piece++) {
            truth.given[layer][piece].squared = 1e-4 / (1 + (layer * 37 + piece) % LAYERS);
            truth.joined[layer][piece].squared = 2 * truth.given[layer][piece].squared;
        }
    truth.given[150][1].squared = 0;
    truth.joined[150][1].squared = INFINITY;
    truth.joined[21][0].squared = 5e-4;
    return truth;
}

static bool finds_every_harm(int most_runs) {
    Truth truth = make_truth();
    Harm found[LAYERS][PIECES];
    Arena arena = {0};
    Inquiry inquiry = {.pieces = PIECES, .most_runs = most_runs, .measure = measure, .context = &truth};
    for (int layer = 0; layer < LAYERS; layer++)
        LIST_PUSH(&arena, inquiry.suspects, (Suspect){layer, truth.given[layer], found[layer]});
    find_joined_harms(&arena, &inquiry);
    arena_free(&arena);
    int wrong = 0;
    for (int layer = 0; layer < LAYERS; layer++)
        for (int piece = 0; piece < PIECES; piece++)
            wrong +=
                !(fabs(found[layer][piece].squared - fmin(truth.joined[layer][piece].squared, WORST_HARM)) < 1e-12);
    if (!wrong && truth.runs <= MIN(most_runs, LAYERS)) return true;
    fprintf(stderr, "%d harms are wrong after %d runs, of %d allowed\n", wrong, truth.runs, most_runs);
    return false;
}

int main(void) { return !(finds_every_harm(48) && finds_every_harm(LAYERS - 1) && finds_every_harm(2 * LAYERS)); }
