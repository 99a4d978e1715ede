#include "fs/model/route.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* The header or one tensor, with the padding that follows it. The ends are positions. */
struct leg {
    uint64_t offset;
    uint64_t position;
    uint64_t end;
    uint64_t span_end;
    uint64_t layer_end;
};

struct rfs_route {
    size_t count;
    struct leg **in_order;
    struct leg legs[]; /* by offset */
};

static int compare_offsets(const void *one, const void *other)
{
    const struct rfs_tensor *a = one;
    const struct rfs_tensor *b = other;

    return (a->offset > b->offset) - (a->offset < b->offset);
}

struct builder {
    struct rfs_route *route;
    const struct rfs_tensor *tensors; /* by offset, so one behind the legs */
};

static const struct rfs_tensor *tensor_of(const struct builder *builder, const struct leg *leg)
{
    return &builder->tensors[leg - builder->route->legs - 1];
}

static int compare_names(const void *one, const void *other, void *builder)
{
    const struct rfs_tensor *a = tensor_of(builder, *(struct leg *const *)one);
    const struct rfs_tensor *b = tensor_of(builder, *(struct leg *const *)other);
    int result = memcmp(a->name, b->name, rfs_min(a->name_length, b->name_length));

    return result ? result : (a->name_length > b->name_length) - (a->name_length < b->name_length);
}

/* The length of the name up to its last component that is a number; 0 if there is none. */
static size_t layer_name_length(const struct rfs_tensor *tensor)
{
    size_t length = 0;
    bool number = true;

    for (size_t i = 0; i < tensor->name_length; i++) {
        if (tensor->name[i] == '.' && number)
            length = i;
        number = tensor->name[i] == '.' || (number && isdigit(tensor->name[i]));
    }
    return length;
}

static bool share_a_layer(const struct rfs_tensor *a, const struct rfs_tensor *b)
{
    size_t length = layer_name_length(a);

    return length == layer_name_length(b) && memcmp(a->name, b->name, length) == 0;
}

static void assign_positions(struct rfs_route *route, uint64_t file_size)
{
    uint64_t position = 0;

    for (size_t i = 0; i < route->count; i++) {
        struct leg *leg = route->in_order[i];
        bool last_in_file = leg == &route->legs[route->count - 1];

        leg->position = position;
        position += (last_in_file ? file_size : leg[1].offset) - leg->offset;
        leg->end = position;
        leg->span_end = position;
        leg->layer_end = position;
    }
}

static void join_neighbours(const struct builder *builder)
{
    for (size_t i = builder->route->count - 1; i > 0; i--) {
        const struct leg *next = builder->route->in_order[i];
        struct leg *leg = builder->route->in_order[i - 1];

        if (next == leg + 1)
            leg->span_end = next->span_end;
        if (i > 1 && share_a_layer(tensor_of(builder, leg), tensor_of(builder, next)))
            leg->layer_end = next->layer_end;
    }
}

static size_t memory_for(size_t count)
{
    return sizeof(struct rfs_route) + count * (sizeof(struct leg) + sizeof(struct leg *));
}

struct rfs_route *rfs_route_create(struct rfs_header *header, enum rfs_order order)
{
    struct rfs_route *route = calloc(1, memory_for(header->count + 1));
    struct builder builder = { route, header->tensors };

    if (!route)
        return NULL;
    route->count = header->count + 1;
    route->in_order = (struct leg **)&route->legs[route->count];
    if (header->count)
        qsort(header->tensors, header->count, sizeof(*header->tensors), compare_offsets);
    for (size_t i = 0; i < route->count; i++) {
        route->legs[i].offset = i ? header->tensors[i - 1].offset : 0;
        route->in_order[i] = &route->legs[i];
    }
    if (order == RFS_BY_NAME)
        qsort_r(route->in_order + 1, header->count, sizeof(struct leg *), compare_names, &builder);
    assign_positions(route, header->file_size);
    join_neighbours(&builder);
    return route;
}

size_t rfs_route_memory(const struct rfs_route *route)
{
    return memory_for(route->count);
}

bool rfs_route_straight(const struct rfs_route *route)
{
    return route->legs[0].span_end == route->in_order[route->count - 1]->end;
}

/* The last leg that starts no later, which passes over the empty ones. */
static const struct leg *find_leg(const struct rfs_route *route, uint64_t place, bool is_offset)
{
    size_t low = 0;
    size_t high = route->count;

    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        if ((is_offset ? route->legs[middle].offset : route->in_order[middle]->position) <= place)
            low = middle;
        else
            high = middle;
    }
    return is_offset ? &route->legs[low] : route->in_order[low];
}

static struct rfs_span span_from(const struct leg *leg, uint64_t into)
{
    return (struct rfs_span){ .position = leg->position + into,
                              .offset = leg->offset + into,
                              .length = leg->span_end - leg->position - into };
}

struct rfs_span rfs_route_from_position(const struct rfs_route *route, uint64_t position)
{
    const struct leg *leg = find_leg(route, position, false);

    return span_from(leg, position - leg->position);
}

struct rfs_span rfs_route_from_offset(const struct rfs_route *route, uint64_t offset)
{
    const struct leg *leg = find_leg(route, offset, true);

    return span_from(leg, offset - leg->offset);
}

uint64_t rfs_route_tensor_end(const struct rfs_route *route, uint64_t position)
{
    return find_leg(route, position, false)->end;
}

uint64_t rfs_route_layer_end(const struct rfs_route *route, uint64_t position)
{
    return find_leg(route, position, false)->layer_end;
}
