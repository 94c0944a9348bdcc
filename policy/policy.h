/*
 * A loaded policy. It never changes, and it owns all that is reachable from it, so whatever
 * outlives a reload keeps names, not pointers. It says where secrets are and holds none.
 */
#pragma once

#include "common/limit.h"
#include "ipc/message.h"
#include "policy/additions.h"
#include "policy/audit_settings.h"
#include "policy/credential.h"
#include "policy/credential_hosts.h"
#include "policy/exports.h"
#include "policy/keeping.h"
#include "policy/rules/git_rules.h"
#include "policy/rules/mcp_rules.h"
#include "policy/rules/verdict.h"
#include "policy/sandbox_settings.h"
#include "policy/scan_settings.h"
#include "policy/source.h"
#include "policy/via.h"

/* Names of agents, roles and credentials: letters, digits, '_', '-' and '.'. */
#define POLICY_NAME_MAX 128
#define CREDENTIAL_VARIABLES_MAX 64
#define AGENT_SERVICES_MAX 256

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
    struct source
        source; /* of those in `from`, the first that is there, or else the first; borrowed */
    struct source *listed; /* all of them: each must be kept out of a sandbox */
    size_t listed_count;
    struct type_config type_config; /* in place of `from`; its inputs are listed too */
    bool is_optional;
    bool is_absent;                    /* optional and not there, so granted to nobody */
    struct rule_set hosts, foreign_ok; /* allow rules; an absent foreign_ok matches nothing */
    struct exports exports;            /* `env` and `files` */
    struct place *places;              /* none means the default places: ask credential_has_place */
    size_t place_count;
    struct added_header add;
    char *prefix;    /* never NULL; it may be empty */
    char *user;      /* the only name that Basic may carry beside the token, or NULL */
    int64_t max_ttl; /* in milliseconds */
};

/* Authorization, X-Api-Key, Api-Key, X-Goog-Api-Key or Private-Token. */
bool place_is_default(enum place_kind kind, struct span name);
/* Whether a token is swapped there: in the credential's own places, or else the default ones. */
bool credential_has_place(const struct credential *credential, enum place_kind kind,
                          struct span name);

struct agent {
    char *name;
    struct rule_set rules;
    const struct credential **credentials; /* those granted, each once, in the file's order */
    size_t credential_count;
    struct table granted; /* the same, by name: see agent_credential */
    struct table absent;  /* by name, the optional ones that it would have if they were there */
    struct additions additions;
    struct host_index registries; /* the hosts that its `registry` names, which may be private */
    struct strlist services;
    struct exports exports; /* its own, its services' and its credentials' */
    struct table handed;    /* by name, the credentials that have a placeholder in those */
    struct sandbox_settings sandbox;
    struct scan_settings scan;
    struct mcp_rules mcp;
    struct git_rules git;
};

/* NULL unless the agent is granted a credential of this name. */
const struct credential *agent_credential(const struct agent *agent, struct span name);

struct role {
    char *name;
    struct rule_set rules;
};

/* Where to dial for a name. TLS is still verified for the name. */
struct pin {
    struct host host;
    uint16_t port; /* 0 for the request's own */
};

struct network {
    struct table pins;         /* see policy_pin */
    struct host_index private; /* see policy_is_private */
    char **trust;              /* absolute paths of PEM files; the loader does not read them */
    size_t trust_count;
    char *resolver; /* ADDRESS:PORT, or NULL for the system's */
    struct via via;
};

/* `listen.console`. */
struct console_settings {
    char *address;    /* ADDRESS:PORT, or NULL if there is no console */
    char *cert, *key; /* paths, or both NULL */
};

#define OPA_TIMEOUT_MAX 60000

struct opa_settings {
    char *url;       /* of the decision; NULL if there is no OPA */
    int64_t timeout; /* in milliseconds */
};

struct policy {
    /* Each list is in the file's order. */
    struct credential **credentials;
    size_t credential_count;
    struct agent **agents;
    size_t agent_count;
    struct role **roles;
    size_t role_count;
    struct network network;
    struct console_settings console;
    char *listen_proxy; /* ADDRESS:PORT, or NULL if the file names none */
    struct limits limits;
    struct audit_settings audit;
    struct opa_settings opa;
    struct vault_settings vault;
    struct store_settings store;

    struct agent *run_agent;            /* NULL unless it comes from policy_load_run */
    struct strlist writable;            /* what that agent can write */
    struct strlist service_directories; /* where the user's presets are, or would be, found */
    struct strlist notices;             /* lines for the operator, such as that a key is absent */

    size_t values_read; /* by the loader, which bounds them */
    struct table credentials_by_name, agents_by_name, roles_by_name;
    struct host_index credentials_by_host;
    struct guards guards;
};

/*
 * The absolute path of the policy file, for mem_free: `flag` unless it is NULL, else
 * POSTERN_CONFIG, else the user's file, else the system's. Fails if those last two are absent.
 */
MUST_USE char *policy_locate(const char *flag, struct error *err);
/* Where a new file belongs: as above, but the user's whether or not it exists. */
MUST_USE char *policy_locate_new(const char *flag, struct error *err);

/* NULL on failure, with the first mistake as "FILE:LINE:COLUMN: what is wrong; how to mend it". */
MUST_USE struct policy *policy_load(const char *path, struct error *err);
/* The same for bytes in memory. `path` names them in errors and anchors their relative paths. */
MUST_USE struct policy *policy_parse(struct span bytes, const char *path, struct error *err);
/* Takes NULL. */
void policy_free(struct policy *policy);
void policy_free_at(struct policy **policy);
#define AUTO_POLICY AUTO(policy_free_at)

/* Each gives NULL if there is none of that name. */
const struct credential *policy_credential(const struct policy *policy, struct span name);
const struct agent *policy_agent(const struct policy *policy, struct span name);
const struct role *policy_role(const struct policy *policy, struct span name);

/* A credential of the file, or of the agent's services, that has this variable in `from`; or NULL.
 */
const struct credential *policy_credential_reading(const struct policy *policy,
                                                   const struct agent *agent, struct span variable);

/* For the loader. A line that is there already is not added again. */
void policy_notice(struct policy *policy, const char *format, ...) PRINTF_LIKE(2, 3);

/*
 * Gives once each credential whose hosts name `host`, on any scheme, port or path, then NULL. Start
 * with `cursor = host_cursor_at(host)`.
 */
const struct credential *policy_next_credential(const struct policy *policy,
                                                const struct host *host,
                                                struct host_cursor *cursor);

/* A key of `network.pins`; a port of 0 stands for all. The function fills it and gives its bytes.
 */
struct pin_key {
    uint16_t port;
    char name[HOST_LENGTH_MAX];
};

struct span policy_pin_key(struct pin_key *key, const struct host *host, uint16_t port);

/* The pin for HOST:PORT, else the one for HOST, else NULL. */
const struct pin *policy_pin(const struct policy *policy, const struct host *host, uint16_t port);
/* Whether `network.private` lets this host have an address that is not public. */
bool policy_is_private(const struct policy *policy, const struct host *host);
/*
 * Whether the target may have an address that is not public: for every agent by a pin or `private`,
 * or for this one by its `registry` or a rule that names the address.
 */
bool policy_allows_private_address(const struct policy *policy, const struct agent *agent,
                                   const struct target *target);
