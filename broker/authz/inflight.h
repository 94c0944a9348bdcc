/*
 * The table of open requests, from AUTHORIZE to REPORT. Each keeps its own copy of the request, so
 * that it can be judged again at any time. The table sends and records nothing.
 */
#pragma once

#include "broker/authz/decision.h"

/* Memory for open requests: of one session, and of all. */
#define INFLIGHT_SESSION_SIZE_MAX (128 * MIB)
#define INFLIGHT_SIZE_MAX (1024 * MIB)

enum inflight_state {
    INFLIGHT_WAITING,  /* at the gates; it has no record yet */
    INFLIGHT_RECORDED, /* allowed; its lease goes out when its record has been written */
    INFLIGHT_LEASED,
    INFLIGHT_ABORTED, /* it has no session or tokens any more, and waits for its REPORT */
};

/* The version of a secret that the proxy has been given. */
struct leased_secret {
    struct cached_secret *secret;
    uint64_t version;
};

struct inflight {
    uint64_t id; /* the proxy's */
    char request_id[REQUEST_ID_SIZE];
    struct access_request request; /* it has its slots only after inflight_keep_slots */
    enum inflight_state state;

    /* WAITING */
    size_t gate;      /* how many it has passed */
    void *gate_state; /* the present gate's own, or NULL */
    /* RECORDED */
    uint64_t audit_failures; /* the runtime's, when its record was queued */
    /* LEASED */
    struct leased_secret leased[MESSAGE_AUTHS_MAX + 1]; /* its uses', and a company proxy's */
    size_t leased_count;
    unsigned inspectors; /* a bit for each enum inspector_id on its lease */
    /* ABORTED */
    enum refusal aborted_for;

    /* For inflight.c. */
    struct inflight_table *table;
    struct session_inflights *siblings;
    struct event *wake;
    size_t size;
    LIST_ENTRY(inflight) in_session;
    TAILQ_ENTRY(inflight) in_queue;
    struct span copies[]; /* the overrides, and then the bytes of all spans */
};

struct inflight_table_options {
    struct event_base *loop;
    size_t session_size_max, size_max;
    void (*on_wake)(void *context, struct inflight *inflight);
    void *context;
};

ALLOCATES struct inflight_table *inflight_table_new(const struct inflight_table_options *options);
/* It must be empty. */
void inflight_table_free(struct inflight_table *table);
size_t inflight_count(const struct inflight_table *table);
struct inflight *inflight_find(const struct inflight_table *table, uint64_t id);
/* As table_next. */
struct inflight *inflight_next(const struct inflight_table *table, struct table_cursor *cursor);
/* A session's newest request that is not ABORTED, or NULL. LIST_NEXT gives the others. */
struct inflight *inflight_first_of(const struct inflight_table *table,
                                   const struct session *session);
/* The oldest request that is RECORDED, or NULL. */
struct inflight *inflight_first_recorded(const struct inflight_table *table);

/* A WAITING request, which holds its tokens. NULL, with a refusal, if too much is open. */
MUST_USE struct inflight *inflight_open(struct inflight_table *table, uint64_t id,
                                        const struct access_request *request,
                                        struct decision *decision);
/* Copies the slots. Only a request that waits pays for that. */
void inflight_keep_slots(struct inflight *inflight, const struct auth_slot *slots, size_t count);
/* An event that calls `on_wake`, for a gate to activate or to set as a timer. */
struct event *inflight_wake_event(struct inflight *inflight);

/* States follow each other in the order of their list. */
void inflight_set_state(struct inflight *inflight, enum inflight_state state);
void inflight_close(struct inflight *inflight);
