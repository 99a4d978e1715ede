#include "transport/client/dormancy.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct message {
    struct rfs_list in_unsent;
    enum rfs_message type;
    uint64_t id;
    size_t length;
    uint8_t body[];
};

static int note_open(struct rfs_dormancy *dormancy, const struct rfs_encoder *body)
{
    uint64_t handle = rfs_get_u64(&(struct rfs_decoder){ .data = body->data, .left = body->used });
    struct rfs_table_entry *entry;

    if (rfs_table_find(&dormancy->handles, handle))
        return 0;
    entry = malloc(sizeof(*entry));
    if (!entry)
        return -ENOMEM;
    rfs_table_insert(&dormancy->handles, entry, handle);
    return 0;
}

int rfs_dormancy_note(struct rfs_dormancy *dormancy, enum rfs_message type, uint64_t id,
                      const struct rfs_encoder *body)
{
    struct rfs_table_entry *closed =
        type == RFS_CLOSE ? rfs_table_find(&dormancy->handles, id) : NULL;

    if (closed)
        rfs_table_remove(&dormancy->handles, closed);
    free(closed);
    return type == RFS_OPEN && body ? note_open(dormancy, body) : 0;
}

int rfs_dormancy_queue(struct rfs_dormancy *dormancy, enum rfs_message type, uint64_t id,
                       const struct rfs_encoder *body)
{
    size_t length = body ? body->used : 0;
    struct message *message = malloc(sizeof(*message) + length);

    if (!message)
        return -ENOMEM;
    *message = (struct message){ .type = type, .id = id, .length = length };
    if (length)
        memcpy(message->body, body->data, length);
    rfs_list_append(&dormancy->unsent, &message->in_unsent);
    return 0;
}

void rfs_dormancy_flush(struct rfs_dormancy *dormancy, struct rfs_channel *channel)
{
    RFS_LIST_EACH (&dormancy->unsent, message, struct message, in_unsent) {
        const struct rfs_encoder body = { .data = message->body,
                                          .size = message->length,
                                          .used = message->length };

        if (channel)
            rfs_channel_send(channel, message->type, message->id, &body);
        free(message);
    }
    rfs_list_init(&dormancy->unsent);
}

void rfs_dormancy_init(struct rfs_dormancy *dormancy)
{
    *dormancy = (struct rfs_dormancy){ 0 };
    rfs_list_init(&dormancy->unsent);
}

static void free_handle(struct rfs_table_entry *entry)
{
    free(entry);
}

void rfs_dormancy_finish(struct rfs_dormancy *dormancy)
{
    rfs_dormancy_flush(dormancy, NULL);
    rfs_table_clear(&dormancy->handles, free_handle);
}
