/* The policy's `vault:` and `store:`. A zeroed struct stands for a policy without that key. */
#pragma once

#include "policy/source.h"

/* The store's key when the policy names none. */
#define STORE_DEFAULT_KEY "~/.local/share/postern/store.key"

enum vault_method {
    VAULT_TOKEN,
    VAULT_APPROLE,
    VAULT_KUBERNETES,
};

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

struct store_settings {
    enum store_lock lock;
    struct source source; /* of the key or the passphrase */
    char *transit;        /* MOUNT/KEY */
};

bool vault_settings_equal(const struct vault_settings *a, const struct vault_settings *b);
bool vault_settings_need_store(const struct vault_settings *settings);
void vault_settings_free(struct vault_settings *settings);
void store_settings_free(struct store_settings *settings);
