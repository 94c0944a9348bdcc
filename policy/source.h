/* Where secrets are kept: sources, Vault and the store. The policy names them; the broker reads. */
#pragma once

#include "common/error.h"
#include "common/strlist.h"

#define SOURCE_STORE_NAME_MAX 200
/* The store's key when the policy names none. */
#define STORE_DEFAULT_KEY "~/.local/share/postern/store.key"

enum source_kind {
    SOURCE_ENV,
    SOURCE_FILE,
    SOURCE_DOTENV,
    SOURCE_COMMAND,
    SOURCE_STORE,
    SOURCE_VAULT,
    SOURCE_JSON,
    SOURCE_KIND_COUNT,
};

/* Zeroed, unless the source is one of a credential's `logins`. */
struct source_login {
    char *name;  /* such as "your Claude login" */
    char *renew; /* the command with which the user renews it */
    /* Each may be NULL: two fields of a json: source, and the value that the second must keep. */
    char *expires, *account_field, *account;
};

struct source {
    enum source_kind kind;
    /* A variable, an absolute path, a program, an entry or a path in Vault. NULL for no source. */
    char *where;
    char *field; /* the text after '#' in dotenv:, json: and vault: */

    /* A command's. Times are in milliseconds. */
    struct strlist arguments;
    int64_t timeout, cache;

    struct source_login login;
};

static inline bool source_is_file(const struct source *source)
{
    return source->kind == SOURCE_FILE || source->kind == SOURCE_DOTENV ||
           source->kind == SOURCE_JSON;
}

/* Returns false, with an error that says what to run. `state` is such as "has expired". */
bool source_fail_login(const struct source_login *login, const char *state, struct error *err);

/* Such as "env". */
const char *source_scheme(enum source_kind kind);
/* For messages, and so without a command's arguments. For mem_free. */
ALLOCATES char *source_describe(const struct source *source);

bool source_equal(const struct source *a, const struct source *b);
void source_copy(struct source *to, const struct source *from);
/* Leaves it zeroed. */
void source_free(struct source *source);

/* Whether the store can have an entry of this name. The error does not repeat it. */
MUST_USE bool source_check_store_name(struct span name, struct error *err);

enum vault_method {
    VAULT_TOKEN,
    VAULT_APPROLE,
    VAULT_KUBERNETES,
};

/* `vault:`. It is zeroed in a policy without that key. */
struct vault_settings {
    char *address;   /* a URL with no last slash; NULL if there is no Vault */
    char *namespace; /* or NULL */
    int64_t refresh; /* how often to look for a new version, in milliseconds */

    enum vault_method login;
    struct source proof; /* the token, AppRole's secret id or Kubernetes' token */
    char *mount;         /* of the method, under auth/ */
    char *role;          /* AppRole's role id or Kubernetes' role, unless `role_source` has it */
    struct source role_source;
};

enum store_lock {
    STORE_LOCK_DEFAULT, /* a key in STORE_DEFAULT_KEY */
    STORE_LOCK_KEY,
    STORE_LOCK_PASSPHRASE,
    STORE_LOCK_TRANSIT,
};

/* `store:`, likewise. */
struct store_settings {
    enum store_lock lock;
    struct source source; /* of the key or the passphrase */
    char *transit;        /* MOUNT/KEY */
};

bool vault_settings_equal(const struct vault_settings *a, const struct vault_settings *b);
bool vault_settings_need_store(const struct vault_settings *settings);
void vault_settings_free(struct vault_settings *settings);
void store_settings_free(struct store_settings *settings);
