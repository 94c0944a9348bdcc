/* The steps are those of "Create a signed AWS API request" in the IAM guide. */
#include "proxy/auth/sigv4.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdlib.h>

#include "common/encode.h"
#include "common/error.h"
#include "common/log.h"
#include "common/table.h"

static bool is_part_char(char c)
{
    return c != ',' && c != ' ' && c != '\t';
}

static bool take_part(struct span *cursor, struct span name, struct span *value)
{
    *cursor = span_trim(*cursor);
    if (!span_take_prefix(cursor, name))
        return false;
    *value = span_take_while(cursor, is_part_char);
    *cursor = span_trim(*cursor);
    span_take_prefix(cursor, SPAN(","));
    return value->len > 0;
}

bool sigv4_read_authorization(struct sigv4_authorization *parts, struct span value)
{
    struct span signature;
    if (!span_take_prefix(&value, SPAN(SIGV4_ALGORITHM " ")) ||
        !take_part(&value, SPAN("Credential="), &parts->scope) ||
        !take_part(&value, SPAN("SignedHeaders="), &parts->signed_names) ||
        !take_part(&value, SPAN("Signature="), &signature))
        return false;
    parts->key_id = span_take_until(&parts->scope, '/');
    return value.len == 0;
}

bool sigv4_has_key_id(struct span name, struct span value, struct span key_id, struct span *scope)
{
    struct sigv4_authorization parts;
    REQUIRE(span_equal_nocase(name, SPAN("authorization")) &&
            sigv4_read_authorization(&parts, value) && span_equal(parts.key_id, key_id));
    *scope = parts.scope;
    return true;
}

struct span sigv4_service(struct span scope)
{
    span_take_until(&scope, '/');
    span_take_until(&scope, '/');
    return span_take_until(&scope, '/');
}

bool sigv4_is_s3(struct span scope)
{
    struct span service = sigv4_service(scope);
    return span_equal(service, SPAN("s3")) || span_equal(service, SPAN("s3express")) ||
           span_starts_with(service, SPAN("s3-"));
}

void sigv4_add_hash(struct buf *out, struct span bytes)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)bytes.ptr, bytes.len, digest);
    hex_encode(out, span_make(digest, sizeof digest));
}

void sigv4_add_signature(struct buf *out, const struct sigv4_signer *signer, const char *suffix,
                         struct span rest)
{
    AUTO_FREE char *text =
        mem_format(SIGV4_ALGORITHM "%s\n%.*s\n%.*s\n%.*s", suffix, SPAN_ARGS(signer->time),
                   SPAN_ARGS(signer->scope), SPAN_ARGS(rest));
    unsigned char digest[SHA256_DIGEST_LENGTH];
    if (!HMAC(EVP_sha256(), signer->key.ptr, (int)signer->key.len, (const unsigned char *)text,
              strlen(text), digest, NULL))
        log_fatal("cannot compute an HMAC");
    hex_encode(out, span_make(digest, sizeof digest));
}

/* A header or a query parameter, to be sorted. */
struct sigv4_pair {
    char *name, *value;
    size_t order;
};

struct sigv4_pairs {
    struct sigv4_pair *items;
    size_t count;
};

static void add_pair(struct sigv4_pairs *pairs, struct buf *name, struct buf *value)
{
    struct sigv4_pair pair = {span_dup(buf_span(name)), span_dup(buf_span(value)), pairs->count};
    *APPEND(pairs->items, pairs->count) = pair;
}

static void free_pairs(struct sigv4_pairs *pairs)
{
    for (size_t i = 0; i < pairs->count; i++) {
        mem_free(pairs->items[i].name);
        mem_free(pairs->items[i].value);
    }
    mem_free(pairs->items);
}

static int by_name_and_value(const void *a, const void *b)
{
    const struct sigv4_pair *first = a;
    const struct sigv4_pair *second = b;
    return strcmp(first->name, second->name) ?: strcmp(first->value, second->value);
}

static int by_name_and_order(const void *a, const void *b)
{
    const struct sigv4_pair *first = a;
    const struct sigv4_pair *second = b;
    return strcmp(first->name, second->name)
               ?: (first->order > second->order) - (first->order < second->order);
}

static void add_s3_path(struct buf *out, struct span path)
{
    AUTO_BUF struct buf decoded = {0};
    percent_decode(&decoded, path);
    for (struct span rest = buf_span(&decoded); rest.len;) {
        percent_encode(out, span_take(&rest, span_find(rest, '/')));
        buf_add(out, span_take(&rest, 1));
    }
}

static void add_normalized_path(struct buf *out, struct span path)
{
    AUTO_FREE struct span *segments = NULL;
    size_t count = 0;
    for (struct span rest = path; rest.len;) {
        struct span segment = span_take_until(&rest, '/');
        if (span_equal(segment, SPAN("..")))
            count -= count > 0;
        else if (segment.len && !span_equal(segment, SPAN(".")))
            *APPEND(segments, count) = segment;
    }
    for (size_t i = 0; i < count; i++) {
        buf_add_byte(out, '/');
        percent_encode(out, segments[i]);
    }
    if (count == 0 || span_ends_with(path, SPAN("/")))
        buf_add_byte(out, '/');
}

static void add_query_text(struct buf *out, struct span text)
{
    AUTO_BUF struct buf decoded = {0};
    percent_decode_form(&decoded, text);
    percent_encode(out, buf_span(&decoded));
}

static void add_query(struct buf *out, struct span query)
{
    AUTO(free_pairs) struct sigv4_pairs pairs = {0};
    while (query.len) {
        struct span parameter = span_take_until(&query, '&');
        AUTO_BUF struct buf name = {0};
        AUTO_BUF struct buf value = {0};
        if (parameter.len == 0)
            continue;
        add_query_text(&name, span_take_until(&parameter, '='));
        add_query_text(&value, parameter);
        add_pair(&pairs, &name, &value);
    }
    if (pairs.count)
        qsort(pairs.items, pairs.count, sizeof *pairs.items, by_name_and_value);
    for (size_t i = 0; i < pairs.count; i++)
        buf_printf(out, "%s%s=%s", i ? "&" : "", pairs.items[i].name, pairs.items[i].value);
}

static bool is_word_char(char c)
{
    return c != ' ' && c != '\t';
}

static void add_header(struct sigv4_pairs *pairs, const struct table *wanted, struct span name,
                       struct span value)
{
    AUTO_BUF struct buf lower = {0};
    AUTO_BUF struct buf folded = {0};

    for (size_t i = 0; i < name.len; i++)
        buf_add_byte(&lower, ascii_lower(name.ptr[i]));
    if (!span_starts_with(buf_span(&lower), SPAN("x-amz-")) && !table_get(wanted, buf_span(&lower)))
        return;
    for (value = span_trim(value); value.len; value = span_trim(value)) {
        buf_add_text(&folded, buf_len(&folded) ? " " : "");
        buf_add(&folded, span_take_while(&value, is_word_char));
    }
    add_pair(pairs, &lower, &folded);
}

static void list_headers(struct sigv4_pairs *pairs, const struct head *head,
                         struct span wanted_names)
{
    struct table wanted = {0};
    AUTO_BUF struct buf length = {0};

    table_put(&wanted, SPAN("host"), pairs);
    while (wanted_names.len)
        table_put(&wanted, span_take_until(&wanted_names, ';'), pairs);
    table_remove(&wanted, SPAN("authorization"));

    add_header(pairs, &wanted, SPAN("host"), head->authority);
    if (head->length != HEAD_NO_LENGTH) {
        buf_add_number(&length, (uint64_t)head->length);
        add_header(pairs, &wanted, SPAN("content-length"), buf_span(&length));
    }
    for (size_t i = 0; i < head->field_count; i++)
        add_header(pairs, &wanted, head->fields[i].name, head->fields[i].value);
    table_free(&wanted, NULL);
}

static void add_headers(struct buf *out, struct buf *names, const struct head *head,
                        struct span wanted)
{
    AUTO(free_pairs) struct sigv4_pairs pairs = {0};
    list_headers(&pairs, head, wanted);
    if (pairs.count)
        qsort(pairs.items, pairs.count, sizeof *pairs.items, by_name_and_order);

    for (size_t i = 0; i < pairs.count; i++) {
        const struct sigv4_pair *pair = &pairs.items[i];
        if (i && strcmp(pair->name, pair[-1].name) == 0) {
            buf_printf(out, ",%s", pair->value);
            continue;
        }
        buf_printf(out, "\n%s:%s", pair->name, pair->value);
        buf_printf(names, "%s%s", i ? ";" : "", pair->name);
    }
}

void sigv4_add_canonical(struct buf *out, struct buf *names, const struct head *head,
                         struct span wanted, bool is_s3, struct span payload_hash)
{
    struct span query = head->target;
    struct span path = span_take_until(&query, '?');

    buf_printf(out, "%.*s\n", SPAN_ARGS(head->method));
    (is_s3 ? add_s3_path : add_normalized_path)(out, path);
    buf_add_byte(out, '\n');
    add_query(out, query);
    add_headers(out, names, head, wanted);
    buf_printf(out, "\n\n%s\n%.*s", buf_text(names), SPAN_ARGS(payload_hash));
}
