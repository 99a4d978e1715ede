#include "transport/client/rail_search.h"

#include "common/text.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A right guess connects in milliseconds, and a wrong one usually gets no answer at all. */
#define BROADEN_AFTER_US (200 * RFS_MILLISECOND)
#define HOPEFUL_US RFS_SECOND
/* The kernel repeats a lost request after 4 to 5 s. On RoCE older kernels take 6 s, and the next
 * round makes up for that. */
#define TRIAL_US (5 * RFS_SECOND)
#define FIRST_PAUSE_US (2 * RFS_SECOND)
#define LONGEST_PAUSE_US (300 * RFS_SECOND)
#define LONGEST_NEEDY_PAUSE_US (4 * RFS_SECOND)
#define MOST_ROUNDS 9

struct rfs_guess {
    struct rfs_rail_search *search;
    struct rfs_rail rail;
    struct rfs_link *link;
    uint16_t slot;
    uint64_t deadline_us;
    bool closing;
};

static struct rfs_loop *loop_of(const struct rfs_rail_search *search)
{
    return search->session->settings->loop;
}

static void note_failure(struct rfs_rail_search *search, const struct rfs_rail *rail,
                         const struct rfs_error *cause)
{
    rfs_pairing_learn(&search->pairing, rail, false);
    search->last_failure = *cause;
    rfs_error_prefix(&search->last_failure, "%s to %s", rfs_address_text(&rail->local).text,
                     rfs_address_text(&rail->remote).text);
}

static void connected(void *owner, uint32_t domain)
{
    struct rfs_guess *guess = owner;

    (void)domain;
    rfs_pairing_learn(&guess->search->pairing, &guess->rail, true);
    rfs_timer_soon(loop_of(guess->search), &guess->search->timer);
}

static void broken(void *owner, const struct rfs_error *cause)
{
    struct rfs_guess *guess = owner;

    note_failure(guess->search, &guess->rail, cause);
    rfs_timer_soon(loop_of(guess->search), &guess->search->timer);
}

static void closed(void *owner)
{
    struct rfs_guess *guess = owner;
    struct rfs_rail_search *search = guess->search;

    search->trials[guess->slot] = NULL;
    search->trial_count--;
    free(guess);
    if (search->provider && search->searching)
        rfs_timer_soon(loop_of(search), &search->timer);
}

static void end_trial(struct rfs_guess *guess)
{
    if (!guess->closing)
        guess->search->provider->operations->disconnect(guess->link);
    guess->closing = true;
}

static bool is_on_trial(const struct rfs_rail_search *search, const struct rfs_rail *rail)
{
    for (size_t slot = 0; slot < RFS_MAX_LINKS; slot++) {
        const struct rfs_guess *guess = search->trials[slot];

        if (guess && !guess->closing && rfs_address_equal(&guess->rail.local, &rail->local) &&
            rfs_address_equal(&guess->rail.remote, &rail->remote))
            return true;
    }
    return false;
}

/* The owner's links take slots from the bottom. If one takes a trial's slot after all, it has the
 * newer ticket, so only the trial suffers. Returns -1 if there is none. */
static int spare_slot(struct rfs_rail_search *search)
{
    int slot = RFS_MAX_LINKS - 1;

    while (slot >= 0 && (search->trials[slot] || search->events->uses_slot(search, (uint16_t)slot)))
        slot--;
    return slot;
}

static int start_trial(struct rfs_rail_search *search, const struct rfs_rail *rail, uint16_t slot,
                       struct rfs_error *error)
{
    static const struct rfs_link_events events = { connected, broken, NULL, closed };
    struct rfs_guess *guess = malloc(sizeof(*guess));
    const struct rfs_connect_params params = { *rail, rfs_session_ticket(search->session, slot),
                                               &events, guess };

    if (!guess)
        return rfs_fail_memory(error);
    *guess =
        (struct rfs_guess){ search, *rail, .slot = slot, .deadline_us = rfs_now_us() + TRIAL_US };
    if (search->provider->operations->connect(search->provider, &params, &guess->link, error)) {
        free(guess);
        return -error->code;
    }
    search->trials[slot] = guess;
    search->trial_count++;
    return 0;
}

/* Returns whether one failed at once, which outdates the plan. */
static bool start_trials(struct rfs_rail_search *search, const struct rfs_rails *guesses)
{
    bool failed = false;

    for (size_t i = 0; i < guesses->count && search->trial_count < RFS_MAX_RAILS; i++) {
        int slot = is_on_trial(search, &guesses->each[i]) ? -1 : spare_slot(search);
        struct rfs_error cause;

        if (slot >= 0 && start_trial(search, &guesses->each[i], (uint16_t)slot, &cause)) {
            note_failure(search, &guesses->each[i], &cause);
            failed = true;
        }
    }
    return failed;
}

static void fail_overdue_trials(struct rfs_rail_search *search, uint64_t now_us)
{
    struct rfs_error cause;

    rfs_fail(&cause, RFS_NETWORK, ETIMEDOUT, "no answer to the connection request");
    for (size_t slot = 0; slot < RFS_MAX_LINKS; slot++) {
        const struct rfs_guess *guess = search->trials[slot];

        if (guess && !guess->closing && now_us >= guess->deadline_us)
            note_failure(search, &guess->rail, &cause);
    }
}

/* Returns the first deadline of those that go on. */
static uint64_t end_needless_trials(struct rfs_rail_search *search)
{
    uint64_t due_us = RFS_NEVER;

    for (size_t slot = 0; slot < RFS_MAX_LINKS; slot++) {
        struct rfs_guess *guess = search->trials[slot];

        if (guess && !rfs_pairing_awaits(&search->pairing, &guess->rail))
            end_trial(guess);
        if (guess && !guess->closing)
            due_us = rfs_min(due_us, guess->deadline_us);
    }
    return due_us;
}

uint64_t rfs_rail_search_backoff_us(unsigned rounds, bool has_rail, bool has_fallback)
{
    uint64_t longest_us = has_rail || has_fallback ? LONGEST_PAUSE_US : LONGEST_NEEDY_PAUSE_US;

    assert(rounds > 0);
    if (has_rail && rounds >= MOST_ROUNDS)
        return RFS_NEVER;
    return rfs_min(FIRST_PAUSE_US << rfs_min(rounds - 1, MOST_ROUNDS), longest_us);
}

static void end_round(struct rfs_rail_search *search, uint64_t now_us)
{
    union rfs_address unpaired[2 * RFS_MAX_ADDRESSES];
    uint64_t pause_us =
        rfs_rail_search_backoff_us(++search->rounds, search->rails.count > 0, search->has_fallback);

    search->searching = false;
    search->retry_us = RFS_NEVER;
    if (pause_us != RFS_NEVER && rfs_pairing_unpaired(&search->pairing, unpaired))
        search->retry_us = now_us + pause_us;
}

static void begin_round(struct rfs_rail_search *search, uint64_t now_us)
{
    search->searching = true;
    search->started_us = now_us;
    search->retry_us = RFS_NEVER;
}

static void advance(struct rfs_rail_search *search)
{
    uint64_t now_us = rfs_now_us();
    struct rfs_rails guesses;
    uint64_t due_us;
    bool broad;

    if (now_us >= search->retry_us) {
        rfs_pairing_forget_failures(&search->pairing);
        begin_round(search, now_us);
    }
    fail_overdue_trials(search, now_us);
    broad = now_us >= search->started_us + BROADEN_AFTER_US;
    do
        rfs_pairing_plan(&search->pairing, broad, &search->rails, &guesses);
    while (search->searching && start_trials(search, &guesses));
    due_us = end_needless_trials(search);
    /* Guesses that are left wait for the slots of closing trials. */
    if (search->searching && (guesses.count == 0 || search->trial_count == 0))
        end_round(search, now_us);
    search->hopeful =
        search->searching && search->rounds == 0 && now_us < search->started_us + HOPEFUL_US;
    if (search->searching && !broad)
        due_us = rfs_min(due_us, search->started_us + BROADEN_AFTER_US);
    if (search->hopeful)
        due_us = rfs_min(due_us, search->started_us + HOPEFUL_US);
    rfs_timer_stop(&search->timer);
    rfs_timer_advance(loop_of(search), &search->timer, rfs_min(due_us, search->retry_us));
}

static void timer_fired(struct rfs_timer *timer)
{
    struct rfs_rail_search *search = container_of(timer, struct rfs_rail_search, timer);

    advance(search);
    search->events->changed(search);
}

void rfs_rail_search_init(struct rfs_rail_search *search, struct rfs_session *session,
                          const struct rfs_rail_search_events *events)
{
    *search = (struct rfs_rail_search){
        .session = session, .events = events, .timer.fire = timer_fired, .retry_us = RFS_NEVER
    };
}

void rfs_rail_search_update(struct rfs_rail_search *search, struct rfs_provider *provider,
                            const struct rfs_ports *ports, const struct rfs_rail_rules *rules)
{
    bool changed = rfs_pairing_update(&search->pairing, ports, &search->session->offer, rules);
    struct rfs_rails guesses;

    /* What kept every guess from connecting may have ended with the session's outage. */
    if (!search->provider && search->rails.count == 0)
        rfs_pairing_forget_failures(&search->pairing);
    /* A port that has gone may leave its partner with guesses that were never needed. */
    rfs_pairing_plan(&search->pairing, false, &search->rails, &guesses);
    if (changed)
        search->rounds = 0;
    if (changed || (guesses.count && (!search->searching || !search->provider)))
        begin_round(search, rfs_now_us());
    search->provider = provider;
    advance(search);
}

void rfs_rail_search_pause(struct rfs_rail_search *search)
{
    for (size_t slot = 0; slot < RFS_MAX_LINKS; slot++) {
        if (search->trials[slot])
            end_trial(search->trials[slot]);
    }
    search->provider = NULL;
    search->hopeful = false;
    rfs_timer_stop(&search->timer);
}

bool rfs_rail_search_idle(const struct rfs_rail_search *search)
{
    return search->trial_count == 0;
}

void rfs_rail_search_explain(const struct rfs_rail_search *search, struct rfs_error *why)
{
    const char *const mismatches[] = {
        [RFS_NO_VERBS_OFFERED] = search->session->offer.why_no_verbs,
        [RFS_FAMILIES_DIFFER] = "its addresses are of another family",
        [RFS_LAYERS_DIFFER] = "one side has InfiniBand ports, and the other RoCE ones",
        [RFS_NO_RULE_MATCHES] = "no pair of rails= names an RDMA port here and one of its own",
    };
    enum rfs_mismatch mismatch = rfs_pairing_mismatch(&search->pairing);

    if (mismatch)
        rfs_fail(why, RFS_RDMA, ENODEV, "the server offers no verbs that this machine can use: %s",
                 mismatches[mismatch]);
    else if (search->searching && search->rounds == 0)
        rfs_fail(why, RFS_RDMA, EAGAIN, "no pair of RDMA ports has connected yet");
    else
        rfs_fail(why, RFS_RDMA, EHOSTUNREACH,
                 "no pair of RDMA ports connects, so check the routes between them (%s)",
                 search->last_failure.message);
}

bool rfs_rail_search_list_unpaired(const struct rfs_rail_search *search, char *text, size_t size)
{
    union rfs_address unpaired[2 * RFS_MAX_ADDRESSES];
    size_t count = rfs_pairing_unpaired(&search->pairing, unpaired);

    text[0] = '\0';
    for (size_t i = 0; i < count; i++)
        rfs_text_format(text + strlen(text), size - strlen(text), "%s%s", i ? ", " : "",
                        rfs_address_text(&unpaired[i]).text);
    return count > 0;
}
