/* An agent's `git`: which refs of which repositories it may push. */
#pragma once

#include "policy/rules/glob.h"
#include "policy/rules/rule_set.h"

#define GIT_REF_MAX 1024
#define GIT_PUSH_SERVICE "git-receive-pack"

/* The kinds of item that the proxy reports. Each names a ref, and its detail is "OLD-ID NEW-ID". */
enum git_subject {
    GIT_UPDATE,
    GIT_DELETE,
};

struct git_repo {
    char *name;            /* as it was typed */
    struct rule_set where; /* allow rules for the URLs that take its pushes */
    struct strlist refs;
    bool may_delete;
};

/* A zeroed struct limits nothing. */
struct git_rules {
    bool is_present;
    struct git_repo *repos;
    size_t count;
};

/* Whether the rules limit pushes and some server could take this request for one. */
bool git_covers(const struct git_rules *rules, const struct target *target);
/* The entries that take a push to the target, and then NULL. */
ALLOCATES const struct git_repo **
git_find(const struct git_rules *rules, const struct target *target, struct match_budget *budget);
/* True if any of those entries allows the update. If none does, this adds the reason to `why`. */
bool git_allows(const struct git_repo *const *repos, struct span ref, bool deletes,
                struct buf *why);
/* Describes the refs that may be pushed to the target. Adds nothing if the rules do not cover it.
 */
void git_explain(struct buf *out, const struct git_rules *rules, const struct target *target);
void git_free(struct git_rules *rules);
