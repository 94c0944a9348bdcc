/* A policy file's text, to whose agent "a" a rule is saved. A second save must change nothing. */
#include "policy/file/add_rules.h"

#include "tests/fuzz/fuzz.h"

void fuzz(struct span input)
{
    AUTO_EXACT struct span text = exact_copy(input);
    AUTO_STRLIST struct strlist rules = {0};
    AUTO_BUF struct buf first = {0};
    AUTO_BUF struct buf second = {0};
    struct error err;

    STRLIST_ADD(&rules, "GET,PUT new.test/{$}");
    if (!policy_text_add_rules(&first, text, "agents", "a", &rules, &err))
        return;
    CHECK(policy_text_add_rules(&second, buf_span(&first), "agents", "a", &rules, &err));
    CHECK_SAME(buf_span(&first), buf_span(&second));
}
