#include "proxy/auth/inject.h"

#include "common/token.h"
#include "proxy/auth/aws_sign.h"
#include "proxy/auth/sigv4.h"
#include "proxy/codec/query.h"

/* The longest word, such as a scheme, that may stand before a token. A longer one may be a key. */
#define WORD_MAX 20

static bool is_word_char(char c)
{
    return ascii_is_letter(c) || c == '-' || c == '_';
}

static bool is_space(char c)
{
    return c == ' ';
}

static void skip_word(struct span *text, char terminator)
{
    struct span rest = *text;
    struct span word = span_take_while(&rest, is_word_char);
    if (word.len && word.len <= WORD_MAX && span_take_prefix(&rest, span_make(&terminator, 1)))
        *text = rest;
}

/* In this function and the next, `inner` points into `text`. */
static struct span text_before(struct span text, struct span inner)
{
    return span_head(text, (size_t)(inner.ptr - text.ptr));
}

static struct span text_after(struct span text, struct span inner)
{
    return span_skip(text, text_before(text, inner).len + inner.len);
}

/* Whether the text is just [SCHEME ][NAME=]TOKEN, with or without quotes around the token. */
static bool is_standard_form(struct span text, struct span token)
{
    struct span before = text_before(text, token);
    skip_word(&before, ' ');
    span_take_while(&before, is_space);
    skip_word(&before, '=');
    return span_equal(before, text_after(text, token)) &&
           (before.len == 0 || span_equal(before, SPAN("\"")));
}

/* RFC 7617. If a token is inside, `*text` becomes the decoded USER:PASSWORD. */
static void read_basic(struct head *head, struct auth_slot *slot, struct span *text)
{
    struct span encoded = *text;
    if (!span_take_prefix_nocase(&encoded, SPAN("basic ")))
        return;
    AUTO_BUF struct buf decoded = {0};
    if (!base64_decode(&decoded, span_trim(encoded)) || token_find(buf_span(&decoded)).len == 0)
        return;

    *text = head_copy_bytes(head, buf_span(&decoded));
    struct span password = *text;
    struct span user = span_take_until(&password, ':');
    slot->token = token_find(*text);
    slot->companion = span_equal(slot->token, user) ? password : user;
    bool is_whole_half = span_equal(slot->token, user) || span_equal(slot->token, password);
    slot->shape = is_whole_half && token_find(slot->companion).len == 0 ? SLOT_BASIC : SLOT_MIXED;
}

/* Finds the token in the value `*text`, which then becomes the text that holds the token. */
static struct auth_slot read_slot(struct head *head, enum place_kind kind, struct span name,
                                  struct span *text)
{
    struct auth_slot slot = {.kind = (uint8_t)kind, .name = name, .token = token_find(*text)};
    if (slot.token.len && kind == PLACE_HEADER &&
        sigv4_has_key_id(name, *text, slot.token, &slot.companion))
        slot.shape = SLOT_SIGNED;
    else if (slot.token.len)
        slot.shape = is_standard_form(*text, slot.token) ? SLOT_TOKEN : SLOT_MIXED;
    else if (kind == PLACE_HEADER)
        read_basic(head, &slot, text);
    return slot;
}

static bool add_slot(struct buf *slots, struct head *head, enum place_kind kind, struct span name,
                     struct span value)
{
    if (value.len == 0)
        return true;
    struct auth_slot slot = read_slot(head, kind, name, &value);
    buf_add(slots, span_make(&slot, sizeof slot));
    return buf_len(slots) <= MESSAGE_SLOTS_MAX * sizeof slot;
}

bool inject_list_slots(const struct request *request, struct buf *slots)
{
    struct head *head = request->head;
    struct query_parameter parameter;

    buf_reserve(slots, head->field_count * sizeof(struct auth_slot));
    for (size_t i = 0; i < head->field_count; i++)
        REQUIRE(add_slot(slots, head, PLACE_HEADER, head->fields[i].name, head->fields[i].value));
    for (struct span rest = request->query; query_next(head, &rest, &parameter);)
        REQUIRE(add_slot(slots, head, PLACE_QUERY, parameter.name,
                         query_decode(head, parameter.value)));
    return true;
}

/* A slot that is to get a secret. */
struct swap {
    struct auth_slot slot;
    struct span text; /* the decoded value, which holds the slot's token */
};

/*
 * P2: filters may have changed the head since the broker judged it. So a secret goes only into a
 * slot that still has the name and the token that the broker saw.
 */
static bool match_swap(const struct auth *auth, struct head *head, struct span name,
                       struct span value, struct swap *swap)
{
    REQUIRE(span_equal(name, auth->name));
    swap->text = value;
    swap->slot = read_slot(head, auth->place, name, &swap->text);
    return (swap->slot.shape == SLOT_TOKEN || swap->slot.shape == SLOT_BASIC) &&
           span_equal(swap->slot.token, auth->token);
}

/* Adds the secret. A control character in it could end the header and start another. */
static bool add_secret(struct buf *out, const struct secret *secret, struct error *err)
{
    struct span bytes = secret_reveal(secret);
    buf_add(out, bytes);
    return span_all(bytes, ascii_is_not_control) ||
           FAIL(err, "the broker sent a secret that holds a control character");
}

static bool add_swapped(struct buf *out, const struct swap *swap, const struct secret *secret,
                        struct error *err)
{
    buf_add(out, text_before(swap->text, swap->slot.token));
    TRY(add_secret(out, secret, err));
    buf_add(out, text_after(swap->text, swap->slot.token));
    return true;
}

static bool swap_in_header(const struct auth *auth, struct head *head, struct error *err)
{
    struct swap swap;
    for (struct field *field = head->fields; field < head->fields + head->field_count; field++) {
        if (!match_swap(auth, head, field->name, field->value, &swap))
            continue;
        AUTO_BUF struct buf value = {0};
        AUTO_BUF struct buf basic = {0};
        TRY(add_swapped(&value, &swap, auth->secret, err));
        if (swap.slot.shape == SLOT_BASIC) {
            buf_add(&basic, SPAN("Basic "));
            base64_encode(&basic, buf_span(&value));
        }
        field->value = head_copy_bytes(head, buf_span(buf_len(&basic) ? &basic : &value));
        field->is_secret = true;
        return true;
    }
    return FAIL(err, "the %.*s header changed after the request was authorized",
                SPAN_ARGS(auth->name));
}

/* The rest of the target stays as it was sent, byte for byte. */
static bool swap_in_query(const struct auth *auth, struct head *head, struct error *err)
{
    struct span rest = span_skip(head->target, span_find(head->target, '?'));
    struct swap swap;
    for (struct query_parameter parameter; query_next(head, &rest, &parameter);) {
        if (!match_swap(auth, head, parameter.name, query_decode(head, parameter.value), &swap))
            continue;
        AUTO_BUF struct buf value = {0};
        AUTO_BUF struct buf target = {0};
        TRY(add_swapped(&value, &swap, auth->secret, err));
        buf_add(&target, text_before(head->target, parameter.value));
        percent_encode(&target, buf_span(&value));
        buf_add(&target, rest);
        head->target = head_copy_bytes(head, buf_span(&target));
        head->target_is_secret = true;
        return true;
    }
    return FAIL(err, "the query parameter %.*s changed after the request was authorized",
                SPAN_ARGS(auth->name));
}

static bool swap_token(const struct auth *auth, struct filter *filter, struct head *head,
                       struct error *err)
{
    (void)filter;
    return (auth->place == PLACE_HEADER ? swap_in_header : swap_in_query)(auth, head, err);
}

static bool set_field(struct head *head, struct span name, const struct secret *secret,
                      struct error *err)
{
    AUTO_BUF struct buf value = {0};
    TRY(add_secret(&value, secret, err));
    head_remove(head, name);
    head_add(head, name, head_copy_bytes(head, buf_span(&value)))->is_secret = true;
    return true;
}

static bool set_header(const struct auth *auth, struct filter *filter, struct head *head,
                       struct error *err)
{
    (void)filter;
    if (auth->name.len == 0 || !span_all(auth->name, ascii_is_tchar))
        return FAIL(err, "the broker sent an invalid header name");
    return set_field(head, auth->name, auth->secret, err);
}

static bool log_in_to_proxy(const struct auth *auth, struct filter *filter, struct head *head,
                            struct error *err)
{
    (void)filter;
    return set_field(head, SPAN("Proxy-Authorization"), auth->secret, err);
}

/* The types are applied in this order, so a signature covers the other secrets for the upstream. */
static const struct auth_method {
    enum auth_type type;
    /* Writes the secret into `head`. `filter` is the one that add_filter made, or NULL. */
    bool (*apply)(const struct auth *, struct filter *filter, struct head *head, struct error *);
    struct filter *(*add_filter)(struct filter *below, const struct auth *, const struct head *);
    bool is_for_company_proxy;
} methods[] = {
    {AUTH_SWAP, swap_token},
    {AUTH_HEADER, set_header},
    {AUTH_SIGV4, aws_sign_head, aws_sign_filter},
    {AUTH_PROXY, log_in_to_proxy, .is_for_company_proxy = true},
};

struct injector {
    size_t count;
    struct injection {
        const struct auth_method *method;
        struct auth auth;
        struct filter *filter;
    } items[];
};

/* The agent's text in these fields is never sent, so the scanner must not refuse it. */
static void mark_replaced_fields(const struct auth *auth, struct head *head)
{
    struct swap swap;
    for (struct field *field = head->fields; field < head->fields + head->field_count; field++) {
        if (auth->type == AUTH_HEADER)
            field->is_secret |= span_equal_nocase(field->name, auth->name);
        else if (auth->type == AUTH_SWAP && auth->place == PLACE_HEADER)
            field->is_secret |= match_swap(auth, head, field->name, field->value, &swap);
    }
}

static void add_injection(struct injector *injector, const struct auth_method *method,
                          const struct auth *auth, struct head *request)
{
    if (auth->type != method->type)
        return;
    struct injection *injection = &injector->items[injector->count++];
    injection->method = method;
    injection->auth = (struct auth){
        .type = auth->type,
        .secret = secret_ref(auth->secret),
        .place = auth->place,
        .name = head_copy_bytes(request, auth->name),
        .token = head_copy_bytes(request, auth->token),
        .key_id = secret_ref(auth->key_id),
        .session_token = secret_ref(auth->session_token),
    };
    mark_replaced_fields(auth, request);
}

struct injector *injector_new(const struct message_lease *lease, struct head *request)
{
    struct injector *injector =
        mem_alloc(sizeof *injector + (lease->auth_count + 1) * sizeof *injector->items);
    for (const struct auth_method *method = methods; method < methods + COUNT_OF(methods);
         method++) {
        /* P2: the company proxy's password is never among the secrets for the upstream. */
        if (method->is_for_company_proxy && lease->route.via_port)
            add_injection(injector, method, &lease->route.via_auth, request);
        for (size_t i = 0; !method->is_for_company_proxy && i < lease->auth_count; i++)
            add_injection(injector, method, &lease->auths[i], request);
    }
    return injector;
}

void injector_free(struct injector *injector)
{
    for (size_t i = 0; injector && i < injector->count; i++)
        auth_clear(&injector->items[i].auth);
    mem_free(injector);
}

struct filter *injector_add_filters(struct injector *injector, struct filter *below,
                                    const struct head *request)
{
    for (size_t i = 0; i < injector->count; i++) {
        struct injection *injection = &injector->items[i];
        if (injection->method->add_filter)
            below = injection->filter =
                injection->method->add_filter(below, &injection->auth, request);
    }
    return below;
}

bool inject(const struct injector *injector, const struct outbound *out, struct error *err)
{
    for (size_t i = 0; i < injector->count; i++) {
        const struct injection *injection = &injector->items[i];
        /* P2: inside a tunnel, the request would take the proxy's password on to the upstream. */
        bool uses_connect = injection->method->is_for_company_proxy && out->connect;
        TRY(injection->method->apply(&injection->auth, injection->filter,
                                     uses_connect ? out->connect : out->request, err));
    }
    return true;
}
