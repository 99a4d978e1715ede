#include "fs/client/prefetch/document.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void finish(struct rfs_document *document, int result)
{
    struct rfs_file *file = document->file;

    rfs_timer_stop(&document->step);
    rfs_list_remove(&document->in_client);
    file->client->models.memory -= document->room;
    free(document->bytes);
    document->done(document, result);
    file->own_opens--;
    rfs_file_close(file);
}

static void parse(struct rfs_work *work)
{
    struct rfs_document *document = container_of(work, struct rfs_document, work);

    document->result = document->parse(document, document->bytes, document->length);
}

static void parsed(struct rfs_work *work)
{
    struct rfs_document *document = container_of(work, struct rfs_document, work);
    struct rfs_client *client = document->file->client;

    if (client->stopping) {
        finish(document, -ECANCELED);
    } else if (document->result == -EAGAIN) {
        document->result = 0;
        rfs_timer_soon(client->loop, &document->step);
    } else {
        finish(document, document->result);
    }
}

static int start_parsing(struct rfs_document *document)
{
    struct rfs_client *client = document->file->client;
    struct rfs_workqueue **parser = &client->models.parser;
    int result = *parser ? 0 : rfs_workqueue_create(client->loop, "parser", 1, parser);

    if (result)
        return result;
    document->work = (struct rfs_work){ .run = parse, .done = parsed };
    rfs_workqueue_submit(*parser, &document->work);
    return 0;
}

static void read_done(struct rfs_read *read, int result)
{
    struct rfs_document *document = container_of(read, struct rfs_document, read);

    for (int i = 0; i < read->part_count && result == 0; i++) {
        memcpy(document->bytes + document->length, read->data[i].iov_base, read->data[i].iov_len);
        document->length += read->data[i].iov_len;
    }
    rfs_read_release(read);
    document->result = result;
    rfs_timer_soon(document->file->client->loop, &document->step);
}

static int make_room(struct rfs_document *document, uint64_t room)
{
    struct rfs_models *models = &document->file->client->models;
    uint8_t *bytes;

    if (!rfs_models_reserve(models, room - document->room))
        return -ENOMEM;
    document->room = room;
    bytes = realloc(document->bytes, room);
    if (!bytes)
        return -ENOMEM;
    document->bytes = bytes;
    return 0;
}

static int proceed(struct rfs_document *document)
{
    uint64_t wanted = rfs_min(document->wanted, document->file->size);

    if (wanted == 0)
        return -ENODATA;
    if (document->length >= wanted)
        return start_parsing(document);
    if (wanted > document->room && make_room(document, wanted))
        return -ENOMEM;
    document->read = (struct rfs_read){
        .file = document->file,
        .offset = document->length,
        .length = (uint32_t)rfs_min(wanted - document->length, RFS_LONGEST_READ),
        .reader = RFS_READER_INTERNAL,
        .done = read_done,
    };
    rfs_read_start(&document->read);
    return 0;
}

static void step(struct rfs_timer *timer)
{
    struct rfs_document *document = container_of(timer, struct rfs_document, step);
    int result = document->result ? document->result : proceed(document);

    if (result)
        finish(document, result);
}

void rfs_document_read(struct rfs_document *document)
{
    struct rfs_client *client = document->file->client;

    rfs_file_hold(document->file);
    document->file->own_opens++;
    document->step.fire = step;
    rfs_list_append(&client->models.documents, &document->in_client);
    rfs_timer_soon(client->loop, &document->step);
}

void rfs_documents_stop(struct rfs_models *models)
{
    struct rfs_document *document;

    /* The parser goes first, since more documents may start while the loop turns for it. */
    if (models->parser)
        rfs_workqueue_destroy(models->parser);
    models->parser = NULL;
    while ((document = RFS_LIST_POP(&models->documents, struct rfs_document, in_client))) {
        rfs_read_release(&document->read);
        finish(document, -ECANCELED);
    }
}
