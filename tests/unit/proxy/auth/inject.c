#include "proxy/auth/inject.h"
#include "common/encode.h"
#include "tests/unit/unit.h"

#define TOKEN "sk-pst_0123456789abcdefghijABCDEFGHIJ01"

static struct request request;
static struct outbound out;
static struct buf slot_list;
static struct error err;

static void make_request(const char *target, const char *authorization)
{
    head_free_at(&out.request);
    head_free_at(&out.connect);
    head_free(request.head);
    request.head = head_new();
    request.head->target = head_copy_bytes(request.head, span_of(target));
    request.query = span_skip(request.head->target, span_find(request.head->target, '?'));
    head_add(request.head, SPAN("Authorization"),
             head_copy_bytes(request.head, span_of(authorization)));
}

static const struct auth_slot *list_slots(size_t expected_count)
{
    buf_clear(&slot_list);
    assert_true(inject_list_slots(&request, &slot_list));
    assert_int_equal(buf_len(&slot_list), expected_count * sizeof(struct auth_slot));
    return (void *)slot_list.data;
}

static char *basic(const char *pair)
{
    AUTO_BUF struct buf value = {0};
    buf_add_text(&value, "Basic ");
    base64_encode(&value, span_of(pair));
    return span_dup(buf_span(&value));
}

static bool apply_lease(const struct message_lease *lease)
{
    struct injector *injector = injector_new(lease, request.head);
    head_free(out.request);
    out.request = head_clone(request.head);
    bool is_injected = inject(injector, &out, &err);
    injector_free(injector);
    return is_injected;
}

static bool apply(enum auth_type type, enum place_kind place, const char *name, const char *token,
                  const char *text)
{
    AUTO_SECRET struct secret *secret = secret_new_unlocked(span_of(text));
    struct auth auth = {type, secret, place, span_of(name), span_of(token)};
    return apply_lease(&(struct message_lease){.auths = &auth, .auth_count = 1});
}

/* `swapped` is NULL where the value must not take a secret. */
static void check(const char *value, enum slot_shape shape, const char *companion,
                  const char *swapped)
{
    make_request("/", value);
    const struct auth_slot *slot = list_slots(1);
    if (slot->shape != shape)
        fail_msg("%s has shape %d", value, slot->shape);
    if (swapped)
        assert_span(slot->companion, companion);
    assert_int_equal(apply(AUTH_SWAP, PLACE_HEADER, "Authorization", TOKEN, "KEY"),
                     swapped != NULL);
    assert_span(out.request->fields[0].value, swapped ?: value);
    assert_span(request.head->fields[0].value, value);
    assert_int_equal(request.head->fields[0].is_secret, swapped != NULL);
}

TEST(a_token_in_a_standard_form_is_swapped)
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

TEST(basic_is_decoded_and_encoded_again)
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
    make_request("/p%2f?a=%7e&&k%65y=" TOKEN ";z=" TOKEN "&flag", "");
    assert_span(list_slots(3)[1].name, "key");
    assert_true(apply(AUTH_SWAP, PLACE_QUERY, "key", TOKEN, "a&b c"));
    assert_span(out.request->target, "/p%2f?a=%7e&&k%65y=a%26b%20c;z=" TOKEN "&flag");
    assert_true(out.request->target_is_secret);
}

TEST(a_lease_cannot_split_a_header)
{
    make_request("/", TOKEN);
    assert_false(apply(AUTH_SWAP, PLACE_HEADER, "Authorization", TOKEN, "a\r\nX-Evil: b"));
    assert_non_null(strstr(err.text, "control character"));
    assert_false(apply(AUTH_HEADER, PLACE_HEADER, "X-Key", NULL, "a\r\nX-Evil: b"));
    assert_false(apply(AUTH_HEADER, PLACE_HEADER, "X-Evil: b\r\nX-Key", NULL, "a"));
    assert_true(apply(AUTH_HEADER, PLACE_HEADER, "X-Key", NULL, "a"));
}

TEST(a_swap_needs_its_own_place_and_token)
{
    make_request("/?z=" TOKEN, TOKEN);
    assert_false(apply(AUTH_SWAP, PLACE_HEADER, "X-Note", TOKEN, "KEY"));
    assert_false(apply(AUTH_SWAP, PLACE_HEADER, "z", TOKEN, "KEY"));
    assert_false(apply(AUTH_SWAP, PLACE_QUERY, "Authorization", TOKEN, "KEY"));
    assert_false(apply(AUTH_SWAP, PLACE_HEADER, "Authorization", TOKEN "2", "KEY"));

    AUTO_SECRET struct secret *secret = secret_new_unlocked(SPAN("KEY"));
    const struct auth once = {AUTH_SWAP, secret, PLACE_QUERY, SPAN("z"), SPAN(TOKEN)};
    struct auth twice[] = {once, once};
    assert_true(apply_lease(&(struct message_lease){.auths = twice, .auth_count = 1}));
    assert_false(apply_lease(&(struct message_lease){.auths = twice, .auth_count = 2}));
}

TEST(the_password_of_a_company_proxy_stays_outside_its_tunnel)
{
    AUTO_SECRET struct secret *secret = secret_new_unlocked(SPAN("Basic KEY"));
    struct message_lease lease = {.route = {.via_port = 3128, .via_auth = {AUTH_PROXY, secret}}};

    make_request("/", "");
    assert_true(apply_lease(&lease));
    assert_span(head_find(out.request, SPAN("proxy-authorization"))->value, "Basic KEY");

    out.connect = head_new();
    assert_true(apply_lease(&lease));
    assert_null(head_find(out.request, SPAN("proxy-authorization")));
    assert_span(head_find(out.connect, SPAN("proxy-authorization"))->value, "Basic KEY");
}

TEST(slots_are_bounded)
{
    AUTO_BUF struct buf target = {0};
    buf_add_text(&target, "/?");
    for (int i = 0; i < MESSAGE_SLOTS_MAX; i++)
        buf_add_text(&target, "a=b&");
    make_request(buf_text(&target), "");
    list_slots(MESSAGE_SLOTS_MAX);
    make_request(buf_text(&target), "one more");
    buf_clear(&slot_list);
    assert_false(inject_list_slots(&request, &slot_list));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_token_in_a_standard_form_is_swapped),
        cmocka_unit_test(a_token_beside_other_text_is_not),
        cmocka_unit_test(basic_is_decoded_and_encoded_again),
        cmocka_unit_test(a_query_keeps_all_but_the_swapped_value),
        cmocka_unit_test(a_lease_cannot_split_a_header),
        cmocka_unit_test(a_swap_needs_its_own_place_and_token),
        cmocka_unit_test(the_password_of_a_company_proxy_stays_outside_its_tunnel),
        cmocka_unit_test(slots_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
