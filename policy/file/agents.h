/* An agent is the sum of parts: its map in the file, those of its services, and a run's flags. */
#pragma once

#include "policy/file/registry.h"
#include "policy/file/sections.h"

/* What the readers of an agent's keys are given. */
struct agent_part {
    struct agent *agent;
    bool is_bystander; /* in the policy of another agent's run */
    bool has_unread_services, has_registry;
    struct registry registry;
};

/* Adds an empty agent to the policy. */
struct agent *agents_add(struct policy *policy, const char *name);
/* Adds what a map of an agent's keys says. */
void agents_read_part(struct reader *reader, struct agent *agent, const struct node *map);
/* Adds handouts, with `credential` in place of theirs. */
MUST_USE bool agents_hand_out(struct agent *agent, const struct exports *exports,
                              const struct credential *credential, struct error *err);
/* Fails if the agent's parts, each valid, cannot stand together. */
MUST_USE bool agents_check_whole(const struct policy *policy, const struct agent *agent,
                                 struct error *err);

/* These read into a struct agent_part. */
read_fn section_service, section_registry, section_mcp, section_git, section_scan;

#define MCP_EXAMPLE "[{server: mcp.example.com/mcp, allow: [\"get_*\"]}]"
#define GIT_EXAMPLE "[{repo: github.com/acme/site, push: [\"refs/heads/agent/*\"]}]"

/* Each fails if a tcp:// rule would get round that key of the agent. */
MUST_USE bool section_mcp_check_tunnel(const struct agent *agent, const struct rule *tunnel,
                                       struct error *err);
MUST_USE bool section_git_check_tunnel(const struct agent *agent, const struct rule *tunnel,
                                       struct error *err);
