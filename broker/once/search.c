#include "broker/once/search.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "broker/kinds/kind.h"
#include "broker/vault/vault.h"
#include "common/message.h"
#include "common/secret.h"
#include "common/text.h"
#include "policy/inputs.h"

#define OUTCOME_FD (CHANNEL_FD + 1)
#define PIECE_MAX MIB
#define PLACES_MAX 16
#define BUCKET_BITS 16

struct needle {
    char *name, *value; /* the second is in secret memory */
    size_t length, places;
    size_t next;      /* in its bucket, counting from 1 */
    uint64_t seen_in; /* the place where it was last found */
    bool is_decoy;
};

struct search {
    struct needle *needles;
    size_t count, longest;
    size_t *buckets; /* by their first bytes, so that the time does not grow with their number */
    uint64_t place_number;
    struct buf place, window;
    json_t *found, *unread;
};

static size_t bucket_of(const char *bytes)
{
    uint32_t start;
    _Static_assert(sizeof start <= SECRET_LENGTH_MIN, "each secret fills a bucket's key");
    memcpy(&start, bytes, sizeof start);
    return (start * UINT32_C(2654435761)) >> (32 - BUCKET_BITS);
}

static bool add_needle(struct search *search, const char *name, struct span value, bool is_decoy,
                       struct error *err)
{
    if (value.len < SECRET_LENGTH_MIN)
        return FAIL(err, "it is too short to look for");
    char *copy = secret_dup(value, err);
    TRY(copy);
    size_t *bucket = &search->buckets[bucket_of(copy)];
    *APPEND(search->needles, search->count) =
        (struct needle){mem_strdup(name), copy, value.len, .next = *bucket, .is_decoy = is_decoy};
    *bucket = search->count;
    search->longest = MAX(search->longest, value.len);
    return true;
}

static json_t *escaped(struct span text)
{
    AUTO_BUF struct buf out = {0};
    text_add_escaped(&out, text);
    return json_string(buf_text(&out));
}

static void add_source(struct search *search, struct once *once, const char *name,
                       const struct source *source, const struct kind_input *terms, bool is_granted)
{
    AUTO_ERRAND struct errand errand = {0};
    struct error why;
    if (!source || !source->where)
        return;
    sources_fetch(once->sources, source, terms->use, &errand);
    if (once_wait(once, &errand, &why) &&
        add_needle(search, name, buf_span(&errand.bytes), false, &why))
        return;
    if (errand.outcome != ERRAND_ABSENT || !terms->may_be_absent)
        json_array_append_new(search->unread,
                              json_pack("{sssosb}", "name", name, "why", escaped(span_of(why.text)),
                                        "granted", is_granted));
}

static void add_secrets(struct search *search, struct once *once)
{
    const struct policy *policy = once->sources->policy;
    const struct kind_input line = {SOURCE_FOR_LINE};

    for (size_t i = 0; i < policy->credential_count; i++) {
        const struct credential *credential = policy->credentials[i];
        bool is_granted =
            policy->run_agent && agent_credential(policy->run_agent, span_of(credential->name));
        for (size_t j = 0; j < KIND_INPUTS_MAX && !credential->is_absent; j++)
            add_source(search, once, credential->name, inputs_of(credential, j),
                       &kind_of(credential)->inputs[j], is_granted);
    }
    add_source(search, once, "vault", &policy->vault.proof, &line, false);
    add_source(search, once, "store", &policy->store.source, &line, false);
}

/* A file's name may hold a secret too. */
static json_t *describe_place(const struct search *search)
{
    struct span place = buf_span(&search->place);
    for (size_t i = 0; i < search->count; i++) {
        const struct needle *needle = &search->needles[i];
        place = span_head(place, span_search(place, span_make(needle->value, needle->length)));
    }
    return escaped(place);
}

static void scan(struct search *search, struct span bytes)
{
    for (size_t at = 0; at + SECRET_LENGTH_MIN <= bytes.len; at++) {
        for (size_t number = search->buckets[bucket_of(bytes.ptr + at)]; number;) {
            struct needle *needle = &search->needles[number - 1];
            number = needle->next;
            if (needle->seen_in == search->place_number || needle->places == PLACES_MAX ||
                !span_starts_with(span_skip(bytes, at), span_make(needle->value, needle->length)))
                continue;
            needle->seen_in = search->place_number;
            needle->places++;
            json_array_append_new(search->found,
                                  json_pack("{sssosb}", "name", needle->name, "place",
                                            describe_place(search), "decoy", needle->is_decoy));
        }
    }
}

static bool read_field(FILE *input, struct buf *field)
{
    buf_clear(field);
    for (int byte; buf_len(field) < PIECE_MAX && (byte = getc(input)) != EOF;) {
        if (!byte)
            return true;
        buf_add_byte(field, (char)byte);
    }
    return false;
}

static bool read_pieces(struct search *search, FILE *input)
{
    AUTO_BUF struct buf field = {0};
    struct buf *window = &search->window;

    for (uint64_t length; read_field(input, &field); scan(search, buf_span(window))) {
        /* A secret may lie across two pieces of one place. */
        size_t kept = buf_len(&field) ? 0 : MIN(buf_len(window), search->longest);
        buf_consume(window, buf_len(window) - kept);
        if (buf_len(&field)) {
            search->place_number++;
            buf_clear(&search->place);
            buf_add(&search->place, buf_span(&field));
            scan(search, buf_span(&field));
        }
        TRY(read_field(input, &field) && span_to_number(buf_span(&field), PIECE_MAX, &length) &&
            fread(buf_reserve(window, length), 1, length, input) == length);
        buf_commit(window, length);
    }
    return !buf_len(&field) && !ferror(input);
}

static void search_free(struct search *search)
{
    for (size_t i = 0; i < search->count; i++) {
        mem_free(search->needles[i].name);
        secret_free(search->needles[i].value);
    }
    mem_free(search->needles);
    mem_free(search->buckets);
    buf_free(&search->place);
    buf_free(&search->window);
    json_decref(search->found);
    json_decref(search->unread);
}

bool once_search(struct once *once, bool *is_misuse, struct error *err)
{
    (void)is_misuse;
    AUTO(search_free)
    struct search search = {
        .buckets = mem_array((size_t)1 << BUCKET_BITS, sizeof(size_t)),
        .found = mem_check(json_array()),
        .unread = mem_check(json_array()),
    };
    const char *name;
    const json_t *value;

    if (fcntl(CHANNEL_FD, F_SETFD, FD_CLOEXEC) < 0 || fcntl(OUTCOME_FD, F_SETFD, FD_CLOEXEC) < 0)
        return FAIL(err, "the search is started by `postern verify`, not by hand");
    add_secrets(&search, once);
    /* The search may be killed while it waits for the probes. */
    vault_log_out(once->sources->vault, ERRAND_FOREVER);
    json_auto_t *outcome = mem_check(json_pack("{sIsOsO}", "secrets", (json_int_t)search.count,
                                               "found", search.found, "unread", search.unread));
    json_object_foreach (json_object_get(once->arguments, "decoys"), name, value)
        TRY(add_needle(&search, name, span_of(json_string_value(value)), true, err));

    FILE *input = mem_check(fdopen(CHANNEL_FD, "r"));
    bool is_whole = read_pieces(&search, input);
    fclose(input);
    if (!is_whole)
        return FAIL(err, "what the probes have read is cut short");
    return json_dumpfd(outcome, OUTCOME_FD, JSON_COMPACT) == 0 ||
           FAIL_ERRNO(err, "cannot write the search's outcome");
}
