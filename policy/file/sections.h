/* The readers of a policy's parts. Each has a file of its own, and a row in the table above it. */
#pragma once

#include "policy/file/reader.h"

#define RULES_EXAMPLE "[\"GET api.example.com/v1/**\"]"

read_fn section_version, section_network, section_listen, section_limits, section_credentials,
    section_roles, section_agents, section_opa, section_audit;

/* Reads `KIND:WHERE` into a struct source. Its errors never repeat the text. */
read_fn section_source;

/* Reads `network.via` into a struct via. */
read_fn section_via;

/* Adds a credential with no hosts to the reader's policy. */
struct credential *credential_add(struct reader *reader, const char *name);

/* Reads `add` into a struct added_header, and an entry of `places` into a struct credential. */
read_fn section_add, section_place;

/* Reads `sandbox` into a struct sandbox_settings. */
read_fn section_sandbox;
/* Fails if the variable holds a secret. `agent` may be NULL, and then has no services. */
MUST_USE bool sandbox_check_passing(const struct policy *policy, const struct agent *agent,
                                    struct span variable, struct error *err);

/* Adds one credential to the policy. */
read_named_fn credentials_read;
/* Reads only `env` and `files` of a credential's map, into a list for handouts_free. */
struct exports credentials_read_handouts(struct reader *reader, const struct node *map);
