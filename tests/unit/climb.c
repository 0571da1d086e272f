// Checks the choice of layers to raise, on harms whose cheapest answer is known.
#include "quant/budget/search.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { LAYERS = 4, PIECES = 2 };

typedef struct Case {
    const char *name;
    double harms[LAYERS][PIECES], costs[LAYERS], limit, least_cost;
    const char *raised; // an x for each
    double further;     // the cost that is then climbed
    double slack;       // the limit that is then descended to, or 0
    bool pools;
} Case;

static Case cases[] = {
    {"one layer serves two outputs", {{4, 4}, {5, 0}, {0, 5}, {0, 0}}, {1, 1, 1, 1}, 5, 0, "x...", 0, 0, false},
    {"a dear layer makes a cheap one needless", {{2}, {9}, {1}, {1}}, {1, 9, 9, 9}, 4, 0, ".x..", 0, 0, false},
    {"one harm dwarfs the others", {{1e6}, {3e-12}, {1e-12}, {1e-12}}, {1, 1, 1, 1}, 2.5e-12, 0, "xx..", 0, 0, false},
    {"a harm that only one piece missed is pooled",
     {{1, 3}, {6, 1}, {1, 3}, {1, 3}},
     {1, 1, 1, 1},
     7.3,
     0,
     ".x..",
     0,
     0,
     true},
    {"and unpooled, takes a layer more", {{1, 3}, {6, 1}, {1, 3}, {1, 3}}, {1, 1, 1, 1}, 7.3, 0, "xx..", 0, 0, false},
    {"a layer that ruins one piece is raised alone",
     {{1e6, 1}, {0.1, 1}, {0.1, 1}, {0.1, 1}},
     {1, 1, 1, 1},
     3,
     0,
     "x...",
     0,
     0,
     true},
    {"a cost that failed is passed", {{4}, {3}, {2}, {1}}, {1, 1, 1, 1}, 9, 3, "xxx.", 0, 0, false},
    {"slack goes to the layers that save most for their harm",
     {{4}, {2}, {2}, {9}},
     {4, 3, 3, 1},
     0,
     0,
     "x..x",
     0,
     4,
     false},
    {"and no further than a cost that failed", {{4}, {1}, {2}, {9}}, {4, 3, 3, 1}, 0, 7, "x.xx", 0, 4, false},
    {"a further climb keeps what was raised", {{4}, {1}, {3}, {2}}, {1, 1, 1, 1}, 6, 0, "x.x.", 0.5, 0, false},
    {"and stops where nothing is gained", {{4}, {0}, {3}, {0}}, {1, 1, 1, 1}, 6, 0, "x.x.", 9, 0, false},
};

static bool holds(Case *given) {
    double none[PIECES] = {0}, harm[PIECES], correction[PIECES] = {1, 1};
    Climber climbers[LAYERS];
    for (int i = 0; i < LAYERS; i++)
        climbers[i] = (Climber){.harm = {given->harms[i], NULL, none}, .cost = {0, 0, given->costs[i]}};
    Search search = {
        .pieces = PIECES, .climbers = {.items = climbers, .count = LAYERS}, .correction = correction, .harm = harm};
    if (given->pools) pool_harms(&search, RUNG_DEFAULT, PIECES);
    plan_rungs(&search, given->limit, given->least_cost);
    climb_further(&search, given->further);
    if (given->slack) descend(&search, given->slack, given->least_cost);
    char raised[LAYERS + 1] = "";
    for (int i = 0; i < LAYERS; i++) raised[i] = climbers[i].rung == RUNG_FLOAT ? 'x' : '.';
    if (!strcmp(raised, given->raised)) return true;
    fprintf(stderr, "%s: raised %s, and not %s\n", given->name, raised, given->raised);
    return false;
}

int main(void) {
    bool ok = true;
    for (int i = 0; i < COUNT_OF(cases); i++) ok &= holds(&cases[i]);
    return !ok;
}
