// The tactic for users' own kernels: their source, and then plugin.cu.
#include "graph/plugin.h"
#include "base/file.h"
#include "cuda/tactics/general/dense.h"

#include <ctype.h>

static void offer(Site *site) {
    if (site->kernel->op == OP_PLUGIN) dense_offer(site, NULL, 0, site->kernel->attributes.plugin->plugin->name);
}

// Makes the compiler's messages about what follows name that line of the user's file.
static void blame_line(Source *source, const Plugin *plugin, int line) {
    char *name = arena_printf(source->site->arena, "%s", path_base(plugin->path));
    for (char *letter = name; *letter; letter++)
        if (!isalnum((unsigned char)*letter) && *letter != '.' && *letter != '-') *letter = '_';
    text_printf(&source->code, "#line %d \"%s\"\n", line, name);
}

// The expression for a Tensor whose data is at `address`.
static const char *tensor_text(Source *source, const char *qualifier, DType type, const Shape *shape,
                               const char *address) {
    Text text = {.arena = source->site->arena};
    const char *element = type == TYPE_BOOL ? "bool" : arena_printf(text.arena, "%s::Stored", source_type_name(type));
    text_printf(&text, "Tensor<%s%s>{(%s *)%s, %s, %d, {", qualifier, element, element, address,
                source_dim(source, shape_count(source->site->program->dims, shape), NULL), shape->rank);
    for (int axis = 0; axis < shape->rank; axis++)
        text_printf(&text, "%s, ", source_dim(source, shape->dims[axis], NULL));
    text_printf(&text, "}}");
    return text.chars;
}

static void define_settings(Source *source, const PluginCall *call) {
    text_printf(&source->code, "struct PluginAttributes {");
    LIST_EACH (setting, call->settings) {
        text_printf(&source->code, " %s %s", source_class_name(setting->type), setting->name);
        if (setting->is_list) text_printf(&source->code, "[%d]", setting->numbers.count);
        text_printf(&source->code, " = {");
        LIST_EACH (number, setting->numbers)
            text_printf(&source->code, "%s, ", source_number(source, setting->type, *number));
        text_printf(&source->code, "};");
    }
    text_printf(&source->code, " }; ");
}

static void define_call(Source *source, const PluginCall *call) {
    const Kernel *kernel = source->site->kernel;
    Text arguments = {.arena = source->site->arena};
    for (const Access *x = kernel->operands; x < kernel->operands + kernel->operand_count; x++)
        text_printf(
            &arguments, "%s%s", x == kernel->operands ? "" : ", ",
            tensor_text(source, "const ", x->type, &x->shape, source_buffer(source, x->type, x->buffer, x->offset)));
    LIST_EACH (output, call->outputs) {
        Dim start = dim_add(dim_muli(kernel->result.offset, dtype_bytes(kernel->result.type)), output->start);
        const char *address = source_buffer(source, TYPE_U8, kernel->result.buffer, start);
        text_printf(&arguments, ", %s", tensor_text(source, "", output->type, &output->shape, address));
    }
    blame_line(source, call->plugin, call->plugin->line);
    define_settings(source, call);
    text_printf(&source->code, "DEVICE void call_plugin(const Parameters &p) { plugins::%s(%s%s); }\n",
                call->plugin->name, arguments.chars, call->takes_settings ? ", PluginAttributes{}" : "");
}

static Dim block_count(Site *site, const PluginCall *call) {
    Shape first = call->outputs.items[0].shape;
    if (call->plugin->grid == GRID_FIXED) return site_int(site, call->plugin->blocks);
    if (call->plugin->grid == GRID_ELEMENTS)
        return dim_ceil_divi(shape_count(site->program->dims, &first), call->plugin->threads);
    first.rank = MAX(first.rank - 1, 0);
    return shape_count(site->program->dims, &first);
}

static void emit(Site *site, const void *choice) {
    (void)choice;
    const PluginCall *call = site->kernel->attributes.plugin;
    Source *source = source_new(site);
    source->launch.grid[0] = block_count(site, call);
    source->launch.block[0] = site_int(site, call->plugin->threads);
    source->launch.shared_bytes = site_int(site, call->plugin->shared_bytes);
    source_define(source, "PLUGIN_THREADS", call->plugin->threads);
    source_define(source, "MAX_TENSOR_RANK", MAX_RANK);
    text_printf(&source->code, "#include \"plugin.cuh\"\nnamespace plugins {\n");
    blame_line(source, call->plugin, 1);
    text_printf(&source->code, "%s\n\n}\n", call->plugin->source);
    define_call(source, call);
    source_launch(source, "plugin");
}

const Tactic plugin_tactic = {"plugin", offer, emit};
