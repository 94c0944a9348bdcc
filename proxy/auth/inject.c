#include "proxy/auth/inject.h"

#include "common/encode.h"
#include "common/token.h"
#include "proxy/auth/sigv4.h"
#include "proxy/codec/query.h"

/* The longest word, such as a scheme, that can stand before a token and not be a key itself. */
#define WORD_MAX 20

/* Where a claim came from. */
struct slot {
    struct field *field;     /* of a header */
    struct span raw;         /* a query parameter's value, within the head's target */
    struct span text;        /* the value, decoded, which the claim's token points into */
    const struct auth *swap; /* the one that has been matched to it */
};

/* One list serves every request, since each use of it ends before another begins. */
static struct auth_slot listed[MESSAGE_SLOTS_MAX];
static struct slot slot_places[MESSAGE_SLOTS_MAX];
static size_t listed_count;

static bool is_word_char(char c)
{
    return ascii_is_letter(c) || c == '-' || c == '_';
}

static bool is_space(char c)
{
    return c == ' ';
}

static void take_word_before(struct span *text, char after)
{
    struct span rest = *text;
    struct span word = span_take_while(&rest, is_word_char);
    if (word.len && word.len <= WORD_MAX && span_take_prefix(&rest, span_make(&after, 1)))
        *text = rest;
}

static struct span before_token(struct span text, struct span token)
{
    return span_head(text, (size_t)(token.ptr - text.ptr));
}

static struct span after_token(struct span text, struct span token)
{
    return span_skip(text, before_token(text, token).len + token.len);
}

/* Whether the text is just [SCHEME ][NAME=]TOKEN, with or without quotes. */
static bool is_usual_dress(struct span text, struct span token)
{
    struct span before = before_token(text, token);
    take_word_before(&before, ' ');
    span_take_while(&before, is_space);
    take_word_before(&before, '=');
    return span_equal(before, after_token(text, token)) &&
           (before.len == 0 || span_equal(before, SPAN("\"")));
}

/* RFC 7617. */
static void read_basic(struct head *head, struct auth_slot *claim, struct slot *slot)
{
    struct span encoded = slot->text;
    AUTO_BUF struct buf decoded = {0};
    if (!span_take_prefix_nocase(&encoded, SPAN("basic ")) ||
        !base64_decode(&decoded, span_trim(encoded)) || token_find(buf_span(&decoded)).len == 0)
        return;

    slot->text = head_copy_bytes(head, buf_span(&decoded));
    struct span password = slot->text;
    struct span user = span_take_until(&password, ':');
    claim->token = token_find(slot->text);
    claim->companion = span_equal(claim->token, user) ? password : user;
    bool is_whole_half = span_equal(claim->token, user) || span_equal(claim->token, password);
    claim->shape = is_whole_half && token_find(claim->companion).len == 0 ? SLOT_BASIC : SLOT_MIXED;
}

/* Only the key id is read: the rest is made anew. */
static bool read_signed(struct auth_slot *claim, const struct slot *slot)
{
    struct sigv4_authorization parts;
    if (!slot->field || !span_equal_nocase(claim->name, SPAN("authorization")) ||
        !sigv4_read_authorization(&parts, slot->text) || !span_equal(parts.key_id, claim->token))
        return false;
    claim->companion = parts.scope;
    return true;
}

static bool add_claim(struct head *head, enum place_kind kind, struct span name, struct slot slot)
{
    if (slot.text.len == 0)
        return true;
    if (listed_count == MESSAGE_SLOTS_MAX)
        return false;

    struct auth_slot claim = {.kind = (uint8_t)kind, .name = name, .token = token_find(slot.text)};
    if (claim.token.len && read_signed(&claim, &slot))
        claim.shape = SLOT_SIGNED;
    else if (claim.token.len)
        claim.shape = is_usual_dress(slot.text, claim.token) ? SLOT_TOKEN : SLOT_MIXED;
    else if (kind == PLACE_HEADER)
        read_basic(head, &claim, &slot);
    slot_places[listed_count] = slot;
    listed[listed_count++] = claim;
    return true;
}

static bool list_claims(struct request *request)
{
    struct head *head = request->head;

    listed_count = 0;
    for (size_t i = 0; i < head->field_count; i++) {
        struct field *field = &head->fields[i];
        REQUIRE(
            add_claim(head, PLACE_HEADER, field->name, (struct slot){field, .text = field->value}));
    }
    for (struct span rest = request->query; span_take(&rest, 1).len;) {
        struct span value = span_take_while(&rest, query_is_parameter_char);
        struct span name = query_decode(head, span_take_until(&value, '='));
        REQUIRE(add_claim(head, PLACE_QUERY, name,
                          (struct slot){NULL, value, query_decode(head, value)}));
    }
    return true;
}

bool inject_list_claims(struct request *request, struct auth_slot **slots, size_t *count)
{
    REQUIRE(list_claims(request));
    *slots = listed;
    *count = listed_count;
    return true;
}

/* The claim's text with its swap's value in place of its token. */
static void add_swapped(struct buf *out, size_t claim)
{
    buf_add(out, before_token(slot_places[claim].text, listed[claim].token));
    buf_add(out, secret_reveal(slot_places[claim].swap->secret));
    buf_add(out, after_token(slot_places[claim].text, listed[claim].token));
}

static void swap_header(struct head *head, size_t claim)
{
    AUTO_BUF struct buf plain = {0};
    AUTO_BUF struct buf basic = {0};
    struct field *field = slot_places[claim].field;

    add_swapped(&plain, claim);
    if (listed[claim].shape == SLOT_BASIC) {
        buf_add(&basic, SPAN("Basic "));
        base64_encode(&basic, buf_span(&plain));
    }
    field->value = head_copy_bytes(head, buf_span(buf_len(&basic) ? &basic : &plain));
    field->is_secret = true;
}

/* All but the swapped values stays as it came, byte for byte. */
static void swap_query(struct head *head)
{
    AUTO_BUF struct buf target = {0};
    struct span rest = head->target;

    for (size_t claim = 0; claim < listed_count; claim++) {
        if (slot_places[claim].field || !slot_places[claim].swap)
            continue;
        AUTO_BUF struct buf plain = {0};
        add_swapped(&plain, claim);
        buf_add(&target, before_token(rest, slot_places[claim].raw));
        percent_encode(&target, buf_span(&plain));
        rest = after_token(rest, slot_places[claim].raw);
    }
    if (buf_len(&target)) {
        buf_add(&target, rest);
        head->target = head_copy_bytes(head, buf_span(&target));
        head->target_is_secret = true;
    }
}

/*
 * P2: the head may have changed since the broker judged it, so a secret goes only where the name
 * and the token are still those that the broker saw.
 */
static bool match_swap(const struct auth *swap)
{
    for (size_t i = 0; i < listed_count; i++) {
        const struct auth_slot *claim = &listed[i];
        if (!slot_places[i].swap && (claim->shape == SLOT_TOKEN || claim->shape == SLOT_BASIC) &&
            claim->kind == swap->place && span_equal(claim->name, swap->name) &&
            span_equal(claim->token, swap->token)) {
            slot_places[i].swap = swap;
            return true;
        }
    }
    return false;
}

static bool apply_swaps(struct request *request, const struct message_lease *lease)
{
    REQUIRE(list_claims(request));
    for (const struct auth *auth = lease->auths; auth < lease->auths + lease->auth_count; auth++)
        REQUIRE(auth->type != AUTH_SWAP ||
                (span_all(secret_reveal(auth->secret), ascii_is_not_control) && match_swap(auth)));
    for (size_t claim = 0; claim < listed_count; claim++) {
        if (slot_places[claim].field && slot_places[claim].swap)
            swap_header(request->head, claim);
    }
    swap_query(request->head);
    return true;
}

bool inject_apply(struct request *request, const struct message_lease *lease)
{
    struct head *head = request->head;

    REQUIRE(lease->auth_count == 0 || apply_swaps(request, lease));
    for (size_t i = 0; i < lease->auth_count; i++) {
        const struct auth *addition = &lease->auths[i];
        if (addition->type != AUTH_HEADER)
            continue;
        REQUIRE(span_all(addition->name, ascii_is_tchar) &&
                span_all(secret_reveal(addition->secret), ascii_is_not_control));
        struct span name = head_copy_bytes(head, addition->name);
        head_remove(head, name);
        head_add(head, name, head_copy_bytes(head, secret_reveal(addition->secret)))->is_secret =
            true;
    }
    return true;
}
