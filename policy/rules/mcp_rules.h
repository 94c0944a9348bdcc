/* An agent's `mcp`: which tools of which servers it may call. */
#pragma once

#include "policy/rules/glob.h"
#include "policy/rules/rule_set.h"

#define MCP_NAME_MAX 512

/* Tells the proxy's inspector that a request is for a server's host, but for no entry's URL. */
#define MCP_TERMS_OTHER_URL SPAN("other")

/* The kinds of item that the proxy reports. All but the last name a tool. */
enum mcp_subject {
    MCP_CALLED, /* its detail is the start of the arguments */
    MCP_LISTED,
    MCP_STREAM, /* comes last: the path of the event stream that announced the request's URL */
};

struct mcp_server {
    struct rule_set where;   /* one deny rule, with no methods, so that it covers every spelling */
    const struct rule *rule; /* that rule */
    struct strlist tools[VERDICT_COUNT];
};

/* A zeroed struct limits nothing. */
struct mcp_rules {
    struct mcp_server *servers;
    size_t count;
};

struct mcp_judgement {
    enum verdict verdict;
    const struct mcp_server *server; /* the one that decided; NULL if none covers the target */
    const char *glob;                /* NULL if none matched */
};

/* Whether an entry names the target's URL. */
bool mcp_covers(const struct mcp_rules *rules, const struct target *target,
                struct match_budget *budget);
/* Whether an entry would cover the target with some scheme and path. */
bool mcp_covers_host(const struct mcp_rules *rules, const struct target *target,
                     struct match_budget *budget);
/* Whether no server could take this for another name: printable ASCII, not padded with spaces. */
bool mcp_is_plain_name(struct span tool);
/*
 * The entries that limit calls to the target, and then NULL. A URL that none covers may belong to
 * any server on its host, unless `stream` is the path of the event stream that announced it.
 */
ALLOCATES const struct mcp_server **mcp_find(const struct mcp_rules *rules,
                                             const struct target *target, struct span stream,
                                             struct match_budget *budget);
/* The strictest of those entries decides. */
struct mcp_judgement mcp_judge(const struct mcp_server *const *servers, struct span tool);
/* Describes the entries that limit calls to the target. Adds nothing if there is none. */
void mcp_explain(struct buf *out, const struct mcp_rules *rules, const struct target *target);
void mcp_free(struct mcp_rules *rules);
