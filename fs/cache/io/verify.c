#include "fs/cache/io/verify.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>

#define IDLE_TIME (250 * RFS_MILLISECOND)

enum { PROBES = 2 };

/* The verification of one content. */
struct pass {
    struct rfs_list in_queue; /* until its last extent has been started */
    struct rfs_cache_check *check;
    uint64_t id;
    uint64_t next_extent;
    uint64_t good_bytes;
    uint64_t losses; /* the content's, when this began */
    uint64_t stamp;
    bool disturbed; /* the data file changed between two reads */
    unsigned running;
};

/* One read at a time, with its buffer. */
struct probe {
    struct rfs_cache_request request;
    struct rfs_verifier *verifier;
    struct pass *pass; /* NULL while it is free */
    uint32_t length;
    uint64_t stamp;
};

struct rfs_verifier {
    struct rfs_cache_reader *reader;
    struct rfs_cache_index *index;
    uint64_t active_us; /* when a caller last read or wrote */
    struct rfs_list urgent;
    struct rfs_list background;
    struct rfs_timer timer;
    struct probe probes[PROBES];
};

static void end_pass(struct rfs_cache_index *index, struct pass *pass)
{
    struct rfs_content *content = rfs_content_by_id(index, pass->id);
    struct rfs_cache_check *check = pass->check;
    bool whole = content && content->losses == pass->losses;

    assert(pass->running == 0 && (!check || check->unfinished > 0));
    if (content && !check)
        content->verify_queued = false;
    /* A cut that is still queued was counted in `losses` before this pass began. */
    if (whole && pass->good_bytes == content->size && !pass->disturbed && !content->shedding)
        content->stamp = pass->stamp;
    if (check) {
        check->entries++;
        check->good_bytes += pass->good_bytes;
        check->damaged_entries += !whole;
    }
    free(pass);
    if (check && --check->unfinished == 0)
        check->done(check);
}

static void probed(struct rfs_cache_request *request)
{
    struct probe *probe = container_of(request, struct probe, request);
    struct rfs_verifier *verifier = probe->verifier;
    struct pass *pass = probe->pass;

    probe->pass = NULL;
    pass->disturbed |= pass->good_bytes && probe->stamp != pass->stamp;
    pass->stamp = probe->stamp;
    pass->good_bytes += rfs_blocks_bytes(request->blocks, probe->length);
    if (--pass->running == 0 && !rfs_list_linked(&pass->in_queue))
        end_pass(verifier->index, pass);
    rfs_timer_soon(verifier->index->disk->loop, &verifier->timer);
}

/* Reads the next extent that has blocks in the queue's first pass, or takes that off the queue. */
static void advance(struct probe *probe, struct rfs_list *queue)
{
    struct pass *pass = RFS_LIST_FIRST(queue, struct pass, in_queue);
    struct rfs_cache_index *index = probe->verifier->index;
    struct rfs_content *content = rfs_content_by_id(index, pass->id);

    if (content && pass->next_extent == 0)
        pass->losses = content->losses;
    while (content && (pass->check || !content->stamp) &&
           pass->next_extent < rfs_extent_count(content->size)) {
        probe->request.extent = pass->next_extent++;
        probe->length = rfs_extent_length(content->size, probe->request.extent);
        probe->request.blocks = rfs_blocks_between(0, probe->length);
        if (rfs_cache_reader_submit(probe->verifier->reader, content, &probe->request,
                                    &probe->stamp)) {
            probe->pass = pass;
            pass->running++;
            return;
        }
    }
    pass = RFS_LIST_POP(queue, struct pass, in_queue);
    if (pass->running == 0)
        end_pass(index, pass);
}

static struct rfs_list *next_queue(struct rfs_verifier *verifier)
{
    struct rfs_cache_index *index = verifier->index;
    uint64_t now = rfs_now_us();
    struct rfs_list *queue =
        rfs_list_empty(&verifier->urgent) ? &verifier->background : &verifier->urgent;
    bool busy = now - verifier->active_us < IDLE_TIME || rfs_disk_is_stalled(&index->disk->health);

    if (rfs_list_empty(queue) || index->disk->closing)
        return NULL;
    if (queue == &verifier->background && busy) {
        rfs_timer_start(index->disk->loop, &verifier->timer, now + IDLE_TIME);
        return NULL;
    }
    return queue;
}

static void run(struct rfs_timer *timer)
{
    struct rfs_verifier *verifier = container_of(timer, struct rfs_verifier, timer);

    for (struct probe *probe = verifier->probes; probe < verifier->probes + PROBES; probe++) {
        struct rfs_list *queue;

        while (!probe->pass && (queue = next_queue(verifier)))
            advance(probe, queue);
        if (!probe->pass)
            madvise(probe->request.buffer, RFS_EXTENT_SIZE, MADV_DONTNEED);
    }
}

bool rfs_verifier_add(struct rfs_verifier *verifier, struct rfs_content *content,
                      struct rfs_cache_check *check)
{
    struct pass *pass = calloc(1, sizeof(*pass));

    if (!pass)
        return false;
    pass->check = check;
    pass->id = content->id;
    if (check)
        check->unfinished++;
    rfs_list_append(check ? &verifier->urgent : &verifier->background, &pass->in_queue);
    rfs_timer_soon(content->index->disk->loop, &verifier->timer);
    return true;
}

void rfs_verifier_consider(struct rfs_verifier *verifier, struct rfs_content *content)
{
    if (content->verify_wanted && !content->verify_queued && !content->stamp &&
        content->stored == content->size)
        content->verify_queued = rfs_verifier_add(verifier, content, NULL);
}

struct rfs_verifier *rfs_verifier_create(struct rfs_cache_reader *reader)
{
    struct rfs_verifier *verifier = calloc(1, sizeof(*verifier));

    if (!verifier)
        return NULL;
    verifier->reader = reader;
    verifier->index = reader->index;
    verifier->timer.fire = run;
    rfs_list_init(&verifier->urgent);
    rfs_list_init(&verifier->background);
    for (struct probe *probe = verifier->probes; probe < verifier->probes + PROBES; probe++) {
        probe->verifier = verifier;
        probe->request.done = probed;
        probe->request.buffer = aligned_alloc(RFS_BLOCK_SIZE, RFS_EXTENT_SIZE);
        if (!probe->request.buffer) {
            rfs_verifier_destroy(verifier);
            return NULL;
        }
    }
    return verifier;
}

void rfs_verifier_destroy(struct rfs_verifier *verifier)
{
    struct pass *pass;

    while ((pass = RFS_LIST_POP(&verifier->urgent, struct pass, in_queue)))
        end_pass(verifier->index, pass);
    while ((pass = RFS_LIST_POP(&verifier->background, struct pass, in_queue)))
        end_pass(verifier->index, pass);
    rfs_timer_stop(&verifier->timer);
    for (unsigned i = 0; i < PROBES; i++)
        free(verifier->probes[i].request.buffer);
    free(verifier);
}

void rfs_verifier_note_activity(struct rfs_verifier *verifier)
{
    verifier->active_us = rfs_now_us();
}
