#include "fs/client/prefetch/document.h"

#include "fs/client/core/context.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* For all documents together. */
#define MAX_MEMORY (24 * RFS_MIB)

static void finish(struct rfs_document *document, int result)
{
    struct rfs_file *file = document->file;
    struct rfs_documents *documents = file->client->documents;

    rfs_timer_stop(&document->step);
    rfs_list_remove(&document->in_all);
    documents->count--;
    if (document->bytes)
        documents->memory -= file->size;
    free(document->bytes);
    document->done(document, result);
    rfs_file_close_internal(file);
}

static void parse(struct rfs_work *work)
{
    struct rfs_document *document = container_of(work, struct rfs_document, work);

    document->result = document->parse(document, document->bytes, document->length);
}

static void parse_done(struct rfs_work *work)
{
    struct rfs_document *document = container_of(work, struct rfs_document, work);

    finish(document, document->file->client->stopping ? -ECANCELED : document->result);
}

static int give_to_parser(struct rfs_document *document, struct rfs_work work)
{
    struct rfs_client *client = document->file->client;
    struct rfs_workqueue **parser = &client->documents->parser;
    int result = *parser ? 0 : rfs_workqueue_create(client->loop, "parser", 1, parser);

    if (result)
        return result;
    document->work = work;
    rfs_workqueue_submit(*parser, &document->work);
    return 0;
}

static int start_parsing(struct rfs_document *document)
{
    return give_to_parser(document, (struct rfs_work){ .run = parse, .done = parse_done });
}

static void end_read(struct rfs_document *document, int result)
{
    rfs_read_release(&document->read);
    document->result = result;
    rfs_timer_soon(document->file->client->loop, &document->step);
}

static void append(struct rfs_work *work)
{
    struct rfs_document *document = container_of(work, struct rfs_document, work);
    const struct rfs_read *read = &document->read;

    for (int i = 0; i < read->part_count; i++) {
        memcpy(document->bytes + document->length, read->data[i].iov_base, read->data[i].iov_len);
        document->length += read->data[i].iov_len;
    }
}

static void append_done(struct rfs_work *work)
{
    end_read(container_of(work, struct rfs_document, work), 0);
}

static void read_done(struct rfs_read *read, int result)
{
    struct rfs_document *document = container_of(read, struct rfs_document, read);

    if (result == 0)
        result = give_to_parser(document, (struct rfs_work){ .run = append, .done = append_done });
    if (result)
        end_read(document, result);
}

static int read_more(struct rfs_document *document)
{
    struct rfs_file *file = document->file;
    struct rfs_documents *documents = file->client->documents;

    if (!document->bytes) {
        if (file->size == 0)
            return -ENODATA;
        if (file->size <= MAX_MEMORY - documents->memory)
            document->bytes = malloc(file->size);
        if (!document->bytes)
            return -ENOMEM;
        documents->memory += file->size;
    }
    document->read = (struct rfs_read){
        .file = file,
        .offset = document->length,
        .length = RFS_LONGEST_READ,
        .reader = RFS_READER_INTERNAL,
        .done = read_done,
    };
    rfs_read_start(&document->read);
    return 0;
}

static void step(struct rfs_timer *timer)
{
    struct rfs_document *document = container_of(timer, struct rfs_document, step);
    bool is_whole = document->bytes && document->length == document->file->size;
    int result = document->result;

    if (result == 0)
        result = is_whole ? start_parsing(document) : read_more(document);
    if (result)
        finish(document, result);
}

void rfs_document_read(struct rfs_document *document)
{
    struct rfs_client *client = document->file->client;

    rfs_file_hold(document->file);
    rfs_file_mark_internal(document->file);
    document->step.fire = step;
    rfs_list_append(&client->documents->all, &document->in_all);
    client->documents->count++;
    rfs_timer_soon(client->loop, &document->step);
}

void rfs_documents_init(struct rfs_documents *documents)
{
    rfs_list_init(&documents->all);
}

void rfs_documents_stop(struct rfs_documents *documents)
{
    struct rfs_document *document;

    /* The parser goes first, since more documents may start while the loop turns for it. */
    if (documents->parser)
        rfs_workqueue_destroy(documents->parser);
    documents->parser = NULL;
    while ((document = RFS_LIST_POP(&documents->all, struct rfs_document, in_all))) {
        rfs_read_release(&document->read);
        finish(document, -ECANCELED);
    }
    assert(documents->memory == 0);
}
