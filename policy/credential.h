/*
 * How a credential's secret is made from longer-lived material: `oauth2:`, `aws:`, `github_app:` or
 * `google:` in place of `from`. The policy only says so; a kind in broker/kinds/ does it.
 */
#pragma once

#include "common/strlist.h"
#include "policy/source.h"

enum credential_kind {
    CREDENTIAL_STATIC, /* the credential has `from` */
    CREDENTIAL_OAUTH2,
    CREDENTIAL_AWS,
    CREDENTIAL_GITHUB_APP,
    CREDENTIAL_GOOGLE,
    CREDENTIAL_KIND_COUNT,
};

/* Each kind's places in `inputs`. */
enum {
    OAUTH2_CLIENT_SECRET,
    OAUTH2_REFRESH_TOKEN
};
enum {
    AWS_ACCESS_KEY_ID,
    AWS_SECRET_ACCESS_KEY,
    AWS_SESSION_TOKEN
};
enum {
    GITHUB_APP_PRIVATE_KEY
};
enum {
    GOOGLE_KEY
};
#define CREDENTIAL_INPUTS_MAX 3

struct credential_input {
    const char *key; /* such as "client_secret"; NULL if this place is not in use */
    struct source source;
};

enum client_auth {
    CLIENT_AUTH_EITHER, /* Basic, and the body if the server refuses that */
    CLIENT_AUTH_BASIC,
    CLIENT_AUTH_POST,
};

struct credential_param {
    char *name, *value;
};

/* A zeroed struct is RECIPE_NONE. What a kind does not take is NULL or empty. */
struct type_config {
    enum credential_kind kind;
    struct credential_input inputs[CREDENTIAL_INPUTS_MAX];

    char *url;                      /* `token_url`, or GitHub's `api_url` */
    char *client;                   /* `client_id`, or GitHub's `app_id` */
    struct strlist scopes;          /* or GitHub's `repositories`, or AWS's `deny_services` */
    struct credential_param *pairs; /* `params`, or GitHub's `permissions` */
    size_t pair_count;

    enum client_auth client_auth;
    char *device_url, *authorize_url, *redirect_url; /* for `postern login` */
    char *installation;                              /* GitHub's */
    char *subject;                                   /* the user for whom Google's account acts */
};

/* The key in a policy, such as "oauth2"; "from" for RECIPE_NONE. */
const char *credential_kind_name(enum credential_kind kind);
/* The source of input `i`, or NULL if that place is not in use. */
const struct source *type_config_input(const struct type_config *type_config, size_t i);
/* Whether the two make the same secret. */
bool type_config_equal(const struct type_config *a, const struct type_config *b);
void type_config_free(struct type_config *type_config);
