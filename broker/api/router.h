/*
 * The API's one router (docs/api.md). Each of its doors has its own table of routes: CALL messages
 * for agents, the admin socket for the operator, and the console for a few of the operator's. No
 * path leads from one to another.
 */
#pragma once

#include <jansson.h>

#include "broker/broker.h"

#define API_BODY_MAX MESSAGE_CALL_BODY_MAX
#define API_TEXT_MAX (4 * KIB)
#define API_TTL_MAX (CLOCK_SECOND * 60 * 60 * 24 * 3650)

/* Failures are a refusal's number, or one of these. */
enum {
    API_NOT_FOUND = REFUSAL_COUNT,
    API_WRONG_METHOD,
    API_CONFLICT,
};

/* One call and its answer. */
struct api_call {
    struct broker *broker;
    struct session *session;           /* the agent's; NULL at the admin door */
    struct span id;                    /* what the star in the route stands for */
    json_t *body;                      /* an object whose keys and types the router has checked */
    const struct error *store_failure; /* for a new session that needs the store, or NULL */

    unsigned status;
    struct buf answer;
    const char *content_type; /* NULL for JSON */
    struct buf allow;         /* of a 405: the methods that the path takes */
    unsigned failure;
    struct error err;
};

enum api_type {
    API_TEXT,    /* a string that is not empty; null counts as absent */
    API_LIST,    /* of anything */
    API_OBJECT,  /* of anything */
    API_SECONDS, /* a number above 0 */
    API_COUNT,   /* a whole number above 0 */
    API_FLAG,    /* true or false */
};

struct api_field {
    const char *key;
    enum api_type type;
    bool is_required;
};

#define API_FIELDS_MAX 10

struct api_route {
    const char *method, *path;
    /* False means that it has filled `err`; the failure is bad_request unless it says otherwise. */
    bool (*handle)(struct api_call *call);
    struct api_field fields[API_FIELDS_MAX];
};

/* Each ends with a zeroed row. */
extern const struct api_route api_agent_routes[], api_admin_routes[];

/* Leaves a status and an answer in the call, whatever happens. */
void api_route(struct api_call *call, const struct api_route *routes, struct span method,
               struct span path, struct span body);
void api_call_free(struct api_call *call);
#define AUTO_CALL AUTO(api_call_free)

/* The agents' door. */
void api_answer_agent(struct broker *broker, const struct message_call *asked);

/* For handlers. Takes `value`, which is NULL for no body, and returns true. */
bool api_answer(struct api_call *call, unsigned status, json_t *value);
/* Names the failure that `err` describes, and returns false. */
bool api_failed(struct api_call *call, unsigned failure);
#define API_FAIL(call, failure, ...) \
    (error_format(&(call)->err, __VA_ARGS__), api_failed(call, failure))
/* Writes the call's record now, and fails if it cannot: what is not recorded is not granted. */
MUST_USE bool api_commit(struct api_call *call);
/* For a handler that finds this out by itself. Returns false. */
bool api_fail_to_record(struct api_call *call);
/* For a change that has taken effect and that `err` says could not be saved. Returns false. */
bool api_fail_to_save(struct api_call *call);
/* The body's `ttl` in milliseconds. */
int64_t api_ttl(const struct api_call *call, int64_t usual);

/* Handlers, and the parts that the doors share. */
bool api_mint(struct api_call *call);
bool api_revoke(struct api_call *call);
bool api_new_session(struct api_call *call);
bool api_list_sessions(struct api_call *call);
bool api_show_session(struct api_call *call);
bool api_renew_session(struct api_call *call);
bool api_narrow_session(struct api_call *call);
bool api_pause_session(struct api_call *call);
bool api_resume_session(struct api_call *call);
bool api_end_session(struct api_call *call);
bool api_list_approvals(struct api_call *call);
bool api_approve(struct api_call *call);
bool api_reject(struct api_call *call);

/* A new object: the session as the operator sees it. */
json_t *api_describe_session(const struct session *session);
/* The body's `ttl` as a session's lifetime. */
MUST_USE bool api_session_ttl(struct api_call *call, int64_t *ttl);
