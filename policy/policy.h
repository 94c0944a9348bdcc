/*
 * A loaded policy. It says where secrets are and holds none. It never changes, and it owns all that
 * is reachable from it, so code whose state outlives a reload keeps names, not pointers.
 */
#pragma once

#include "policy/audit_settings.h"
#include "policy/credential.h"
#include "policy/limit.h"
#include "policy/rules/git_rules.h"
#include "policy/rules/mcp_rules.h"
#include "policy/sandbox_settings.h"
#include "policy/scan_settings.h"

#define POLICY_NAME_MAX 128
#define AGENT_SERVICES_MAX 256

/* Whether an agent, a role, a credential or a service may have this name. */
bool policy_is_name(struct span text);

struct agent {
    char *name;
    struct rule_set rules;
    const struct credential **credentials; /* those granted, each once, in the file's order */
    size_t credential_count;
    struct table granted;         /* the same, by name: see agent_credential */
    struct table absent;          /* by name, its optional credentials whose source is missing */
    struct rule_index additions;  /* the hosts of its credentials with `add`; each is the owner */
    struct host_index registries; /* the hosts that its `registry` names, which may be private */
    struct strlist services;
    struct exports exports; /* its own, its services' and its credentials' */
    struct table handed;    /* by name, the credentials with a placeholder in `exports` */
    struct sandbox_settings sandbox;
    struct scan_settings scan;
    struct mcp_rules mcp;
    struct git_rules git;
};

/* NULL unless the agent is granted a credential of this name. */
const struct credential *agent_credential(const struct agent *agent, struct span name);
/*
 * Lists, once each, the granted credentials that have `add` and whose hosts allow the query. If the
 * budget is exhausted afterwards, the list is incomplete and the request must be refused.
 */
void agent_list_additions(const struct agent *agent, const struct rule_query *query,
                          struct match_budget *budget, struct credential_list *found);

struct role {
    char *name;
    struct rule_set rules;
};

/* Where to dial for a name. TLS is still verified for the name. */
struct pin {
    struct host host;
    uint16_t port; /* 0 for the request's own */
};

/*
 * P1: the proxy's password is listed as a credential with this name and no hosts, so that its
 * source is kept out of sandboxes like any other. No credential in a file can have the name.
 */
#define VIA_CREDENTIAL "network:via"

/* `network.via`: a company's HTTP proxy, through which upstreams are reached. */
struct via {
    struct host host;
    uint16_t port;          /* 0 if there is no such proxy */
    char *user;             /* NULL if it takes no password */
    struct source password; /* `where` is NULL if there is none */
    struct host_index bypass;
};

/* Whether a host that has no pin is reached through the proxy. This machine never is. */
bool via_carries(const struct via *via, const struct host *host);

struct network {
    struct table pins;         /* see policy_pin */
    struct host_index private; /* see policy_is_private */
    struct strlist trust;      /* absolute paths of PEM files; the loader does not read them */
    char *resolver;            /* ADDRESS:PORT, or NULL for the system's */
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
    struct source notify; /* a command; `where` is NULL if there is none */

    struct agent *run_agent;            /* NULL unless it is the policy of a run */
    struct strlist writable;            /* the paths that this agent can write */
    struct strlist service_directories; /* where the user's presets are, or would be, found */
    struct strlist notices;             /* lines for the operator, such as that a key is absent */

    struct table credentials_by_name, agents_by_name, roles_by_name;
    struct rule_index credential_hosts, foreign_ok; /* those rules, owned by their credentials */
    struct table hosts_by_place;                    /* see policy_has_place */
};

/* Takes NULL. */
void policy_free(struct policy *policy);
void policy_free_at(struct policy **policy);
#define AUTO_POLICY AUTO(policy_free_at)

/* Each gives NULL if there is none of that name. */
const struct credential *policy_credential(const struct policy *policy, struct span name);
const struct agent *policy_agent(const struct policy *policy, struct span name);
const struct role *policy_role(const struct policy *policy, struct span name);

/* A credential of the file, or of the agent's services, with this variable as a source; or NULL. */
const struct credential *policy_credential_reading(const struct policy *policy,
                                                   const struct agent *agent, struct span variable);

/* Whether `vault` or `store` reads this variable. */
bool policy_backend_reads_variable(const struct policy *policy, struct span variable);
bool credential_needs_store(const struct policy *policy, const struct credential *credential);

/* Adds a line to `notices`, unless it is there already. */
void policy_notice(struct policy *policy, const char *format, ...) PRINTF_LIKE(2, 3);

/* For the loader: makes this a place on each of the credential's hosts. */
void policy_add_place(struct policy *policy, const struct credential *credential,
                      enum place_kind kind, const char *name);
/* For the loader. False if HOST:PORT has a pin already. A port of 0 stands for all. */
MUST_USE bool policy_add_pin(struct policy *policy, const struct host *host, uint16_t port,
                             const struct pin *pin);

/*
 * A host that any credential names, on any scheme, port or path, takes only the policy's
 * credentials, whichever agent sends the request. These four apply that to one request.
 */
bool policy_has_credential_for(const struct policy *policy, const struct host *host);
/* Tighter host patterns come first. A credential may be listed more than once. */
void policy_list_credentials_for(const struct policy *policy, const struct host *host,
                                 struct credential_list *found);
/*
 * Whether a server may read the name as a place of one of those credentials: one of its `places`,
 * the header that it adds, or a place that belongs to its type. The default places do not count.
 */
bool policy_has_place(const struct policy *policy, const struct host *host, enum place_kind kind,
                      struct span name);
/*
 * Whether the foreign_ok of one of those credentials lets the agent send a key of its own. Unless
 * `found` is NULL, it gets every such credential.
 */
bool policy_find_foreign_ok(const struct policy *policy, const struct agent *agent,
                            const struct rule_query *query, struct match_budget *budget,
                            struct credential_list *found);

/* The pin for HOST:PORT, else the one for HOST, else NULL. */
const struct pin *policy_pin(const struct policy *policy, const struct host *host, uint16_t port);
/* Whether `network.private` lets this host have an address that is not public. */
bool policy_is_private(const struct policy *policy, const struct host *host);
/*
 * Whether the target may have an address that is not public: for every agent by a pin or `private`,
 * or for this one by its `registry` or one of its `rules` that names the address or this machine.
 */
bool policy_allows_private_address(const struct policy *policy, const struct agent *agent,
                                   const struct rule_set *rules, const struct target *target,
                                   struct match_budget *budget);
