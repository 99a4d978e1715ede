/* The names under which a server counts its traffic. Any thread may call these. */
#ifndef RFS_SERVER_BACKEND_LABEL_H
#define RFS_SERVER_BACKEND_LABEL_H

#include "common/basics.h"

struct rfs_label {
    uint64_t key;   /* a hash of the text, so that counting compares no text */
    char text[200]; /* escaped, and cut to fit */
};

struct rfs_label rfs_label_of(const char *text);

/* "EXPORT/MODEL" for the file at `path` under `below` ("." for the export itself). MODEL is what a
 * user would call it:
 *
 *     team/.revisions/llama/ID/unet/a.bin    team/llama
 *     hub/models--org--name/blobs/HASH       org/name
 *     team/llama/a.bin                       team/llama
 *     llama.gguf                             llama.gguf
 */
struct rfs_label rfs_label_of_model(const char *export, const char *below, const char *path);

#endif
