// Works out from the kernels' addresses what a block of few_rows.cu can do of them.
#include "cuda/tactics/product/few_rows_join.h"

#include "cuda/tactics/join.h"
#include "cuda/tactics/product/product_norm.h"
#include "graph/build.h"
#include "schedule/schedule.h"

#include <stdlib.h>

// What a thread does for the followers, in one tile.
typedef struct FollowerTask {
    int32_t follower, column; // the first is -1 for nothing
    uint8_t places[MOST_MIX_INPUTS];
    int32_t first_normed;
} FollowerTask;

static void anchor_normed(Arena *arena, Leader *leader, const Instruction *load) {
    const Kernel *kernel = &leader->normed;
    leader->kernel.body.items = arena_copy(arena, kernel->body.items, kernel->body.count * sizeof *load);
    leader->kernel.body.items[load - kernel->body.items] = (Instruction){DO_ANCHOR, load->type, .axes = load->axes};
    Instruction store = *load;
    store.kind = DO_STORE;
    store.type = TYPE_F32;
    store.operands[0] = 0;
    leader->normed.body = (__typeof__(kernel->body)){0};
    LIST_PUSH(arena, leader->normed.body, *load);
    LIST_PUSH(arena, leader->normed.body, store);
}

const Leader *leader_describe(Site *site, const Kernel *kernel, const Product *product) {
    int size = dtype_bytes(product->a.type), last = kernel->space.rank - 1;
    Dim length = dim_divi(product->channel_bytes, size);
    if ((kernel->op != OP_POINTWISE && kernel->op != OP_REDUCE) || kernel->live_rows ||
        product->channel_bytes->value % VECTOR_BYTES || !kernel_stores_to(kernel, product->a.buffer) ||
        shape_count(site->program->dims, &kernel->space) != dim_mul(product->rows, length) ||
        kernel_reads_from(product->kernel, kernel) != 1 || kernel_reads_from(kernel, product->kernel))
        return NULL;
    Leader *leader = NEW(site->arena, Leader);
    *leader = (Leader){*kernel, *kernel, .plane = plane_of_rows(&kernel->space, product->rows, length->value)};
    if (kernel->op == OP_REDUCE) {
        bool centred = false, norms_rows = kernel->reduced == 1U << last && kernel->space.dims[last] == length;
        const Instruction *load = norms_rows ? normed_load(kernel, &centred) : NULL;
        if (!load) return NULL;
        leader->reductions = 1 + centred;
        anchor_normed(site->arena, leader, load);
    }
    leader->body = body_summarize_in(site, &leader->kernel, leader->plane);
    Dim row_stride = dim_is(product->rows, 1) ? length : dim_divi(product->a.row_bytes, size);
    leader->result = find_store(
        &leader->body, (BodyTensor){product->a.buffer, product->a.type, dim_divi(product->a.offset, size), row_stride});
    return leader->result >= 0 ? leader : NULL;
}

void leader_emit(Source *source, const Leader *leader, int width) {
    source_define(source, "HAS_LEADER", leader != NULL);
    if (!leader) return;
    bool is_private = site_encloses(source->site, 2, leader->body.stores.items[leader->result].buffer);
    BodyOptions options = {.name = "Lead", .kernel = &leader->kernel, .width = width, .plane = &leader->plane};
    options.own_stores = (unsigned)is_private << leader->result;
    body_emit(source, &options);
    if (leader->reductions)
        body_emit(source, &(BodyOptions){"Normed", &leader->normed, width, .own_stores = 1, .plane = &leader->plane});
    text_printf(&source->definitions, "#define LEAD_RESULT store%d\n", leader->result);
    source_define(source, "LEAD_REDUCTIONS", leader->reductions);
    source_define(source, "LEAD_TERMS_ARE_CONSTANT", leader->body.column_is_constant);
}

// The axes that move the kernel's first load of the result by whole rows number the rows, in whatever order it stores.
static Plane plane_by_strides(const Site *site, const Kernel *kernel, const BodyTensor *result) {
    const Instruction *load = kernel->body.items;
    while (!instruction_touches_memory(load) || load->buffer != result->buffer) load++;
    unsigned column_axes = 0;
    for (int axis = 0; axis < kernel->space.rank; axis++) {
        Dim stride = dim_stride(load->offset, axis);
        bool steps_rows = stride && !dim_is(stride, 0) && dim_known_multiple(stride, result->row_stride->value);
        if (!steps_rows && dim_is_constant(kernel->space.dims[axis])) column_axes |= 1U << axis;
    }
    return plane_make(site->program->dims, &kernel->space, column_axes, -1);
}

static bool describe_follower(const Site *site, const Product *product, const Kernel *kernel, ProductMix *mix) {
    const BodyTensor *result = product->body.stores.items;
    if (op_is_anchor(kernel->op) || kernel->live_rows || !kernel_read_count(kernel, result->buffer) ||
        kernel_reads_from(product->kernel, kernel))
        return false;
    Plane plane = plane_by_strides(site, kernel, result);
    if (plane.rows == product->rows && dim_is_constant(plane.columns) && mix_read(site, kernel, plane, result, mix))
        return true;
    Dim points = shape_count(site->program->dims, &kernel->space);
    int64_t columns = dim_typical(points) / MAX(dim_typical(product->rows), 1);
    return columns > 0 && dim_muli(product->rows, columns) == points &&
           mix_read(site, kernel, plane_of_rows(&kernel->space, product->rows, columns), result, mix);
}

const Followers *followers_describe(Site *site, const Product *product) {
    if (!mix_takes_result(product) || !dim_is_constant(product->body.stores.items->row_stride)) return NULL;
    Followers *followers = NEW(site->arena, Followers);
    for (const Kernel *next = product->kernel + 1;
         next <= site->kernel + site->following && followers->count < MOST_FOLLOWERS; next++) {
        bool is_apart = true;
        for (const Kernel *other = site->kernel; other < next; other++)
            is_apart &= other == product->kernel || !(kernel_reads_from(next, other) || kernel_reads_from(other, next));
        if (!is_apart || !describe_follower(site, product, next, &followers->mixes[followers->count])) break;
        followers->count++;
    }
    return followers->count ? followers : NULL;
}

// A column's number when the tiles are laid end to end.
static int dealt(ColumnTile tile, int column) {
    int run = tile.width / 2, within = column % tile.apart;
    int number = column / (2 * tile.apart) * (tile.apart / run) + within / run;
    return number * tile.width + column / tile.apart % 2 * run + within % run;
}

// Gives each result to a thread of the tile that holds its inputs. NULL when there is none.
static FollowerTask *deal_roles(Arena *arena, const Product *product, const Followers *followers, ColumnTile tile) {
    int columns = (int)product->columns->value, tiles = CEIL_DIV(columns, tile.width);
    if (2 * tile.apart != tile.width && columns % (2 * tile.apart)) return NULL;
    FollowerTask *roles = NEW_ARRAY(arena, FollowerTask, (size_t)tiles * tile.width);
    int *taken = NEW_ARRAY(arena, int, tiles);
    for (int i = 0; i < tiles * tile.width; i++) roles[i].follower = -1;
    for (int number = 0; number < followers->count; number++) {
        const ProductMix *mix = &followers->mixes[number];
        for (int column = 0; column < mix->plane.columns->value; column++) {
            int home = dealt(tile, mix->sources[0][column]) / tile.width;
            FollowerTask role = {number, .column = column};
            for (int k = 0; k < mix->input_count; k++) {
                int source = mix->sources[k][column];
                if (source < 0 || source >= columns || dealt(tile, source) / tile.width != home) return NULL;
                role.places[k] = dealt(tile, source) % tile.width;
            }
            if (mix->reductions) role.first_normed = role.places[0] - column % mix->normed;
            bool holds_group = role.first_normed >= 0 && role.first_normed + mix->normed <= tile.width &&
                               (!mix->reductions || 2 * tile.apart == tile.width);
            if (!holds_group || taken[home] == tile.width) return NULL;
            roles[home * tile.width + taken[home]++] = role;
        }
    }
    return roles;
}

ColumnTile followers_tile(const Product *product, const Followers *followers) {
    int distance = 0;
    for (const ProductMix *mix = followers->mixes; mix < followers->mixes + followers->count; mix++)
        for (int k = 1; k < mix->input_count; k++)
            distance = MAX(distance, abs(mix->sources[k][0] - mix->sources[0][0]));
    Arena scratch = {0};
    ColumnTile tile = {SLAB, distance};
    if (!distance || distance % (SLAB / 2) || !deal_roles(&scratch, product, followers, tile))
        for (tile.apart = SLAB / 2; tile.width <= WIDEST_TILE; tile.width += SLAB, tile.apart += SLAB / 2)
            if (deal_roles(&scratch, product, followers, tile)) break;
    arena_free(&scratch);
    return tile.width <= WIDEST_TILE ? tile : (ColumnTile){0};
}

static void emit_roles(Source *source, const Product *product, const Followers *followers, ColumnTile tile) {
    Graph *g = source->site->graph;
    int64_t words = ROUND_UP(product->columns->value, tile.width) * (int64_t)(sizeof(FollowerTask) / sizeof(int32_t));
    Tensor roles = {TYPE_I32, 1, {words}, deal_roles(&g->arena, product, followers, tile)};
    source_pointer(source, "roles", TYPE_I32, program_weight(source->site->program, constant(g, &roles)), NULL);
}

void followers_emit(Source *source, const Product *product, const Followers *followers, ColumnTile tile) {
    Site *site = source->site;
    Kernel first = followers ? with_wide_store(site->arena, product->kernel, 0) : *product->kernel;
    bool is_private = followers && site_encloses(site, site->span, product->body.stores.items->buffer);
    body_emit(source, &(BodyOptions){
                          .kernel = &first, .width = 1, .own_stores = followers ? 2U | is_private : 0, .waits = true});
    source_define(source, "HAS_FOLLOWERS", followers != NULL);
    if (followers) emit_roles(source, product, followers, tile);
    Text each = {.arena = site->arena};
    text_printf(&each, "#define EACH_FOLLOWER(X)");
    for (int i = 0; followers && i < followers->count; i++) {
        const ProductMix *mix = &followers->mixes[i];
        body_emit(source,
                  &(BodyOptions){arena_printf(site->arena, "Mixer%d", i), &mix->kernel, 1, .plane = &mix->plane});
        text_printf(&each, " X(%d, %d, %d, %d, %d)", i, mix->input_count, mix->reductions, MAX(mix->normed, 1),
                    body_summarize_in(site, &mix->kernel, mix->plane).column_is_constant);
    }
    text_printf(&source->definitions, "%s\n", each.chars);
}
