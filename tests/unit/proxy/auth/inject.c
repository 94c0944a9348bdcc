#include "proxy/auth/inject.h"
#include "common/encode.h"
#include "tests/unit/unit.h"

#define TOKEN "sk-pst_0123456789abcdefghijABCDEFGHIJ01"

static struct request make_request(const char *target, const char *value)
{
    struct request request = {.head = head_new()};
    request.head->target = head_copy_bytes(request.head, span_of(target));
    request.query = span_skip(request.head->target, span_find(request.head->target, '?'));
    head_add(request.head, SPAN("Authorization"), head_copy_bytes(request.head, span_of(value)));
    return request;
}

static char *basic(const char *pair)
{
    AUTO_BUF struct buf value = {0};
    buf_add_text(&value, "Basic ");
    base64_encode(&value, span_of(pair));
    return span_dup(buf_span(&value));
}

struct swap {
    uint8_t kind;
    struct span name, token, value;
};

static bool apply_as(struct request *request, enum auth_type type, struct swap one, size_t count)
{
    AUTO_SECRET struct secret *value = secret_new_unlocked(one.value);
    struct auth auth = {type, value, one.kind, one.name, one.token};
    return inject_apply(request, &(struct message_lease){.auths = (struct auth[]){auth, auth},
                                                         .auth_count = count});
}

static bool apply(struct request *request, struct swap one)
{
    return apply_as(request, AUTH_SWAP, one, 1);
}

static bool swap(struct request *request, const char *secret)
{
    return apply(request,
                 (struct swap){PLACE_HEADER, SPAN("Authorization"), SPAN(TOKEN), span_of(secret)});
}

/* `swapped` is NULL where the value must not take a secret. */
static void check(const char *value, enum slot_shape shape, const char *companion,
                  const char *swapped)
{
    struct request request = make_request("/", value);
    struct auth_slot *slots;
    size_t count;

    assert_true(inject_list_claims(&request, &slots, &count));
    assert_int_equal(count, 1);
    if (slots[0].shape != shape)
        fail_msg("%s has shape %d", value, slots[0].shape);
    if (swapped)
        assert_span(slots[0].companion, companion);
    assert_int_equal(swap(&request, "KEY"), swapped != NULL);
    assert_span(request.head->fields[0].value, swapped ? swapped : value);
    head_free(request.head);
}

TEST(a_token_in_the_usual_dress_is_swapped)
{
    check(TOKEN, SLOT_TOKEN, "", "KEY");
    check("Bearer  " TOKEN, SLOT_TOKEN, "", "Bearer  KEY");
    check("Token token=\"" TOKEN "\"", SLOT_TOKEN, "", "Token token=\"KEY\"");
    check("key=" TOKEN, SLOT_TOKEN, "", "key=KEY");
}

TEST(a_token_beside_other_text_is_not)
{
    check("Bearer theirs", SLOT_OTHER, "", NULL);
    check("Bearer theirs, Bearer " TOKEN, SLOT_MIXED, "", NULL);
    check("Bearer " TOKEN " theirs", SLOT_MIXED, "", NULL);
    check("sk-their-key-0123 " TOKEN, SLOT_MIXED, "", NULL);
    check("aKeyOfNothingButLetters " TOKEN, SLOT_MIXED, "", NULL);
    check("theirs:" TOKEN, SLOT_MIXED, "", NULL);
}

TEST(basic_is_opened_and_closed_again)
{
    static const struct {
        const char *pair, *companion, *swapped;
        enum slot_shape shape;
    } cases[] = {
        {"git:" TOKEN, "git", "git:KEY", SLOT_BASIC},
        {TOKEN ":x-oauth-basic", "x-oauth-basic", "KEY:x-oauth-basic", SLOT_BASIC},
        {TOKEN ":", "", "KEY:", SLOT_BASIC},
        {"git:theirs:" TOKEN, "", NULL, SLOT_MIXED},
        {"git:theirs", "", NULL, SLOT_OTHER},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_FREE char *value = basic(cases[i].pair);
        AUTO_FREE char *swapped = cases[i].swapped ? basic(cases[i].swapped) : NULL;
        check(value, cases[i].shape, cases[i].companion, swapped);
    }
}

TEST(a_query_keeps_all_but_the_swapped_value)
{
    struct request request = make_request("/p%2f?a=%7e&&k%65y=" TOKEN ";z=" TOKEN "&flag", "");
    struct auth_slot *slots;
    size_t count;

    assert_true(inject_list_claims(&request, &slots, &count));
    assert_int_equal(count, 3);
    assert_span(slots[1].name, "key");
    assert_true(
        apply(&request, (struct swap){PLACE_QUERY, SPAN("key"), SPAN(TOKEN), SPAN("a&b c")}));
    assert_span(request.head->target, "/p%2f?a=%7e&&k%65y=a%26b%20c;z=" TOKEN "&flag");
    head_free(request.head);
}

TEST(a_lease_cannot_split_a_header)
{
    struct request request = make_request("/", TOKEN);
    struct swap split = {.name = SPAN("X-Key"), .value = SPAN("a\r\nX-Evil: b")};

    assert_false(swap(&request, "a\r\nX-Evil: b"));
    assert_false(apply_as(&request, AUTH_HEADER, split, 1));
    head_free(request.head);
}

TEST(a_swap_needs_its_own_place_and_token)
{
    struct request request = make_request("/?z=" TOKEN, TOKEN);
    const struct swap strays[] = {
        {PLACE_HEADER, SPAN("X-Note"), SPAN(TOKEN), SPAN("KEY")},
        {PLACE_HEADER, SPAN("z"), SPAN(TOKEN), SPAN("KEY")},
        {PLACE_QUERY, SPAN("Authorization"), SPAN(TOKEN), SPAN("KEY")},
        {PLACE_HEADER, SPAN("Authorization"), SPAN(TOKEN "2"), SPAN("KEY")},
    };
    struct swap twice = {PLACE_QUERY, SPAN("z"), SPAN(TOKEN), SPAN("KEY")};

    for (size_t i = 0; i < COUNT_OF(strays); i++)
        assert_false(apply(&request, strays[i]));
    assert_false(apply_as(&request, AUTH_SWAP, twice, 2));
    assert_span(request.head->target, "/?z=" TOKEN);
    assert_span(request.head->fields[0].value, TOKEN);
    head_free(request.head);
}

TEST(claims_are_bounded)
{
    AUTO_BUF struct buf target = {0};
    buf_add_text(&target, "/?");
    for (int i = 0; i < MESSAGE_SLOTS_MAX; i++)
        buf_add_text(&target, "a=b&");
    struct request request = make_request(buf_text(&target), "one more");
    struct auth_slot *slots;
    size_t count;
    assert_false(inject_list_claims(&request, &slots, &count));
    head_free(request.head);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_token_in_the_usual_dress_is_swapped),
        cmocka_unit_test(a_token_beside_other_text_is_not),
        cmocka_unit_test(basic_is_opened_and_closed_again),
        cmocka_unit_test(a_query_keeps_all_but_the_swapped_value),
        cmocka_unit_test(a_lease_cannot_split_a_header),
        cmocka_unit_test(a_swap_needs_its_own_place_and_token),
        cmocka_unit_test(claims_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
