// Chooses the layers to raise, from the harm that each does and the time that it saves. Nothing is run here.
#include "quant/budget/search.h"

#include <math.h>
#include <string.h>

// How sharply a piece's say grows as it nears the worst one. To serve the worst alone would raise a set of layers for
// each output, where one set could serve them all.
static const double sharpness = 3;
// A sparse piece shows a layer's harm in a handful of values, so the other pieces that it harms have this say too.
static const double others_say = 0.65;
static const double most_growth =
    4; // of a harm by that, or one layer that ruins a piece would get all the others raised

void sum_harm(Search *search) {
    memset(search->harm, 0, sizeof(double) * (size_t)search->pieces);
    LIST_EACH (climber, search->climbers) {
        for (int i = 0; i < search->pieces; i++) search->harm[i] += climber->harm[climber->rung][i];
    }
}

// Of the pieces from `first` on that it harms at all, its mean share of the `totals`.
static double mean_share(const double *harms, const double *totals, int first, int pieces) {
    double sum = 0, count = 0;
    for (int i = first; i < first + pieces; i++) {
        if (!(harms[i] > 0 && totals[i] > 0)) continue;
        sum += harms[i] / totals[i];
        count++;
    }
    return sum / fmax(count, 1);
}

void pool_harms(Search *search, Rung rung, int pieces) {
    sum_harm(search);
    LIST_EACH (climber, search->climbers) {
        double *harms = climber->harm[rung];
        for (int first = 0; harms && first < search->pieces; first += pieces) {
            double share = mean_share(harms, search->harm, first, pieces);
            for (int i = first; i < first + pieces; i++)
                harms[i] = fmin(harms[i] + others_say * (share * search->harm[i] - harms[i]), most_growth * harms[i]);
        }
    }
    sum_harm(search);
}

double search_cost(const Search *search) {
    double cost = 0;
    LIST_EACH (climber, search->climbers) cost += climber->cost[climber->rung];
    return cost;
}

static double worst_predicted(const Search *search) {
    double worst = 0;
    for (int i = 0; i < search->pieces; i++) worst = fmax(worst, search->correction[i] * search->harm[i]);
    return worst;
}

typedef struct Move {
    Climber *climber; // NULL for none
    Rung rung;
} Move;

static double added_cost(Move move) { return move.climber->cost[move.rung] - move.climber->cost[move.climber->rung]; }

// The harms are summed anew, since one may dwarf all the others.
static void make_move(Search *search, Move move) {
    move.climber->rung = move.rung;
    sum_harm(search);
}

static const double *pieces_says(Arena *arena, const Search *search) {
    double *says = NEW_ARRAY(arena, double, search->pieces), worst = worst_predicted(search);
    for (int i = 0; i < search->pieces; i++)
        says[i] =
            search->correction[i] * pow(worst > 0 ? search->correction[i] * search->harm[i] / worst : 1, sharpness);
    return says;
}

// The harm that a climb takes away, or that a descent adds, for each unit of cost.
static double harm_for_cost(const Search *search, const double *says, Move move) {
    const double *now = move.climber->harm[move.climber->rung], *then = move.climber->harm[move.rung];
    double gain = 0;
    for (int i = 0; i < search->pieces; i++) gain += says[i] * (now[i] - then[i]);
    return gain / added_cost(move);
}

// The move that takes the most harm away for the time that it costs.
static Move best_climb(const Search *search) {
    Arena arena = {0};
    const double *says = pieces_says(&arena, search);
    double most = 0;
    Move best = {0};
    LIST_EACH (climber, search->climbers) {
        for (Move move = {climber, climber->rung + 1}; move.rung < RUNG_COUNT; move.rung++) {
            if (!climber->harm[move.rung]) continue;
            double gain = harm_for_cost(search, says, move);
            if (gain <= most) continue;
            most = gain;
            best = move;
        }
    }
    arena_free(&arena);
    return best;
}

// The move down that adds the least harm for the time that it saves, up to `room`, and leaves the prediction within the
// limit.
static Move best_descent(const Search *search, double limit, double room) {
    Arena arena = {0};
    const double *says = pieces_says(&arena, search);
    double least = INFINITY;
    Move best = {0};
    LIST_EACH (climber, search->climbers) {
        for (Move move = {climber, RUNG_DEFAULT}; move.rung < climber->rung; move.rung++) {
            const double *now = climber->harm[climber->rung], *then = climber->harm[move.rung];
            bool fits = then && -added_cost(move) <= room;
            for (int i = 0; fits && i < search->pieces; i++)
                fits = search->correction[i] * (search->harm[i] + then[i] - now[i]) <= limit;
            double loss = fits ? harm_for_cost(search, says, move) : INFINITY;
            if (loss >= least) continue;
            least = loss;
            best = move;
        }
    }
    arena_free(&arena);
    return best;
}

void descend(Search *search, double limit, double least_cost) {
    for (Move move; (move = best_descent(search, limit, search_cost(search) - least_cost)).climber;)
        make_move(search, move);
}

// Climbs until the prediction fits, then lets down the layers that turned out not to be needed.
void plan_rungs(Search *search, double limit, double least_cost) {
    LIST_EACH (climber, search->climbers) climber->rung = RUNG_DEFAULT;
    sum_harm(search);
    for (Move move;
         (worst_predicted(search) > limit || search_cost(search) < least_cost) && (move = best_climb(search)).climber;)
        make_move(search, move);
    descend(search, limit, least_cost);
}

bool climb_further(Search *search, double cost) {
    double before = search_cost(search);
    for (Move move; search_cost(search) < before + cost && (move = best_climb(search)).climber;)
        make_move(search, move);
    return search_cost(search) > before;
}
