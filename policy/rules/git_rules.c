#include "policy/rules/git_rules.h"

#define UNLISTED "this repository takes no push; the policy does not list it under git"

/*
 * Routers built on regular expressions take a line feed for the end, as in Python and Ruby; others
 * stop at a NUL, trim spaces, or decode twice. So this is wider than a deny rule's match.
 */
static bool names_push_service(struct span path)
{
    AUTO_BUF struct buf plain = {0};
    while (path.len) {
        int c = path_take_fully_decoded(&path);
        bool divides = c <= ' ' || c == '\\' || c == ';' || c == '?' || c == '#';
        buf_add_byte(&plain, (char)(divides ? '/' : ascii_lower((char)c)));
    }
    buf_add_byte(&plain, '/');
    return span_search(buf_span(&plain), SPAN("/" GIT_PUSH_SERVICE "/")) < buf_len(&plain);
}

bool git_covers(const struct git_rules *rules, const struct target *target)
{
    return rules->is_present && names_push_service(target->path);
}

static bool takes_push(const struct git_repo *repo, const struct target *target,
                       struct match_budget *budget)
{
    return rule_set_find(&repo->where, VERDICT_ALLOW, target, budget) != NULL;
}

const struct git_repo **git_find(const struct git_rules *rules, const struct target *target,
                                 struct match_budget *budget)
{
    const struct git_repo **found = mem_array(rules->count + 1, sizeof(struct git_repo *));
    size_t count = 0;
    for (size_t i = 0; i < rules->count; i++) {
        if (takes_push(&rules->repos[i], target, budget))
            found[count++] = &rules->repos[i];
    }
    return found;
}

static bool is_ref_char(char c)
{
    return !ascii_is_control(c) && !strchr(" ~^:?*[\\", c);
}

/* Those rules of git-check-ref-format(1) without which a name could stand for another ref. */
static bool is_plain_ref(struct span ref)
{
    static const struct span banned[] = {SPAN_INIT(".."), SPAN_INIT("/."), SPAN_INIT("//"),
                                         SPAN_INIT("@{")};
    for (size_t i = 0; i < COUNT_OF(banned); i++) {
        if (span_search(ref, banned[i]) < ref.len)
            return false;
    }
    return ref.len <= GIT_REF_MAX && span_starts_with(ref, SPAN("refs/")) &&
           !span_ends_with(ref, SPAN("/")) && span_all(ref, is_ref_char);
}

bool git_allows(const struct git_repo *const *repos, struct span ref, bool deletes, struct buf *why)
{
    const struct git_repo *nearest = NULL;
    bool may_update = false;
    if (!is_plain_ref(ref)) {
        buf_add_text(why, "this is not a valid name under refs/");
        return false;
    }
    for (; *repos; repos++) {
        nearest = *repos;
        if (!glob_find(&nearest->refs, ref, MATCH_STRICT))
            continue;
        if (!deletes || nearest->may_delete)
            return true;
        may_update = true;
    }
    if (may_update) {
        buf_add_text(why, "this ref may not be deleted; the policy needs delete: true");
    } else if (nearest) {
        buf_add_text(why, "this ref may not be pushed; the policy allows ");
        glob_format(why, &nearest->refs);
    } else {
        buf_add_text(why, UNLISTED);
    }
    return false;
}

void git_explain(struct buf *out, const struct git_rules *rules, const struct target *target)
{
    for (size_t i = 0; i < rules->count; i++) {
        const struct git_repo *repo = &rules->repos[i];
        if (!takes_push(repo, target, UNLIMITED_BUDGET))
            continue;
        buf_printf(out, "%s`%s` takes pushes %s deletions to ", buf_len(out) ? "; " : "",
                   repo->name, repo->may_delete ? "and" : "but no");
        glob_format(out, &repo->refs);
    }
    if (buf_len(out) == 0 && git_covers(rules, target))
        buf_add_text(out, UNLISTED);
}

void git_free(struct git_rules *rules)
{
    for (size_t i = 0; i < rules->count; i++) {
        mem_free(rules->repos[i].name);
        rule_set_free(&rules->repos[i].where);
        strlist_free(&rules->repos[i].refs);
    }
    mem_free(rules->repos);
}
