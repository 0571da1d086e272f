// Pairs the inputs and outputs of a model's state.
#include "onnx/pairs.h"

#include "base/words.h"

#include <string.h>

static bool has_name(OnnxValues values, const char *name) {
    LIST_EACH (value, values)
        if (!strcmp((*value)->name, name)) return true;
    return false;
}

static OnnxValues outputs_of(const OnnxModel *model) {
    return (OnnxValues){.items = model->graph->output, .count = (int)model->graph->n_output};
}

// So that a pair such as audio_in and audio_out is not taken for one.
static bool sounds_like_state(const char *name) {
    static const char *const words[] = {"past", "cache", "state", "mem", "hidden", "cell", "hist"};
    for (int i = 0; i < COUNT_OF(words); i++)
        if (strcasestr(name, words[i])) return true;
    return (*name == 'h' || *name == 'c') && (!name[1] || strchr("0_", name[1]));
}

// The output that an exporter would have named after the input, or NULL.
static const char *usual_output(Arena *arena, OnnxValues outputs, const char *input) {
    // A part of the input's name, and what takes its place. An empty part is the name's start.
    static const char *const changes[][2] = {{"past_key_values", "present"},
                                             {"past", "present"},
                                             {"_in", "_out"},
                                             {"in_", "out_"},
                                             {"input", "output"},
                                             {"prev", "next"},
                                             {"old", "new"},
                                             {"h0", "hn"},
                                             {"c0", "cn"},
                                             {"", "new_"},
                                             {"", "out_"},
                                             {"", "next_"},
                                             {"", "present_"},
                                             {"", "updated_"}};
    static const char *const endings[] = {"_out", "_next", "_new", "N", "n"};
    for (int i = 0; i < COUNT_OF(changes) + COUNT_OF(endings); i++) {
        const char *part = i < COUNT_OF(changes) ? strstr(input, changes[i][0]) : NULL;
        const char *name = i >= COUNT_OF(changes) ? arena_printf(arena, "%s%s", input, endings[i - COUNT_OF(changes)])
                           : part ? arena_printf(arena, "%.*s%s%s", (int)(part - input), input, changes[i][1],
                                                 part + strlen(changes[i][0]))
                                  : NULL;
        if (name && has_name(outputs, name)) return name;
    }
    return NULL;
}

static bool add_pair(Arena *arena, StatePairs *pairs, StatePair pair, Error *err) {
    LIST_EACH (other, *pairs)
        if (!strcmp(other->input, pair.input) || !strcmp(other->output, pair.output))
            return error_set(err, "--state: %s=%s and %s=%s share a name", other->input, other->output, pair.input,
                             pair.output);
    LIST_PUSH(arena, *pairs, pair);
    return true;
}

static bool pair_by_names(Arena *arena, const OnnxModel *model, StatePairs *pairs, Error *err) {
    OnnxValues inputs = onnx_fed_inputs(arena, model->graph);
    LIST_EACH (input, inputs) {
        const char *name = (*input)->name;
        const char *output = sounds_like_state(name) ? usual_output(arena, outputs_of(model), name) : NULL;
        if (output && !add_pair(arena, pairs, (StatePair){name, output}, err)) return false;
    }
    if (pairs->count) return true;
    error_set(err, "--state auto: no input and output have names that exporters give a state");
    return error_hint(err, "--state IN=OUT,.. with names that onnx-info lists");
}

static bool check_name(OnnxValues values, const char *kind, const char *name, Error *err) {
    if (has_name(values, name)) return true;
    Nearest nearest = {.typed = name};
    LIST_EACH (value, values) nearest_offer(&nearest, (*value)->name);
    error_set(err, "--state: the model has no %s \"%s\"", kind, name);
    return nearest.best ? error_hint(err, "%s", nearest.best)
                        : error_hint(err, "--state IN=OUT,.. with names that onnx-info lists");
}

static char *trimmed(char *text) {
    text += strspn(text, " ");
    for (size_t length = strlen(text); length && text[length - 1] == ' '; length--) text[length - 1] = 0;
    return text;
}

bool onnx_state_pairs(Arena *arena, const OnnxModel *model, const char *text, StatePairs *pairs, Error *err) {
    *pairs = (StatePairs){0};
    if (!text) return true;
    if (!strcmp(text, "auto")) return pair_by_names(arena, model, pairs, err);
    OnnxValues inputs = onnx_fed_inputs(arena, model->graph);
    for (char *rest = arena_printf(arena, "%s", text), *item; (item = strsep(&rest, ","));) {
        char *sign = strchr(item, '=');
        if (!sign) {
            error_set(err, "--state: \"%s\" is not IN=OUT", item);
            return error_hint(err, "--state auto, or such as --state state=stateN,cache=cache_out");
        }
        *sign = 0;
        StatePair pair = {trimmed(item), trimmed(sign + 1)};
        if (!check_name(inputs, "input", pair.input, err) ||
            !check_name(outputs_of(model), "output", pair.output, err) || !add_pair(arena, pairs, pair, err))
            return false;
    }
    return true;
}
