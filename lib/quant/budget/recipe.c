// Reads and makes recipes.
#include "quant/budget/recipe.h"

#include "base/json.h"
#include "base/words.h"
#include "quant/network/family.h"

#include <string.h>

static const struct {
    const char *key, *names;
    size_t offset;
} fields[] = {
    {"method", METHOD_NAMES, offsetof(Settings, method)},
    {"smoothing", SWITCH_NAMES, offsetof(Settings, smoothing)},
    {"bias_correction", SWITCH_NAMES, offsetof(Settings, bias_correction)},
    {"rounding", ROUNDING_NAMES, offsetof(Settings, rounding)},
    {"scales", SYMMETRY_NAMES, offsetof(Settings, symmetry)},
    {"float", FLOAT_NAMES, offsetof(Settings, float_type)},
    {"effort", EFFORT_NAMES, offsetof(Settings, effort)},
    {"block_size", BLOCK_NAMES, offsetof(Settings, block)},
    {"padded_shifts", SHIFTS_NAMES, offsetof(Settings, padded_shifts)},
};

static int *field_of(Settings *settings, int field) { return (int *)((char *)settings + fields[field].offset); }

void settings_fill_defaults(Settings *settings) {
    for (int i = 0; i < COUNT_OF(fields); i++) *field_of(settings, i) = MAX(*field_of(settings, i), 0);
}

const char *precision_name(Precision precision) {
    static const char *const names[] = {"int4", "int8", "fp8", "fp16", "fp32"};
    return names[precision];
}

static json_t *name_at(const char *names, int place) {
    for (; place > 0; place--) names = strchr(names, '|') + 1;
    return json_stringn(names, strcspn(names, "|"));
}

static bool read_name(const json_t *value, const char *names, int *place, Error *err) {
    char number[32];
    snprintf(number, sizeof number, "%lld", json_integer_value(value));
    const char *text = json_is_integer(value) ? number : json_string_value(value), *name = names;
    for (*place = 0; text && *name; ++*place) {
        size_t length = strcspn(name, "|");
        if (strlen(text) == length && !strncasecmp(name, text, length)) return true;
        name += length + (name[length] == '|');
    }
    return text ? error_set(err, "\"%s\" is not one of %s", text, names) : error_set(err, "expected one of %s", names);
}

static bool read_setting(const char *key, const json_t *value, Settings *settings, Error *err) {
    Nearest nearest = {.typed = key};
    for (int i = 0; i < COUNT_OF(fields); i++) {
        nearest_offer(&nearest, fields[i].key);
        if (strcmp(key, fields[i].key) != 0) continue;
        int place;
        if (!read_name(value, fields[i].names, &place, err)) return error_context(err, "setting \"%s\"", key);
        if (*field_of(settings, i) == UNSET) *field_of(settings, i) = place;
        return true;
    }
    error_set(err, "there is no setting \"%s\"", key);
    return nearest.best && error_hint(err, "\"%s\"", nearest.best);
}

bool recipe_read_settings(const json_t *recipe, QuantOptions *options, Error *err) {
    json_t *version = json_object_get(recipe, "version"), *settings = json_object_get(recipe, "settings");
    json_t *precisions = json_object_get(recipe, "precisions"), *value;
    if (!json_is_object(json_object_get(recipe, "layers")))
        return error_set(err, "is no recipe: it has no object \"layers\"");
    if (version && json_integer_value(version) != RECIPE_VERSION)
        return error_set(err, "its \"version\" is not %d, the one that this tool reads", RECIPE_VERSION);
    if ((settings && !json_is_object(settings)) || (precisions && !json_is_array(precisions)))
        return error_set(err, "\"settings\" must be an object, and \"precisions\" a list");
    const char *key;
    json_object_foreach (settings, key, value) {
        if (!read_setting(key, value, &options->settings, err)) return false;
    }
    bool were_given = memchr(options->allowed, true, sizeof options->allowed);
    for (size_t i = 0; i < json_array_size(precisions); i++) {
        int precision;
        if (!read_name(json_array_get(precisions, i), PRECISION_NAMES, &precision, err))
            return error_context(err, "\"precisions\"");
        options->allowed[precision] |= !were_given;
    }
    return true;
}

static void read_smoothing(const json_t *smoothed, Quantizer *q, const Layer *layer) {
    for (int i = 0; i < layer->activations.count; i++) {
        const json_t *value = json_array_get(smoothed, i);
        if (json_is_boolean(value))
            q->families[layer->activations.items[i]->id]->smoothing =
                json_is_true(value) ? SMOOTHING_ALWAYS : SMOOTHING_NEVER;
    }
}

// For each input, whether its family has factors; null for one that is not in INT8.
static json_t *describe_smoothing(const Quantizer *q, const Layer *layer) {
    json_t *smoothed = json_array();
    Coding *const *codings = q->codings[PRECISION_INT8];
    LIST_EACH (input, layer->activations) {
        bool is_coded = codings[(*input)->id], has_factors = false;
        LIST_EACH (member, q->families[(*input)->id]->members)
            has_factors |= codings[member->activation->id] && codings[member->activation->id]->factors;
        json_array_append_new(smoothed, is_coded ? json_boolean(has_factors) : json_null());
    }
    return smoothed;
}

// An entry is a precision, or an object with one.
static bool read_layer(const json_t *entry, Quantizer *q, const Layer *layer, Choice *choice, Error *err) {
    int precision;
    if (!read_name(json_is_object(entry) ? json_object_get(entry, "precision") : entry, PRECISION_NAMES, &precision,
                   err))
        return false;
    const char *obstacle = precision_obstacle(q, layer, precision), *reason = record_text(entry, "reason");
    if (obstacle) return error_set(err, "cannot be %s: %s", precision_name(precision), obstacle);
    read_smoothing(json_object_get(entry, "smoothed"), q, layer);
    if (!choice->fixed)
        *choice = (Choice){precision, arena_printf(q->arena, "%s", reason ? reason : "set by a recipe"), .fixed = true};
    return true;
}

static bool refuse_name(const Network *network, const char *name, Error *err) {
    Nearest nearest = {.typed = name};
    LIST_EACH (layer, network->layers) nearest_offer(&nearest, (*layer)->name);
    error_set(err, "the model has no node \"%s\"", name);
    return nearest.best ? error_hint(err, "\"%s\"", nearest.best)
                        : error_hint(err, "a recipe that was made for this model");
}

bool recipe_read_layers(const json_t *recipe, Quantizer *q, Choice *choices, Error *err) {
    json_t *layers = json_object_get(recipe, "layers"), *entry;
    Map used = {.arena = q->arena};
    LIST_EACH (each, q->network->layers) {
        const Layer *layer = *each;
        entry = json_object_get(layers, layer->name);
        if (!entry) continue;
        map_put(&used, layer->name, layer);
        if (!read_layer(entry, q, layer, &choices[layer->id], err))
            return error_context(err, "node \"%s\"", layer->name);
    }
    const char *name;
    json_object_foreach (layers, name, entry) {
        if (!map_get(&used, name)) return refuse_name(q->network, name, err);
    }
    return true;
}

json_t *recipe_make(const Quantizer *q, const Choice *choices) {
    json_t *precisions = json_array(), *settings = json_object(), *layers = json_object();
    for (int precision = 0; precision < PRECISION_COUNT; precision++)
        if (q->options.allowed[precision]) json_array_append_new(precisions, json_string(precision_name(precision)));
    for (int i = 0; i < COUNT_OF(fields); i++)
        json_object_set_new(settings, fields[i].key, name_at(fields[i].names, *field_of(q->settings, i)));
    LIST_EACH (each, q->network->layers) {
        const Layer *layer = *each;
        const Choice *choice = &choices[layer->id];
        bool is_set_apart = choice->fixed && (layer->role == ROLE_NONE ? choice->precision == PRECISION_FP32
                                                                       : choice->precision != PRECISION_INT8);
        if (!(layer->traits & TRAIT_PRODUCT) && layer->role != ROLE_READER && !is_set_apart) continue;
        bool may_smooth = choice->precision == PRECISION_INT8 && q->settings->smoothing == SWITCH_ON;
        json_object_set_new(layers, layer->name,
                            json_pack("{so ss so so*}", "operator", json_text(layer->node->op_type), "precision",
                                      precision_name(choice->precision), "reason", json_text(choice->reason),
                                      "smoothed", may_smooth ? describe_smoothing(q, layer) : NULL));
    }
    return json_pack("{si so so so}", "version", RECIPE_VERSION, "precisions", precisions, "settings", settings,
                     "layers", layers);
}
