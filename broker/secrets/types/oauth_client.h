/*
 * A client of an OAuth 2 server (RFC 6749). Of the server's response, only the status and the error
 * code get into an error, and the code only if it is a few lower-case words that repeat no secret.
 */
#pragma once

#include "broker/httpclient/client.h"
#include "broker/secrets/async_op.h"
#include "common/json.h"

/* Adds name=value to a form or a query. A NULL value adds nothing. */
void oauth_add_field(struct buf *form, const char *name, const char *value);
/* Adds the scopes, with spaces between them. */
void oauth_join_scopes(struct buf *out, const struct type_config *config);
/* Adds the credential's `scopes` and `params`. */
void oauth_add_scope_and_params(struct buf *form, const struct type_config *config);
/* Adds only `resource` of the `params`: every token request has it (RFC 8707 2.2). */
void oauth_add_resource(struct buf *form, const struct type_config *config);
/* Fills `err` with an error code, which may be NULL, and its meaning. Returns false. */
bool oauth_explain(const char *code, struct error *err);

#define OAUTH_SECRET_FIELDS_MAX 2

/* The body of a request. */
struct oauth_form {
    struct span fields; /* from oauth_add_field; none of them is secret */
    struct oauth_secret_field {
        const char *name;     /* a literal */
        struct secret *value; /* NULL adds nothing */
    } secrets[OAUTH_SECRET_FIELDS_MAX];
};

/* It has at most one request running, and stays in place until oauth_clear. */
struct oauth_client {
    /* The caller sets these. `id` and `secret` are borrowed during a request, and may be NULL. */
    struct http *http;
    const char *id;
    const struct secret *secret;
    enum client_auth auth; /* the first good response settles CLIENT_AUTH_EITHER */
    int64_t timeout;

    /* The response, until the next request. The tokens are taken out of `fields`. */
    json_t *fields;
    struct secret *access_token, *refresh_token, *device_code;
    int64_t retry_after;

    /* Private. */
    struct async_op *op;
    struct http_call *call;
    char *url;
    struct buf form;
    struct oauth_secret_field sent[OAUTH_SECRET_FIELDS_MAX];
    bool uses_body; /* for the client's secret, in this request */
};

/*
 * Posts a form. `op` ends as ASYNC_REFUSED if the server says no, and as ASYNC_FAILED if it is down
 * or busy.
 */
void oauth_post(struct oauth_client *client, const char *url, const struct oauth_form *form,
                struct async_op *op);
/* Cancels the request and wipes the response. Clear a running operation before its client. */
void oauth_clear(struct oauth_client *client);

/* A field of the response that is text and not empty, or NULL. */
const char *oauth_text(const struct oauth_client *client, const char *key);
/* A field that is a count of seconds, as a number or as text, in milliseconds; or `fallback`. */
int64_t oauth_duration(const struct oauth_client *client, const char *key, int64_t fallback);
/* Whether the response's error is one that only a new grant from the user fixes. */
bool oauth_needs_login(const struct oauth_client *client);
/* Fails unless `op` has ended well and the response has an access token. */
MUST_USE bool oauth_check_token(const struct oauth_client *client, const struct async_op *op,
                                struct error *err);
