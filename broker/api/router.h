/*
 * The API's router: finds a call's route, checks its JSON body, and runs its handler. Agents and
 * the operator have separate tables of routes, so no path leads from one to the other.
 */
#pragma once

#include "broker/authz/authorize.h"
#include "broker/session/session_setup.h"

#define API_BODY_MAX MESSAGE_CALL_BODY_MAX
#define API_TEXT_MAX (4 * KIB)

/* Only a run's launcher can freeze its sandbox, so the broker forwards the operator's request. */
struct sandbox_freeze {
    bool is_wanted, is_requested, is_frozen;
    char *error; /* why the last attempt failed, or NULL */
};

/* What the handlers act on. */
struct api {
    struct runtime *runtime;
    struct sessions *sessions;
    const struct session_setup *setup;
    struct authz *authz;
    struct sandbox_freeze *freeze; /* a run's; NULL under `serve` */
    json_t *launch; /* a run's: the keys that its launcher adds to the session's description */
    bool is_draining;

    /* The operator's routes that are about the whole instance, and their handlers' context. */
    const struct api_route *instance_routes;
    void *instance;
};

/* A failure is a refusal's number, or one of these. */
enum {
    API_NOT_FOUND = REFUSAL_COUNT,
    API_WRONG_METHOD,
    API_CONFLICT,
};

/* One call and its answer. */
struct api_call {
    struct api *api;
    const struct access_request *agent; /* the caller; NULL for the operator */
    const struct error *store_failure;  /* if a new session needs the store, and it does not open */
    struct span id;                     /* the part of the path that the route's star matches */
    struct span inner_id;               /* likewise for a second star */
    json_t *body;                       /* an object whose keys and types have been checked */

    unsigned status;
    struct buf answer;
    const char *content_type; /* NULL for JSON */
    struct buf allow;         /* of a 405: the methods that the path takes */
    unsigned failure;
};

enum api_type {
    API_TEXT,    /* a string that is not empty; null counts as absent */
    API_LIST,    /* of anything */
    API_OBJECT,  /* of anything */
    API_SECONDS, /* a number above 0 */
    API_COUNT,   /* a whole number above 0 */
    API_FLAG,    /* true or false */
};

#define API_REQUIRED true
#define API_FIELDS_MAX 10

/* A table of routes ends with a zeroed row. */
struct api_route {
    const char *method, *path;
    /* Its failure is bad_request, unless it names another with api_failed. */
    bool (*handle)(struct api_call *call, struct error *err);
    struct api_field {
        const char *key;
        enum api_type type;
        bool is_required;
    } fields[API_FIELDS_MAX];
};

/*
 * `tables` ends with NULL. Leaves a status and an answer in the call, after a failure too, and has
 * written the call's audit records by then.
 */
bool api_route(struct api_call *call, const struct api_route *const *tables, struct span method,
               struct span path, struct span body, struct error *err);
void api_call_free(struct api_call *call);
#define AUTO_CALL AUTO(api_call_free)

/* For handlers. Takes `value`, which is NULL for no body, and returns true. */
bool api_answer(struct api_call *call, unsigned status, json_t *value);
/* Names the failure that the handler's `err` describes, and returns false. */
bool api_failed(struct api_call *call, unsigned failure);
#define API_FAIL(call, failure, ...) (error_format(__VA_ARGS__), api_failed(call, failure))
