/*
 * The open exchanges, from AUTHORIZE to REPORT. Each is a passage, which keeps its own copy of the
 * request so that it can be judged again at any time. The ledger answers nothing by itself.
 */
#pragma once

#include "broker/authz/decision.h"
#include "common/digest.h"

/* Memory for passages: of one session, and of all. */
#define LEDGER_SESSION_SIZE_MAX (128 * MIB)
#define LEDGER_SIZE_MAX (1024 * MIB)

enum passage_state {
    INFLIGHT_HELD,     /* at the gates; it has no record yet */
    INFLIGHT_RECORDED, /* allowed; its record waits to be written */
    INFLIGHT_LEASED,
    INFLIGHT_ABORTED, /* it has no session and no uses any more, and waits for its REPORT */
};

struct inflight {
    uint64_t id; /* the proxy's */
    char request_id[REQUEST_ID_SIZE];
    enum passage_state state;
    enum refusal aborted_for;
    struct use via;

    struct request request; /* without its claims */
    bool is_guarded, allows_foreign;
    struct use uses[MESSAGE_AUTHS_MAX];
    size_t use_count;
    char *signing_scope;

    size_t gate; /* how many it has passed */
    bool is_waiting;
    void *wait;     /* the present gate's own */
    char *premises; /* while it is held: those of its first wait (premises.h) */

    bool has_met_approval;                /* it has come as far as that gate */
    char *grounds;                        /* the `ask` rules that matched there, or NULL */
    struct approval *approval;            /* while it waits there */
    bool has_check[INSPECTOR_COUNT];      /* on its lease */
    struct digest terms[INSPECTOR_COUNT]; /* of each that it has */
    struct inquiry *inquiry;              /* one that waits for the operator */

    size_t size;
    LIST_ENTRY(inflight) in_session;
    TAILQ_ENTRY(inflight) in_queue;
    struct span copies[]; /* the overrides, and then the bytes of the other spans */
};

/* Those of one session. A zeroed struct is empty. */
struct passages {
    LIST_HEAD(, inflight) list;
    size_t count, size;
};

struct ledger {
    struct table by_id;
    TAILQ_HEAD(, inflight) recorded;
    size_t size;
    char id_prefix[9];
    uint64_t id_count;
};

void ledger_init(struct ledger *ledger);
/* It must be empty. */
void ledger_free(struct ledger *ledger);

/* Makes the id that a request has in records and refusals. */
void ledger_name_request(struct ledger *ledger, char id[REQUEST_ID_SIZE]);

/* Refuses if the session or the instance has too much open. */
MUST_USE bool ledger_check_room(const struct ledger *ledger, const struct request *request,
                                struct decision *decision);

/* Opens a HELD passage, which holds the ruling's tokens. */
struct inflight *ledger_open(struct ledger *ledger, uint64_t id, const struct request *request,
                             const struct decision *decision);
struct inflight *ledger_find(const struct ledger *ledger, uint64_t id);
/* Makes a HELD passage RECORDED. */
void ledger_queue(struct ledger *ledger, struct inflight *inflight);
/* The oldest RECORDED passage, now LEASED; or NULL. */
struct inflight *ledger_take_recorded(struct ledger *ledger);
/* For a LEASED passage. */
void ledger_abort(struct inflight *inflight, enum refusal why);
void ledger_close(struct ledger *ledger, struct inflight *inflight);
