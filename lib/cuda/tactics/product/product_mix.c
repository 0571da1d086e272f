// Works out from a kernel's addresses whether each thread of the product before it holds all that it reads.
#include "cuda/tactics/product/product_mix.h"

#include "cuda/emit/emitter.h"
#include "cuda/tactics/join.h"
#include "cuda/tactics/product/product_norm.h"
#include "program/uses.h"

#include <string.h>

enum { LARGEST_GROUP = 256, WIDEST_RUN = 8, QUAD = 4, FARTHEST_READER = 32 };

Plane plane_of_rows(const Shape *space, Dim rows, int64_t columns) {
    Plane plane = {.rows = rows, .columns = dim_int(rows->pool, columns)};
    Dim flat = dim_add(dim_muli(dim_axis(AXIS_ROW, rows), columns), dim_axis(AXIS_COLUMN, plane.columns));
    split_position(flat, space->dims, space->rank, plane.axes);
    return plane;
}

// For each column, where a load reads in its own row of the product's result; NULL if it reads anywhere else.
static const int *sources_of(const Site *site, const Plane *plane, const Instruction *load, const BodyTensor *result) {
    Dim row = dim_add(result->offset, dim_mul(dim_axis(AXIS_ROW, plane->rows), result->row_stride));
    Dim column = dim_sub(dim_substitute(load->offset, plane->axes), row);
    if (load->kind != DO_LOAD || load->type != result->type || column->axes & BY_ROW ||
        dim_mentions_symbol(column, 0, INT32_MAX))
        return NULL;
    int *sources = NEW_ARRAY(site->arena, int, plane->columns->value);
    for (int64_t place[MAX_RANK] = {0}; place[AXIS_COLUMN] < plane->columns->value; place[AXIS_COLUMN]++)
        sources[place[AXIS_COLUMN]] = (int)site_index(site, column, place);
    return sources;
}

// Makes anchors of the loads of the product's result. The one that is normed comes first.
static bool take_inputs(const Site *site, const Kernel *next, ProductMix *mix, const BodyTensor *result,
                        const Instruction *normed) {
    mix->kernel = *next;
    mix->kernel.body.items = arena_copy(site->arena, next->body.items, next->body.count * sizeof(Instruction));
    mix->input_count = normed != NULL;
    LIST_EACH (load, next->body) {
        if (!instruction_touches_memory(load) || load->buffer != result->buffer) continue;
        int number = load == normed ? 0 : mix->input_count++;
        if (number == MOST_MIX_INPUTS || !(mix->sources[number] = sources_of(site, &mix->plane, load, result)))
            return false;
        mix->kernel.body.items[load - next->body.items] =
            (Instruction){DO_ANCHOR, load->type, .buffer = number, .axes = load->axes};
    }
    for (int column = 0; normed && mix->sources[0] && column < mix->plane.columns->value; column++)
        if (mix->sources[0][column] != mix->sources[0][column - column % mix->normed] + column % mix->normed)
            return false;
    return mix->sources[0] != NULL;
}

bool mix_takes_result(const Product *product) {
    const BodyTensor *result = product->body.stores.items;
    return product->weights && dim_is_constant(product->columns) && !product->body.loads.count &&
           product->body.stores.count == 1 && result->offset && class_of(result->type) == CLASS_F32 &&
           dtype_bytes(result->type) >= 2;
}

bool mix_read(const Site *site, const Kernel *next, Plane plane, const BodyTensor *result, ProductMix *mix) {
    const Instruction *normed = NULL;
    *mix = (ProductMix){.plane = plane};
    if (next->op == OP_REDUCE) {
        bool centred = false;
        int last = next->space.rank - 1;
        if (next->reduced == 1U << last && dim_is_constant(next->space.dims[last]))
            normed = normed_load(next, &centred);
        if (!normed || plane.columns->value % next->space.dims[last]->value) return false;
        mix->reductions = 1 + centred;
        mix->normed = (int)next->space.dims[last]->value;
    }
    return take_inputs(site, next, mix, result, normed);
}

// Whether every group, and every lane of a quad, reads the same of its own registers.
static bool stays_in_thread(const ProductMix *mix) {
    int width = mix->width, span = QUAD * width;
    if (mix->result_group % span || mix->plane.columns->value % mix->result_group) return false;
    for (int k = 0; k < mix->input_count; k++)
        for (int column = 0; column < mix->plane.columns->value; column++) {
            int within = column % mix->result_group, lane = within % span / width;
            int first = mix->sources[k][within - lane * width];
            if (first < 0 || first >= mix->group || first % span >= width ||
                mix->sources[k][column] != column / mix->result_group * mix->group + first + lane * width)
                return false;
        }
    return true;
}

// The widest runs, and for those the smallest groups. A norm's group is given.
static bool find_groups(ProductMix *mix, int ratio) {
    for (mix->width = WIDEST_RUN; mix->width >= 2; mix->width /= 2)
        for (mix->result_group = QUAD * mix->width; mix->result_group * ratio <= LARGEST_GROUP;
             mix->result_group += QUAD * mix->width) {
            mix->group = mix->result_group * ratio;
            if ((!mix->normed || mix->group == mix->normed) && stays_in_thread(mix)) return true;
        }
    return false;
}

static bool repeats_loads(const ProductMix *mix) {
    Dim groups = dim_divi(mix->plane.columns, mix->result_group), size = dim_int(groups->pool, mix->result_group);
    Dim axes[MAX_RANK] = {[AXIS_COLUMN] =
                              dim_add(dim_mul(dim_axis(AXIS_LAYER, groups), size), dim_axis(AXIS_COLUMN, size))};
    LIST_EACH (load, mix->kernel.body) {
        Dim offset = load->kind == DO_LOAD ? dim_substitute(load->offset, mix->plane.axes) : NULL;
        if (offset && offset->axes & BY_ROW && dim_substitute(offset, axes)->axes >> AXIS_LAYER & 1) return false;
    }
    return true;
}

static void summarize_both(Site *site, BodySummary *first, const ProductMix *mix) {
    enum { PADDING_VALUES = 4 }; // around the two bodies' column terms
    BodySummary second = body_summarize_in(site, &mix->kernel, mix->plane);
    int ratio = mix->group / mix->result_group;
    first->element_bytes = mix->is_private ? 0 : first->element_bytes;
    LIST_EACH (store, second.stores) first->element_bytes += CEIL_DIV(dtype_bytes(store->type), ratio);
    first->element_operations += second.element_operations / ratio;
    first->column_values += second.column_values;
    first->fixed_values += second.fixed_values + PADDING_VALUES;
    first->column_is_constant &= second.column_is_constant;
    first->loads = second.loads;
}

static bool norms_in_place(const ProductMix *mix) {
    for (int column = 0; mix->reductions && column < mix->plane.columns->value; column++)
        if (mix->sources[0][column] != column) return false;
    return true;
}

bool mix_describe(Site *site, Product *product) {
    const Kernel *next = site->kernel + 1;
    const BodySummary *body = &product->body;
    if (!site->following || op_is_anchor(next->op) || site->kernel->op != OP_MATMUL || !mix_takes_result(product))
        return false;
    const BodyTensor *result = body->stores.items;
    Dim points = shape_count(site->program->dims, &next->space), all = dim_mul(body->rows, product->columns);
    int ratio = points == all ? 1 : dim_muli(points, 2) == all && next->op != OP_REDUCE ? 2 : 0;
    if (!ratio || product->columns->value % ratio || !kernel_read_count(next, result->buffer)) return false;
    ProductMix *mix = NEW(site->arena, ProductMix);
    if (!mix_read(site, next, plane_of_rows(&next->space, body->rows, product->columns->value / ratio), result, mix) ||
        (mix->input_count < 2 && !mix->reductions) || !norms_in_place(mix) || !find_groups(mix, ratio))
        return false;
    mix->repeats_loads = repeats_loads(mix);
    mix->is_private = site_encloses(site, 2, result->buffer);
    summarize_both(site, &product->body, mix);
    product->mix = mix;
    return true;
}

bool mix_fits(const Product *product, int columns) { return !product->mix || columns % product->mix->group == 0; }

static void mix_emit(Source *source, const Product *product, const ProductMix *mix) {
    Kernel first = with_wide_store(source->site->arena, product->kernel, 0);
    body_emit(
        source,
        &(BodyOptions){.name = "Unmixed", .kernel = &first, .width = mix->width, .own_stores = 2U | mix->is_private});
    body_emit(source,
              &(BodyOptions){.name = "Mixer", .kernel = &mix->kernel, .width = mix->width, .plane = &mix->plane});
    source_define(source, "MIX_GROUP", mix->group);
    source_define(source, "MIX_RESULT_GROUP", mix->result_group);
    source_define(source, "MIX_INPUTS", mix->input_count);
    source_define(source, "MIX_REDUCTIONS", mix->reductions);
    source_define(source, "MIX_REPEATS_LOADS", mix->repeats_loads);
    int span = QUAD * mix->width;
    text_printf(&source->definitions, "#define MIX_REGISTERS");
    for (int k = 0; k < mix->input_count; k++)
        for (int column = 0; column < mix->result_group; column++)
            if (column % span < mix->width)
                text_printf(&source->definitions, " %d,",
                            mix->sources[k][column] / span * mix->width + mix->sources[k][column] % span);
    text_printf(&source->definitions, "\n");
}

void product_emit_body(Source *source, const Product *product, int width) {
    source_define(source, "HAS_MIX", product->mix != NULL);
    if (product->mix)
        mix_emit(source, product, product->mix);
    else
        body_emit(source, &(BodyOptions){.width = width, .joins_groups = product->groups > 1});
}

typedef struct Hazard {
    const Kernel *product;
    bool found;
} Hazard;

static void note_hazard(void *context, int buffer, bool written) {
    Hazard *hazard = context;
    hazard->found |=
        kernel_stores_to(hazard->product, buffer) || (written && kernel_read_count(hazard->product, buffer));
}

// The first kernel that must come after the product, if it reads the result at several places; else NULL.
static Kernel *mixing_reader(Kernel *product, const Kernel *end) {
    Hazard hazard = {.product = product};
    Kernel *reader = product;
    while (!hazard.found && ++reader < end && reader - product <= FARTHEST_READER)
        kernel_buffers(reader, note_hazard, &hazard);
    if (!hazard.found || op_is_anchor(reader->op)) return NULL;
    LIST_EACH (store, product->body)
        if (store->kind == DO_STORE && kernel_read_count(reader, store->buffer) > 1) return reader;
    return NULL;
}

// Moves the kernels that read the product's result to just after it, where those between allow.
static void gather_readers(Kernel *product, const Kernel *end) {
    Kernel *place = product + 1;
    for (Kernel *reader = place; reader < end && reader - product <= FARTHEST_READER; reader++) {
        Kernel moved = *reader;
        Hazard hazard = {&moved, op_is_anchor(moved.op) || !kernel_reads_from(&moved, product)};
        for (const Kernel *passed = place; passed < reader && !hazard.found; passed++)
            kernel_buffers(passed, note_hazard, &hazard);
        if (hazard.found) continue;
        memmove(place + 1, place, (reader - place) * sizeof moved);
        *place++ = moved;
    }
}

void mix_reorder(Program *program) {
    LIST_EACH (step, program->steps) {
        for (int i = step->count - 1; step->kind == STEP_SEGMENT && i >= 0; i--) {
            Kernel *product = &program->kernels.items[step->first + i], moved = *product;
            Kernel *reader = product->op == OP_MATMUL ? mixing_reader(product, product + step->count - i) : NULL;
            if (!reader) continue;
            memmove(product, product + 1, (reader - product - 1) * sizeof *product);
            reader[-1] = moved;
        }
        for (int i = 0; step->kind == STEP_SEGMENT && program->states.count && i < step->count; i++) {
            Kernel *product = &program->kernels.items[step->first + i];
            if (product->op == OP_MATMUL) gather_readers(product, product + step->count - i);
        }
    }
}
