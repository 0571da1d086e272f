// Chooses the layers to raise, from the harm that each does and the time that it saves. Nothing is run here.
#include "quant/budget/search.h"

#include <math.h>
#include <string.h>

// How sharply a piece's say grows as it nears the worst one. To serve the worst alone would raise a set of layers for
// each output, where one set could serve them all.
static const double sharpness = 3;

void sum_harm(Search *search) {
    memset(search->harm, 0, sizeof(double) * (size_t)search->pieces);
    LIST_EACH (climber, search->climbers) {
        for (int i = 0; i < search->pieces; i++) search->harm[i] += climber->harm[climber->rung][i];
    }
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

// The move that takes the most harm away for the time that it costs, of those that cost at most `room`.
static Move best_climb(const Search *search, double room) {
    Arena arena = {0};
    double *says = NEW_ARRAY(&arena, double, search->pieces), worst = worst_predicted(search), most = 0;
    for (int i = 0; i < search->pieces && worst > 0; i++)
        says[i] = search->correction[i] * pow(search->correction[i] * search->harm[i] / worst, sharpness);
    Move best = {0};
    LIST_EACH (climber, search->climbers) {
        for (Move move = {climber, climber->rung + 1}; move.rung < RUNG_COUNT; move.rung++) {
            if (!climber->harm[move.rung] || added_cost(move) > room) continue;
            double gain = 0;
            for (int i = 0; i < search->pieces; i++)
                gain += says[i] * (climber->harm[climber->rung][i] - climber->harm[move.rung][i]);
            if (gain / added_cost(move) <= most) continue;
            most = gain / added_cost(move);
            best = move;
        }
    }
    arena_free(&arena);
    return best;
}

// The move down that saves the most time, up to `room`, and leaves the prediction within the limit.
static Move best_descent(const Search *search, double limit, double room) {
    Move best = {0};
    LIST_EACH (climber, search->climbers) {
        for (Move move = {climber, RUNG_DEFAULT}; move.rung < climber->rung; move.rung++) {
            const double *now = climber->harm[climber->rung], *then = climber->harm[move.rung];
            bool fits = then && -added_cost(move) <= room;
            for (int i = 0; fits && i < search->pieces; i++)
                fits = search->correction[i] * (search->harm[i] + then[i] - now[i]) <= limit;
            if (fits && (!best.climber || added_cost(move) < added_cost(best))) best = move;
        }
    }
    return best;
}

// Climbs until the prediction fits, then lets down the layers that turned out not to be needed.
void plan_rungs(Search *search, double limit, Costs costs) {
    LIST_EACH (climber, search->climbers) climber->rung = RUNG_DEFAULT;
    sum_harm(search);
    while (worst_predicted(search) > limit || search_cost(search) < costs.least) {
        Move move = best_climb(search, costs.most - search_cost(search));
        if (!move.climber) break;
        make_move(search, move);
    }
    for (Move move; (move = best_descent(search, limit, search_cost(search) - costs.least)).climber;)
        make_move(search, move);
}

bool climb_further(Search *search, double cost) {
    double before = search_cost(search);
    for (Move move; search_cost(search) < before + cost && (move = best_climb(search, INFINITY)).climber;)
        make_move(search, move);
    return search_cost(search) > before;
}
