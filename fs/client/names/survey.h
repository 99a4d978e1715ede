/* A survey lists one directory on all the replicas that are up, at the same time.
 *
 * It ends by raising `directory_surveyed`. model.c then decides whether the directory is a model's
 * and who answers for it, and query.c merges the listings. A replica whose disk is slow (delay.h)
 * is not waited for if another has the directory. One that comes up while a slow one is waited for
 * joins in.
 *
 * Of a group of relays it asks one: a model's authority, or else the first that is not slow. It
 * asks another when that one fails or is slow, or the model needs a successor, and at most four.
 *
 * Equal replicas must not each take the memory of a large directory. So beyond its first
 * RFS_LARGEST_MODEL entries, a replica's listing leaves out the names that an earlier replica has
 * listed. A replica that keeps adding names waits for the earlier ones to finish. Once a survey of
 * many stores holds as much as RFS_FEW_STORES largest models have, that goes for every further
 * entry but an authority's.
 *
 * Threads:  the loop's thread only.
 * Lifetime: a survey holds its directory, and ends by itself.
 */
#ifndef RFS_FS_CLIENT_NAMES_SURVEY_H
#define RFS_FS_CLIENT_NAMES_SURVEY_H

#include "fs/client/core/observer.h"
#include "fs/client/names/node.h"
#include "fs/client/replica/replica.h"

#include <errno.h>

/* A directory with more entries than this, on any replica, is not a model's. */
#define RFS_LARGEST_MODEL 4096

/* What one replica has under the directory's path. */
struct rfs_survey_answer {
    struct rfs_hash server;
    struct rfs_listing *listing; /* NULL unless the replica has listed the directory */
    bool absent;                 /* it has no directory there */

    /* The rest is private. */
    struct rfs_survey *survey;
    struct rfs_hash upstream;     /* of the group whose place this is; zero for a store's */
    bool vacant;                  /* no member of the group has taken the place yet */
    struct rfs_replica *replica;  /* NULL once its answer is final, and while it is down */
    struct rfs_replica *absentee; /* while it is down */
    struct rfs_call call;
    uint64_t cookie;
    uint64_t asked_us;                       /* for the page that is awaited */
    const struct rfs_survey_answer *awaited; /* an earlier one, which must finish first */
    size_t count_at_wait;                    /* the listing's, when it last had to wait */
    bool probed;
    bool was_slow;
    bool is_linked; /* something else is in the directory's place */
};

struct rfs_survey {
    struct rfs_node *directory;
    uint64_t started_us;
    bool partial; /* some listing ends early, soon after RFS_LARGEST_MODEL entries */
    /* Why a replica gave no listing. It is zero if none has said, and absence counts least. */
    struct rfs_error error;

    struct rfs_replica_set asked_replicas;    /* those that have taken part at any time */
    struct rfs_replica_set answered_replicas; /* those with an answer, or with their group's */

    /* The rest is private, but for `count` and `answers`. */
    bool whole;
    size_t entry_count;   /* how many it has kept, in all listings together */
    size_t longest_count; /* of any listing */
    bool has_new_listing; /* of a replica that the last survey missed */
    struct rfs_replica_set replicas;
    struct rfs_replica_set linked_replicas;
    struct rfs_timer tick;
    struct rfs_list in_all;

    size_t count;
    struct rfs_survey_answer answers[]; /* one for each store, and a few for each group */
};

struct rfs_surveys {
    struct rfs_observer observer;
    struct rfs_list all;
};

void rfs_surveys_init(struct rfs_client *client);
/* Ends them all, and raises no event. */
void rfs_surveys_stop(struct rfs_client *client);

/* Starts a survey unless one is under way, no replica is up or there is no memory. Unless it is to
 * be `whole`, it reads only enough to tell whether the directory is a model's. It never ends inside
 * this call. */
void rfs_survey_start(struct rfs_node *directory, bool whole);

/* The time between surveys that nobody waits for: about `attr_timeout`, and with many stores so
 * much longer that they cost what they do with few. */
uint64_t rfs_survey_interval_us(const struct rfs_client *client);

/* Whether the replica is up, is not known to be slow to list the directory, and yet neither it nor
 * its group took part in the last survey. */
bool rfs_survey_has_missed(struct rfs_node *directory, struct rfs_replica *replica);
bool rfs_survey_has_missed_any(struct rfs_node *directory);

/* That server's answer, if it listed the directory or has none; otherwise NULL. */
const struct rfs_survey_answer *rfs_survey_answer_of(const struct rfs_survey *survey,
                                                     const struct rfs_hash *server);

/* The same, or else the answer of another relay of its group. */
const struct rfs_survey_answer *rfs_survey_answer_for(const struct rfs_survey *survey,
                                                      const struct rfs_hash *server);

/* Whether an answer that is a whole listing, or absence, shows that its server lacks the name. */
bool rfs_survey_answer_lacks(const struct rfs_survey_answer *answer, const char *name);

static inline bool rfs_means_absent(int code)
{
    return code == ENOENT || code == ENOTDIR;
}

#endif
