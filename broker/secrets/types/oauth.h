/*
 * Talking to an OAuth 2 server (RFC 6749). Of what it says, only the status and the error code get
 * into an error, and the code only if it is a few lower-case words that repeat no secret.
 */
#pragma once

#include "broker/httpclient/client.h"
#include "common/json.h"

/* Adds name=value to a form or a query. A NULL value adds nothing. */
void oauth_add_field(struct buf *form, const char *name, const char *value);
/* Adds the scopes, with spaces between them. */
void oauth_join_scopes(struct buf *out, const struct type_config *type_config);
/* Adds the recipe's `scope` and `params`. */
void oauth_add_wishes(struct buf *form, const struct type_config *type_config);
/* Adds `resource` alone of the `params`: every token request has it (RFC 8707 2.2). */
void oauth_add_resource(struct buf *form, const struct type_config *type_config);
/* Fills `err` with an error's code, which may be NULL, and what it means. Returns false. */
bool oauth_explain(const char *code, struct error *err);

/* One client, with at most one call under way. It stays in place until oauth_free. */
struct oauth {
    /* The asker sets these. The texts are borrowed during a call, and `id` may be NULL. */
    struct http *http;
    const char *id, *secret; /* a public client has no secret */
    enum client_auth auth;   /* EITHER is settled by the first answer that is good */
    int64_t time_limit;
    void (*done)(struct oauth *oauth); /* called from the loop; it may free or post again */

    /* The answer, until the next call. */
    bool is_good;
    json_t *fields;   /* never NULL */
    struct error err; /* unless it is good */
    int64_t back_off; /* what the server asks for */
    bool is_passing;  /* it is down or busy, and has not judged the request */

    struct http_call *call;
    char *url;
    struct buf form;
    bool uses_body; /* for the secret, in this call */
};

void oauth_post(struct oauth *oauth, const char *url, struct span form);
/* Cancels the call and wipes the answer. The struct can be used again. */
void oauth_free(struct oauth *oauth);

/* A field of the answer that is text and not empty, or NULL. */
const char *oauth_text(const struct oauth *oauth, const char *key);
/* A field that is a count of seconds, as a number or as text, in milliseconds; or `usual`. */
int64_t oauth_duration(const struct oauth *oauth, const char *key, int64_t usual);
/* Whether the answer's error is one that only a new grant from the user cures. */
bool oauth_needs_login(const struct oauth *oauth);
/* The access token of a good answer. Otherwise NULL, and the struct's `err` says why. */
const char *oauth_access_token(struct oauth *oauth);
