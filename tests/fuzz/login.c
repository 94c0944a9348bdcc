/*
 * The file of a login. The broker and the loader agree on whether it holds a token, and no field
 * for the sandbox repeats that token.
 *
 * Input: the token's field, "~~", and a file.
 */
#include "broker/secrets/sources/json_source.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct span input)
{
    AUTO_FREE char *field = span_dup(take_section(&input, SPAN("~~")));
    AUTO_SECRET struct secret *file = secret_new_unlocked(input);
    json_auto_t *question = json_pack("{ss ss s{ss}}", "field", field, "expires", "token.exp",
                                      "fields", "plan", "id.a.b.plan");
    if (!question)
        return;

    struct source source = {SOURCE_JSON, (char *)"auth.json", field};
    struct lifetime lifetime = {SOURCE_LOCAL_FRESH, SOURCE_LOCAL_VALID};
    AUTO_SECRET struct secret *token = NULL;
    struct error err;
    bool is_found = json_source_find(&source, file, &token, &lifetime, &err) == ASYNC_OK;
    json_auto_t *answer = json_source_describe(question, file);
    CHECK(is_found == (token != NULL));
    CHECK(is_found ? !json_is_false(answer) : !json_is_object(answer));
    if (!is_found)
        return;
    const char *plan = json_text(json_object_get(answer, "fields"), "plan");
    CHECK(!has_text(span_of(plan), secret_reveal(token)) && !has_text(span_of(plan), SPAN("\"")));

    AUTO_SECRET struct secret *again = NULL;
    source.login = (struct source_login){(char *)"x", (char *)"y", (char *)"token.exp"};
    if (json_source_find(&source, file, &again, &lifetime, &err) == ASYNC_OK)
        CHECK(secret_equal(token, again) && lifetime.valid > 0 &&
              lifetime.valid <= SOURCE_LOCAL_VALID);
}
