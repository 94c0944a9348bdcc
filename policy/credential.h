/* A credential as the policy describes it: where its secret comes from, and where it may go. */
#pragma once

#include "policy/exports.h"
#include "policy/place.h"
#include "policy/rules/rule_set.h"
#include "policy/source.h"

#define CREDENTIAL_VARIABLES_MAX 64

/* Every type but the first derives a short-lived secret from longer-lived inputs. */
enum credential_kind {
    CREDENTIAL_STATIC, /* the credential has `from` */
    CREDENTIAL_OAUTH2,
    CREDENTIAL_AWS,
    CREDENTIAL_GITHUB_APP,
    CREDENTIAL_GOOGLE,
    CREDENTIAL_KIND_COUNT,
};

/* Each type's indexes in `inputs`. */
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
    const char *key; /* such as "client_secret"; NULL if this input is not in use */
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

/* `oauth2:`, `aws:`, `github_app:` or `google:`. A field that a type lacks is NULL or empty. */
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

/* The key in a policy, such as "oauth2"; "from" for CREDENTIAL_STATIC. */
const char *credential_kind_name(enum credential_kind kind);
/* The source of input `i`, or NULL if that input is not in use. */
const struct source *type_config_input(const struct type_config *type_config, size_t i);
/* Whether the two derive the same secret. */
bool type_config_equal(const struct type_config *a, const struct type_config *b);

struct place {
    enum place_kind kind;
    char *name; /* a header's is compared in any case, a query parameter's exactly */
};

/* The header `name: <before><secret><after>`. */
struct added_header {
    char *name; /* NULL if the credential has no `add` */
    char *before, *after;
};

struct credential {
    char *name;
    char *service; /* the preset that defines it, or NULL */

    /* Every source that it names, in `from` or as an input. None may reach a sandbox (P1). */
    struct source *listed;
    size_t listed_count;
    struct source source; /* the one of `from` that is in use; it borrows from `listed` */
    struct type_config type_config;
    bool is_optional;
    bool is_absent; /* it is optional and its source is missing, so no agent is granted it */

    /* From `logins`. If one is in use, it is `source`. */
    struct strlist login_files; /* of them all; none may reach a sandbox (P1) */
    char *login_command;        /* with which the user can log in, or NULL */
    char *login_problem;        /* why one that exists cannot be used, or NULL */
    int64_t expires_at;         /* of the one in use, when it was found; or 0 */
    bool has_unused_login;      /* `from` has a key, though the user seems to have a login too */
    bool has_login_hosts;       /* they replace the `allow` rules of its service */
    bool has_own_env;           /* it replaces the `env` of a service's credential of this name */

    struct rule_set hosts, foreign_ok; /* allow rules; an absent foreign_ok matches nothing */
    struct exports exports;            /* `env` and `files` */
    struct place *places;              /* none means the default places: ask credential_has_place */
    size_t place_count;
    struct added_header add;
    char *prefix;    /* never NULL; it may be empty */
    char *user;      /* the only user name that Basic may carry with the token, or NULL */
    int64_t max_ttl; /* in milliseconds */
};

/* The source of input `index`, or NULL. A static credential's `from` is input 0. */
const struct source *credential_source(const struct credential *credential, size_t index);
/* Whether a token is swapped there: in the credential's own places, or else the default ones. */
bool credential_has_place(const struct credential *credential, enum place_kind kind,
                          struct span name);
void credential_free(struct credential *credential);

/* A zeroed struct is an empty list. It borrows its credentials. */
struct credential_list {
    const struct credential **items;
    size_t count;
};

static inline void credential_list_free(struct credential_list *list)
{
    mem_free(TAKE(list->items));
    list->count = 0;
}

#define AUTO_CREDENTIAL_LIST AUTO(credential_list_free)
