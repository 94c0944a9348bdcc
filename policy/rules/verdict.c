#include "policy/rules/verdict.h"

static const struct judgement overrun = {.verdict = VERDICT_NOT_ALLOWED, .is_overrun = true};

static struct judgement judge_by(const struct rule_set *set, const struct target *target,
                                 const struct path *path, struct span method)
{
    static const enum verdict strongest_first[] = {VERDICT_DENY, VERDICT_ASK, VERDICT_ALLOW};
    if (method_is_refused(method))
        return (struct judgement){.verdict = VERDICT_DENY};

    if (path_steps_left() <= 0)
        return overrun;

    uint64_t overruns = path_overruns();
    for (size_t i = 0; i < COUNT_OF(strongest_first); i++) {
        const struct rule *rule = rule_set_find_at(set, strongest_first[i], target, path, method);
        if (path_overruns() != overruns)
            return overrun;
        if (rule)
            return (struct judgement){.verdict = strongest_first[i], .rule = rule};
    }
    return (struct judgement){.verdict = set->allows_rest ? VERDICT_ALLOW : VERDICT_NOT_ALLOWED};
}

struct judgement verdict_judge(const struct rule_set *const *chain, size_t chain_length,
                               const struct target *target, const struct span *overrides,
                               size_t override_count)
{
    struct judgement worst = {.verdict = VERDICT_NOT_ALLOWED, .method = target->method};
    if (chain_length == 0 || !chain[0])
        return worst;

    /* Once the steps are spent nothing is matched, so the path need not be read. */
    struct path path = path_of(path_spend_steps(target->path.len / 2) ? target->path : SPAN(""));
    for (size_t set = 0; set < chain_length; set++) {
        for (size_t i = 0; chain[set] && i <= override_count; i++) {
            struct span method = i ? overrides[i - 1] : target->method;
            struct judgement next = judge_by(chain[set], target, &path, method);
            next.set = set;
            next.method = method;
            if ((set == 0 && i == 0) || next.verdict > worst.verdict)
                worst = next;
        }
    }
    return worst;
}

bool verdict_allows(const struct rule_set *set, const struct target *target,
                    const struct span *overrides, size_t override_count)
{
    return verdict_judge(&set, 1, target, overrides, override_count).verdict == VERDICT_ALLOW;
}

const char *verdict_name(enum verdict verdict)
{
    static const char *const names[VERDICT_COUNT] = {
        [VERDICT_ALLOW] = "allow",
        [VERDICT_ASK] = "ask",
        [VERDICT_NOT_ALLOWED] = "not_allowed",
        [VERDICT_DENY] = "deny",
    };
    return names[verdict];
}
