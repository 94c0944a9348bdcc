/* An entry of an agent's `git:`. */
#include "policy/file/agents.h"

static struct span without_suffix(struct span text, struct span suffix)
{
    return span_ends_with(text, suffix) ? span_head(text, text.len - suffix.len) : text;
}

/* Adds the repository's URL with .git and without. A final wildcard covers both. */
static bool add_urls(struct git_repo *repo, const char *scheme, struct span name, struct error *err)
{
    static const char *const endings[] = {"", ".git"};
    size_t count = span_ends_with(name, SPAN("*")) ? 1 : COUNT_OF(endings);
    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *url =
            mem_format("%s%.*s%s/" GIT_PUSH_SERVICE, scheme, SPAN_ARGS(name), endings[i]);
        TRY(rule_set_add(&repo->where, VERDICT_ALLOW, span_of(url), err));
    }
    return true;
}

static bool read_repo(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)reader;
    struct git_repo *repo = into;
    struct span name = without_suffix(without_suffix(node->text, SPAN("/")), SPAN(".git"));
    AUTO_RULE struct rule *rule = rule_parse(name, err);
    TRY(rule);
    if (rule->methods[0] || rule->scheme == SCHEME_TCP || rule->path.text.len < 2)
        return FAIL(err, "a repository is HOST/PATH, as in its https URL; write it like "
                         "github.com/acme/site, or github.com/acme/* for several");
    repo->name = span_dup(node->text);
    return add_urls(repo, "", name, err) &&
           (rule->names_scheme || add_urls(repo, "http://", name, err));
}

static bool read_ref(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)reader;
    TRY(glob_add(&((struct git_repo *)into)->refs, node->text, RULE_GRANTS, err));
    if (span_ends_with(node->text, SPAN("/")))
        return FAIL(err, "\"%s\" can never match, because no ref ends in a slash; write %s*",
                    node->text.ptr, node->text.ptr);
    return span_starts_with(node->text, SPAN("refs/")) || node->text.ptr[0] == '*' ||
           FAIL(err,
                "\"%s\" can never match, because a ref's full name is checked; write "
                "refs/heads/%s",
                node->text.ptr, node->text.ptr);
}

static const struct key repo_keys[] = {
    {"repo", read_repo, SHAPE_TEXT, "github.com/acme/site", .is_required = true},
    {"push", read_ref, SHAPE_TEXTS, "[\"refs/heads/agent/*\"]"},
    {"delete", reader_boolean, SHAPE_TEXT, "true", .offset = offsetof(struct git_repo, may_delete)},
    {0},
};

bool section_git(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    struct git_rules *rules = &((struct agent_part *)into)->agent->git;
    if (node->kind != NODE_MAP)
        return FAIL(err, "an entry of \"git\" is a map; write it like git: " GIT_EXAMPLE);
    reader_keys(reader, node, repo_keys, APPEND(rules->repos, rules->count));
    return true;
}

/* On any port, for a push can go by SSH too. */
bool section_git_check_tunnel(const struct agent *agent, const struct rule *tunnel,
                              struct error *err)
{
    for (size_t i = 0; i < agent->git.count; i++) {
        const struct git_repo *repo = &agent->git.repos[i];
        const struct rule_list *urls = &repo->where.items[VERDICT_ALLOW];
        if (urls->count && host_pattern_overlaps(&urls->rules[0]->host, &tunnel->host))
            return FAIL(err,
                        "\"%s\" would get round the git rules of \"%s\", because Postern cannot "
                        "see inside a tunnel; remove it, and push over https",
                        tunnel->text, repo->name);
    }
    return true;
}
