/* The reference model for names and loads. It knows what the servers have had, and when they
 * worked. It knows nothing of the client's authorities, surveys or proofs.
 *
 * A load must fit one state that its directory has had on some server. Only a change on a server
 * that the load may have been reading from excuses it, as it would on a local disk.
 */
#include "tests/simulation/client/world.h"

#include <string.h>
#include <sys/stat.h>

enum { MAX_STATES = 128 };

/* What a place leads to on one server. */
struct view {
    const struct copy *named; /* the directory, or the link to it */
    struct contents contents;
    bool has_changed;
    bool was_swapped;
    /* When it last changed in a way that the client finds only once its names have expired. */
    uint64_t edited_us;
};

static struct {
    struct view views[PLACES][MAX_SERVERS];
    struct contents states[PLACES][MAX_STATES];
    size_t state_counts[PLACES];
    uint64_t changed_us;
    bool has_departure;
} known;

/* For how long the client may believe what a server said. A model is surveyed at most once a
 * second, and a server that has hung is found to work again within that time. */
static uint64_t staleness_us(void)
{
    return world.settings.attr_timeout_us + 2 * RFS_SECOND;
}

struct path reference_path_of(enum place place)
{
    if (place >= PLACE_FIRST_REVISION)
        return (struct path){
            { NAME_REVISIONS, NAME_FIRST_REVISION + place - PLACE_FIRST_REVISION }, 2
        };
    return (struct path){ { place == PLACE_MODEL ? NAME_MODEL : NAME_LINK }, 1 };
}

static struct contents contents_of(const struct copy *directory)
{
    struct contents contents = { 0 };

    for (enum name name = 0; directory && name < FILE_NAMES; name++) {
        if (!directory->entries[name])
            continue;
        contents.sizes[name] = directory->entries[name]->size;
        memcpy(contents.editions[name], directory->entries[name]->editions, MAX_EXTENTS);
    }
    return contents;
}

static bool was_troubled_since(const struct server *server, uint64_t since_us)
{
    return server->troubled_us >= since_us;
}

static bool any_troubled_since(uint64_t since_us)
{
    for (size_t i = 0; i < world.server_count; i++) {
        if (!world.servers[i].left && was_troubled_since(&world.servers[i], since_us))
            return true;
    }
    return false;
}

unsigned reference_count_troubled(uint64_t since_us)
{
    unsigned count = 0;

    for (size_t i = 0; i < world.server_count; i++)
        count += was_troubled_since(&world.servers[i], since_us);
    return count;
}

/* Whether some server had a half copy of `whole`, as far as names and sizes can tell, in which the
 * file had that size. A load may begin on such a copy. An empty one is no model, and so it counts
 * only while other servers are away. */
static bool had_half_copy(const struct load *load, const struct contents *whole, enum name name,
                          uint64_t size)
{
    for (size_t i = 0; i < known.state_counts[load->place]; i++) {
        const struct contents *part = &known.states[load->place][i];
        bool is_part = part->sizes[name] == size;
        bool is_empty = true;

        for (enum name other = 0; other < FILE_NAMES; other++) {
            is_part &= part->sizes[other] <= whole->sizes[other];
            is_empty &= part->sizes[other] == 0;
        }
        if (is_part && (!is_empty || any_troubled_since(load->started_us - staleness_us())))
            return true;
    }
    return false;
}

static bool fits(const struct load *load, const struct contents *state)
{
    for (enum name name = 0; name < FILE_NAMES; name++) {
        if (!(load->seen_names >> name & 1))
            continue;
        if (load->got.sizes[name] > state->sizes[name] ||
            (load->least_sizes[name] != state->sizes[name] &&
             !had_half_copy(load, state, name, load->least_sizes[name])))
            return false;
        for (size_t i = 0; i < MAX_EXTENTS; i++) {
            if (load->got.editions[name][i] &&
                load->got.editions[name][i] != state->editions[name][i])
                return false;
        }
    }
    return true;
}

/* A change from before the load counts if the client could not have known of it at the start. */
static bool began_before_a_change_showed(const struct load *load)
{
    /* While all the others are away, what a server that has left gave is still served. */
    if (known.has_departure && any_troubled_since(load->started_us))
        return true;
    for (size_t i = 0; i < world.server_count; i++) {
        const struct view *view = &known.views[load->place][i];

        /* A released server answers for a directory that it has lost as for an empty one. */
        if (view->has_changed && !view->named && world.servers[i].released)
            return true;
        if (view->has_changed &&
            (was_troubled_since(&world.servers[i], load->started_us - staleness_us()) ||
             view->edited_us + staleness_us() >= load->started_us))
            return true;
    }
    return false;
}

static void judge(struct load *load)
{
    for (size_t i = 0; i < known.state_counts[load->place]; i++) {
        if (fits(load, &known.states[load->place][i]))
            return;
    }
    load->mixed = true;
    REQUIRE(load->met_change || began_before_a_change_showed(load));
}

void reference_note_size(struct load *load, enum name name, uint64_t size)
{
    bool is_first = !(load->seen_names >> name & 1);

    load->seen_names |= 1U << name;
    load->least_sizes[name] = is_first ? size : rfs_min(load->least_sizes[name], size);
    load->got.sizes[name] = rfs_max(load->got.sizes[name], size);
    judge(load);
}

void reference_note_bytes(struct load *load, enum name name, uint64_t extent, uint8_t edition)
{
    load->got.editions[name][extent] = edition;
    judge(load);
}

void reference_begin_load(struct load *load, enum place place)
{
    *load = (struct load){ .running = true,
                           .place = place,
                           .started_us = world.now_us,
                           .failovers = world.counts[FAILOVER] };
}

void reference_end_load(struct load *load, int result)
{
    bool after_swap = false;

    for (size_t i = 0; i < world.server_count; i++)
        after_swap |= known.views[load->place][i].was_swapped;
    load->running = false;
    world.counts[result ? LOAD_FAILED : LOAD_COMPLETED]++;
    world.counts[LOAD_MIXED_BY_A_CHANGE] += load->mixed;
    world.counts[LOAD_ACROSS_FAILOVER] += !result && load->failovers != world.counts[FAILOVER];
    world.counts[LOAD_AFTER_SWAP] +=
        !result && after_swap && !load->met_change && !began_before_a_change_showed(load);
}

static void add_state(enum place place, const struct contents *contents)
{
    for (size_t i = 0; i < known.state_counts[place]; i++) {
        if (memcmp(&known.states[place][i], contents, sizeof(*contents)) == 0)
            return;
    }
    REQUIRE(known.state_counts[place] < MAX_STATES);
    known.states[place][known.state_counts[place]++] = *contents;
}

static void note_change_of(enum place place, const struct server *server, const struct copy *named)
{
    struct view *view = &known.views[place][server - world.servers];
    bool is_swap =
        view->named && view->named != named && S_ISDIR(view->named->mode) && !server->released;

    view->has_changed = true;
    view->was_swapped |= is_swap;
    if (!is_swap)
        view->edited_us = world.now_us;
    for (size_t i = 0; i < MAX_LOADERS; i++) {
        struct load *load = &world.loads[i];

        load->met_change |= load->running && load->place == place && fits(load, &view->contents);
    }
}

void reference_note_change(const struct server *server)
{
    for (enum place place = 0; place < PLACES; place++) {
        struct view *view = &known.views[place][server - world.servers];
        struct path path = reference_path_of(place);
        const struct copy *named = store_find(server, &path, false);
        struct contents contents = contents_of(store_find(server, &path, true));

        if (world.client &&
            (named != view->named || memcmp(&contents, &view->contents, sizeof(contents)) != 0))
            note_change_of(place, server, named);
        view->named = named;
        view->contents = contents;
        add_state(place, &contents);
    }
    store_trace(server);
    known.changed_us = world.client ? world.now_us : 0;
}

/* A model whose server has left needs no proof to change. */
void reference_note_departure(void)
{
    for (size_t i = 0; i < MAX_LOADERS; i++)
        world.loads[i].met_change = true;
    known.has_departure = true;
    known.changed_us = world.now_us;
}

bool reference_is_quiet_since(uint64_t since_us)
{
    return known.changed_us + staleness_us() < since_us &&
           !any_troubled_since(since_us - staleness_us());
}

static struct path path_of(const struct rfs_node *directory)
{
    char text[PATH_MAX];

    REQUIRE(rfs_node_path(directory, NULL, text) == 0);
    return store_parse(text);
}

bool reference_is_out_of_reach(const struct rfs_node *directory, uint64_t since_us)
{
    struct path path = path_of(directory);

    for (size_t i = 0; i < world.server_count; i++) {
        const struct copy *copy = store_find(&world.servers[i], &path, false);

        if (copy && S_ISDIR(copy->mode) && !was_troubled_since(&world.servers[i], since_us))
            return false;
    }
    return true;
}

/* Whether the path has led to something since that time, through no link. */
static bool has_had(const struct server *server, const struct path *path, uint64_t since_us)
{
    const struct copy *at = server->root;

    for (size_t i = 0; at && i < path->depth; i++) {
        at = at->entries[path->names[i]];
        if (at && at->named_us >= since_us)
            return false;
    }
    return at != NULL;
}

static bool is_a_models_file(enum name name)
{
    return name >= NAME_CONFIG && name < FILE_NAMES;
}

void reference_check_absence(const struct rfs_node *directory, enum name name, uint64_t asked_us)
{
    uint64_t since_us = asked_us - staleness_us();
    struct path path = path_of(directory);

    if (is_a_models_file(name) && !world.alike)
        return;
    path.names[path.depth++] = name;
    for (size_t i = 0; i < world.server_count; i++) {
        if (was_troubled_since(&world.servers[i], since_us))
            continue;
        REQUIRE(!has_had(&world.servers[i], &path, since_us));
        world.counts[ABSENCE_CHECKED]++;
    }
}

/* Which of a model's files are listed is judged with the rest of the load. A model that its server
 * has lost is listed from memory, for as long as no other has that revision. */
void reference_check_listing(const struct rfs_node *directory, unsigned names, uint64_t asked_us)
{
    struct path path = path_of(directory);

    if (!reference_is_quiet_since(asked_us))
        return;
    for (size_t i = 0; i < world.server_count && path.names[0] == NAME_MODEL; i++) {
        if (known.views[PLACE_MODEL][i].has_changed && !known.views[PLACE_MODEL][i].named)
            return;
    }
    for (enum name name = 0; name < NAMES; name++) {
        bool is_anywhere = false;

        for (size_t i = 0; i < world.server_count; i++) {
            const struct copy *copy = store_find(&world.servers[i], &path, false);

            is_anywhere |= !world.servers[i].left && copy && copy->entries[name];
        }
        if (is_a_models_file(name))
            REQUIRE(is_anywhere || !(names >> name & 1));
        else
            REQUIRE(is_anywhere == (names >> name & 1));
    }
    world.counts[UNION_CHECKED]++;
}

void reference_start(void)
{
    memset(&known, 0, sizeof(known));
    for (size_t i = 0; i < world.server_count; i++)
        reference_note_change(&world.servers[i]);
}
