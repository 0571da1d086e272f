// The harness's command line. It prints a line for each failure, and a count.
//
//     harness [OPTION..] [PATTERN]                   the cases whose names match; see docs/internals/testing.md
//     harness --random COUNT [--seed FIRST] ..       random graphs; on the CPU, each also unfused
#include "harness.h"

#include "cli/options.h"
#include "runtime/device.h"

#include <regex.h>
#include <stdio.h>
#include <stdlib.h>

static const Case *const tables[] = {body_cases, anchor_cases,  product_cases,   general_cases, tuned_cases,
                                     map_cases,  control_cases, attention_cases, step_cases};

typedef struct Session {
    Settings settings;
    int64_t shard, shards, seen, ran, failed;
    Coverage coverage;
    bool list;
} Session;

static void print_coverage(const Coverage *coverage) {
    printf("%lld of %lld elements had no bound\n", (long long)coverage->unbounded, (long long)coverage->elements);
}

static void run_case(Session *session, const Case *c, uint64_t seed) {
    if (session->seen++ % session->shards != session->shard) return;
    Error err;
    session->ran++;
    if (session->list || session->settings.verbose) printf("%s\n", c->name);
    if (session->list) return;
    Coverage own = {0};
    bool passed = case_passes(c, seed, &session->settings, &own, &err);
    session->coverage.elements += own.elements;
    session->coverage.unbounded += own.unbounded;
    if (session->settings.verbose) print_coverage(&own);
    if (passed) return;
    session->failed++;
    printf("FAILED %s: %s\n", c->name, err.message);
}

static bool run_tables(Session *session, const char *pattern, Error *err) {
    regex_t names;
    if (regcomp(&names, pattern, REG_EXTENDED | REG_NOSUB) != 0) return error_set(err, "%s is no pattern", pattern);
    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const Case *c = tables[i]; c->name; c++)
            if (regexec(&names, c->name, 0, NULL, 0) == 0) run_case(session, c, 1);
    regfree(&names);
    return true;
}

static bool run_session(Arena *arena, Session *session, int argc, char **argv, Error *err) {
    const char *device = "cpu", *shard = "0/1";
    int64_t candidates = 3, every = 1, random = 0, seed = 0, target = 0;
    const Option options[] = {
        TEXT_OPTION("device", &device, "DEVICE", "where to run"),
        INTEGER_OPTION("sm", &target, "N", "only build, for this GPU target"),
        TEXT_OPTION("tactic", &session->settings.tactic, "PATTERN", "in place of each case's own"),
        TEXT_OPTION("shard", &shard, "I/N", "run every Nth case"),
        INTEGER_OPTION("candidates", &candidates, "N", "per kernel; on the CPU, instruction sets", .low = 1),
        INTEGER_OPTION("every", &every, "N", "take candidates this far apart", .low = 1),
        INTEGER_OPTION("random", &random, "COUNT", "run random graphs in place of the cases"),
        INTEGER_OPTION("seed", &seed, "FIRST", "of the random graphs"),
        FLAG_OPTION("exact", &session->settings.exact, "no guard bytes, for a sanitizer"),
        FLAG_OPTION("typical", &session->settings.typical, "only the typical sizes"),
        FLAG_OPTION("unfused", &session->settings.unfused, "also build with no rewrites"),
        FLAG_OPTION("verbose", &session->settings.verbose, "print graphs and kernels"),
        FLAG_OPTION("list", &session->list, "name the cases"),
        {0}};
    CommandLine line = {0};
    if (!options_parse(arena, options, argc, argv, &line, err) || !device_parse(device, &session->settings.device, err))
        return false;
    char *slash;
    session->shard = strtol(shard, &slash, 10);
    session->shards = *slash == '/' ? strtol(slash + 1, NULL, 10) : 0;
    if (session->shard < 0 || session->shard >= session->shards) return error_set(err, "%s is no shard", shard);
    session->settings.candidates = (int)candidates;
    session->settings.target = (int)target;
    session->settings.every = (int)every;
    session->settings.unfused |= random && !target && session->settings.device == DEVICE_CPU;
    for (int64_t i = seed; i < seed + random; i++)
        run_case(session, &(Case){arena_printf(arena, "--random 1 --seed %lld", (long long)i), .build = random_graph},
                 i);
    return random || run_tables(session, line.operands.count ? line.operands.items[0] : "", err);
}

int main(int argc, char **argv) {
    Arena arena = {0};
    Session session = {0};
    Error err;
    setvbuf(stdout, NULL, _IOLBF, 0);
    bool understood = run_session(&arena, &session, argc, argv, &err);
    arena_free(&arena);
    if (session.coverage.elements) print_coverage(&session.coverage);
    if (!understood)
        fprintf(stderr, "harness: %s\n", err.message);
    else if (!session.list)
        printf("%lld of %lld passed\n", (long long)(session.ran - session.failed), (long long)session.ran);
    return !understood ? 2 : session.failed || !session.seen;
}
