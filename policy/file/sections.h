/* The readers of a policy's parts, by file. Only the loader includes this. */
#pragma once

#include "policy/file/reader.h"
#include "policy/file/registry.h"

/* read_settings.c. `network` goes into a struct network, and the others into the policy. */
key_reader_fn section_version, section_network, section_listen, section_limits, section_audit,
    section_opa;

/* read_sources.c: into a struct source, vault_settings and store_settings. */
key_reader_fn section_source, section_vault, section_store;

/* read_credentials.c */
key_reader_fn section_credentials;
named_reader_fn credential_read;
/* Adds a credential with no hosts to the policy. */
struct credential *credential_add(struct policy_reader *reader, const char *name);
/* P1: the user's source replaces the `logins` of this map, which must be hidden all the same. */
void credential_hide_logins(struct policy_reader *reader, struct credential *credential,
                            const struct node *map);
/* Reads only `env` and `files` of a credential's map, and exports them as `credential`'s. */
MUST_USE bool credential_export_as(struct policy_reader *reader, const struct node *map,
                                   struct agent *agent, const struct credential *credential,
                                   struct error *err);

/* read_logins.c. The entry of `logins` that is in use, and the values of its marks; or zeroed. */
struct login_choice {
    const struct node *map;
    json_t *marks;
};
/* Unless the credential `has_key`, this may make a login its source. */
void logins_read(struct policy_reader *reader, struct credential *credential,
                 const struct node *list, bool has_key, struct login_choice *choice);
/* Adds the notice that says which login is in use. */
void logins_announce(struct policy *policy, const struct credential *credential);

/* read_credential_types.c: the keys that replace `from`, each into a struct credential. */
key_reader_fn section_oauth2, section_aws, section_github_app, section_google;
/* Applies the rules of the credential's type that concern its other keys. */
MUST_USE bool credential_type_finish(struct policy_reader *reader, struct credential *credential,
                                     const struct node *map, struct error *err);

/* read_exports.c. The list to add to, and the values of its marks. All but it may be NULL. */
struct export_target {
    struct exports *list;
    const struct credential *credential; /* for {token} */
    const struct registry *registry;     /* for {registry} and {registry_host} */
    const json_t *marks;                 /* of a login, by name; its texts need no {token} */
};
/* Adds `text`, with each {NAME} that `marks` has replaced by its value. */
void exports_fill_marks(struct buf *out, struct span text, const json_t *marks);
/* One name of a credential's `env`. */
MUST_USE bool export_placeholder(const struct export_target *target, struct span variable,
                                 struct error *err);
/* `variables` or `files`: a map from names to texts. */
void exports_read(struct policy_reader *reader, const struct export_target *target,
                  enum export_kind kind, const struct node *map);
/* Gives the agent a copy of `exports`, with the placeholder of `credential` in them. */
MUST_USE bool exports_grant(struct agent *agent, const struct exports *exports,
                            const struct credential *credential, struct error *err);

/* read_agents.c. An agent is the sum of its map in the file, its services' maps and a run's flags.
 */
struct agent_part {
    struct agent *agent;
    bool is_idle; /* it does not run under this policy, so its services are not read */
    bool has_unread_services, has_registry;
    struct registry registry;
};
key_reader_fn section_agents, section_roles;
/* Adds an empty agent to the policy. */
struct agent *agent_add(struct policy *policy, const char *name);
void agent_read_part(struct policy_reader *reader, struct agent *agent, const struct node *map);
/* Fails if the agent's parts, each valid, conflict. */
MUST_USE bool agent_check_whole(const struct policy *policy, const struct agent *agent,
                                struct error *err);

/* read_services.c. `directory` is the policy file's, or NULL if there is none. */
void services_find_directories(struct policy *policy, const char *directory);
/* Both into a struct agent_part. */
key_reader_fn section_service, section_registry;
/* The map of the credential `name` in the preset `name`, or NULL. `tree` gets the preset. */
const struct node *service_find_credential(struct policy_reader *reader, const struct node *user,
                                           const char *name, struct node_tree *tree);

/* read_inspection.c: into a struct agent_part. */
key_reader_fn section_mcp, section_git, section_scan;
#define MCP_EXAMPLE "[{server: mcp.example.com/mcp, allow: [\"get_*\"]}]"
#define GIT_EXAMPLE "[{repo: github.com/acme/site, push: [\"refs/heads/agent/*\"]}]"
/* Fails if a tcp:// rule would bypass the agent's `mcp` or `git`. */
MUST_USE bool inspection_check_tunnel(const struct agent *agent, const struct rule *tunnel,
                                      struct error *err);

/* read_sandbox.c: into a struct agent_part. */
key_reader_fn section_sandbox;
/* Fails if the variable holds a secret. `agent` may be NULL, and then has no services. */
MUST_USE bool sandbox_check_variable(const struct policy *policy, const struct agent *agent,
                                     struct span variable, struct error *err);

/* run_policy.c. The name of the file's agent that runs, or NULL. `agents` is the file's map. */
const char *run_agent_name(const json_t *run, const struct node *agents);
key_reader_fn section_directories;
/* Chooses the run's agent, and adds the flags to it. */
MUST_USE bool run_read_flags(struct policy_reader *reader, struct error *err);
