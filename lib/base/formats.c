// Parses lists of formats, which take in those of trtexec's --inputIOFormats.
#include "base/formats.h"
#include "base/words.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FORMATS_HINT "formats such as fp16, uint8:hwc, int8:scale=0.02 or image=fp16:hwc"

static const struct {
    const char *names;
    DType type;
} TYPES[] = {{"fp32 float32", TYPE_F32}, {"fp16 float16", TYPE_F16}, {"bf16 bfloat16", TYPE_BF16},
             {"fp8", TYPE_F8E4M3},       {"int8", TYPE_I8},          {"uint8", TYPE_U8},
             {"int32", TYPE_I32},        {"int64", TYPE_I64},        {"bool", TYPE_BOOL}};

static bool parse_type(const char *word, DType *type) {
    for (int i = 0; i < COUNT_OF(TYPES); i++)
        if (is_listed(TYPES[i].names, word, strlen(word))) return (*type = TYPES[i].type);
    return false;
}

// Of several layouts joined by +, any will do.
static bool parse_layout(const char *word, PortFormat *format, Error *err) {
    for (size_t length, at = 0; (length = strcspn(word + at, "+")); at += length + (word[at + length] == '+')) {
        format->channels_last = is_listed("hwc dhwc nhwc", word + at, length);
        if (format->channels_last || is_listed("chw nchw linear", word + at, length)) return true;
    }
    if (!strstr(word, "hw") && !strstr(word, "dla")) {
        error_set(err, "\"%s\" is neither a type nor a layout", word);
        return error_hint(err, FORMATS_HINT);
    }
    error_set(err, "the layout %s packs or pads channels, and a plan's tensors are dense", word);
    return error_hint(err, "chw or hwc");
}

static bool parse_part(const char *part, PortFormat *format, Error *err) {
    bool is_scale = !strncmp(part, "scale=", strlen("scale="));
    if (!is_scale && strncmp(part, "zero=", strlen("zero=")) != 0)
        return parse_type(part, &format->type) || parse_layout(part, format, err);
    char *end;
    const char *text = strchr(part, '=') + 1;
    double number = *(is_scale ? &format->scale : &format->zero) = strtod(text, &end);
    return (end > text && !*end && isfinite(number) && (is_scale ? number > 0 : number == floor(number))) ||
           error_set(err, "\"%s\" is not %s", text, is_scale ? "a number above 0" : "a whole number");
}

// A name may hold colons and equals signs, so it ends at the last of those that follows no setting's key.
static char *take_name(char *entry, PortFormat *format) {
    for (char *at = entry + strlen(entry); (at = memrchr(entry, '=', at - entry));) {
        char *colon = memrchr(entry, ':', at - entry);
        if (colon && is_listed("scale zero", colon + 1, at - colon - 1)) continue;
        *at = 0;
        format->name = entry;
        return at + 1;
    }
    return entry;
}

bool formats_parse(Arena *arena, const char *text, PortFormats *formats, Error *err) {
    *formats = (PortFormats){0};
    for (char *rest = arena_printf(arena, "%s", text ? text : ""), *entry; (entry = strtok_r(rest, ",", &rest));) {
        PortFormat format = {0};
        char *parts = take_name(entry + strspn(entry, " "), &format);
        for (char *part; (part = strtok_r(parts, ": ", &parts));)
            if (!parse_part(part, &format, err)) return false;
        if ((format.scale || format.zero) &&
            (!format.scale || !format.type || dtype_bytes(format.type) != 1 || format.type == TYPE_BOOL))
            return error_set(err, "a scale goes with int8, uint8 or fp8, and a zero goes with a scale");
        if (format.zero && (dtype_is_float(format.type) || format.zero < dtype_info(format.type)->lowest ||
                            format.zero > dtype_info(format.type)->highest))
            return error_set(err, "%g is no zero point for %s", format.zero, dtype_name(format.type));
        if (formats->count && !format.name != !formats->items[0].name)
            return error_set(err, "some formats have a name and some have none");
        LIST_PUSH(arena, *formats, format);
    }
    return true;
}

const char *formats_text(Arena *arena, const PortFormats *formats) {
    Text text = {.arena = arena};
    LIST_EACH (format, *formats) {
        text_printf(&text, "%s%s=", text.chars ? "," : "", format->name);
        for (int i = 0; i < COUNT_OF(TYPES); i++)
            if (TYPES[i].type == format->type)
                text_printf(&text, "%.*s:", (int)strcspn(TYPES[i].names, " "), TYPES[i].names);
        text_printf(&text, "%s", format->channels_last ? "hwc" : "chw");
        if (format->scale) text_printf(&text, ":scale=%.9g:zero=%g", format->scale, format->zero);
    }
    return text.chars ? text.chars : "";
}
